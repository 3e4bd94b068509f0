"""Graphs in NumPy's formats: a .npz file, or a folder of .npy files that are mapped into memory."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgat.archives import open_archive
from torchgat.data.array_graphs import graph_from_arrays
from torchgat.data.checks import check_finite
from torchgat.data.graphs import CONTEXT, GraphData, piece_of
from torchgat.data.labels import label_entry, make_labels, one_label, stored_label
from torchgat.errors import FileError, InputError

_INDEX_KEYS = ("edge_index", "batch", "#source", "#target", "#size")
_SPLIT_PREFIXES = {"train": "train", "val": "val", "valid": "val", "test": "test"}


def load_graph(path: str | Path) -> dict[str, Tensor]:
    """The arrays of a .npz file, as tensors under the same keys. Indices become int64.

    A folder of .npy files, named by their keys, is mapped into memory instead of read.
    """
    return {key: _tensor(path, key, array) for key, array in read_arrays(path).items()}


def read_npz(
    path: str | Path,
    *,
    ends: Mapping[str, Sequence[str]] | None = None,
    label: str | None = None,
    kind: str | None = None,
    encoding: Mapping[str, Any] | None = None,
) -> GraphData:
    """The graph with its labels and splits, which may also be in a labels.npz beside it."""
    path, stored = Path(path), stored_label(encoding, "npz", str(path))
    label = stored.get("key", one_label(label))
    ends = (encoding or {}).get("ends") or ends
    arrays = read_arrays(path)
    key = _label_key(path, arrays, label)
    extras, origin = arrays, path
    # Another file's labels may be lying in the same folder, so only a graph.npz owns them.
    if key is None and path.name == "graph.npz" and path.with_name("labels.npz").is_file():
        origin = path.with_name("labels.npz")
        extras = arrays | read_arrays(origin)
        key = _label_key(origin, extras, label)
    if key is None and label is not None and not stored:
        raise InputError(f"{origin}: has no labels {label!r}; it has {', '.join(extras)}")

    id_keys = [each for each in arrays if each == "id" or each.endswith("/#id")]
    inputs = [each for each in arrays if each in ("x", "edge_index", "edge_attr", "batch") or "/" in each]
    tensors = {
        each: _tensor(path, each, arrays[each])
        for each in inputs
        if each not in (key, *id_keys) and not _split_of(each)
    }
    data = graph_from_arrays(str(path), tensors, ends)
    check_finite(data)
    if wide := [each for each in id_keys if arrays[each].ndim != 1 or arrays[each].dtype.kind not in "iuU"]:
        raise InputError(f"{path}: {wide[0]}: expected a list of whole numbers or of text")
    ids = {
        _piece_with_rows(data, each, arrays[each], path): arrays[each].astype(str).astype(object) for each in id_keys
    }
    labels, masks = None, {}
    if key is not None:
        values, piece = extras[key], _piece_with_rows(data, key, extras[key], origin)
        if values.dtype.kind not in "biufU":
            raise FileError(f"{origin}: {key} holds {values.dtype}, but labels are numbers or text")
        title, kind = key.rpartition("/")[2], stored.get("kind", kind)
        labels = make_labels(piece, values, title, kind, stored.get("names"), lambda row: f"{origin}: {key}, row {row}")
        masks = _masks(origin, extras, piece, len(values))
    named_ends = {piece: list(pair) for piece, pair in data.ends.items()}
    made = {"reader": "npz", "ends": named_ends, "label": label_entry(key, labels)}
    return dataclasses.replace(data, labels=labels, ids=ids, masks=masks, encoding=dict(encoding or made))


def read_arrays(path: str | Path) -> dict[str, np.ndarray]:
    with _blaming(path):
        if not Path(path).is_dir():
            with Path(path).open("rb") as file:
                _check_declared_sizes(open_archive(file))
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    return {key: np.asarray(archive[key]) for key in archive}
    arrays: dict[str, np.ndarray] = {}
    for member in sorted(Path(path).rglob("*.npy")):
        with _blaming(member):
            # Copy-on-write, since torch has no read-only tensors. The file itself never changes.
            mapped = np.lib.format.open_memmap(member, mode="c")
        arrays[member.relative_to(path).with_suffix("").as_posix()] = np.asarray(mapped)
    if not arrays:
        raise FileError(f"{path}: is a folder without .npy files; name a .npz file")
    return arrays


@contextmanager
def _blaming(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"{path}: {error.strerror or error}") from error
    except Exception as error:  # zipfile, zlib and NumPy each have their own.
        raise FileError(f"{path}: damaged, or not a NumPy file of plain arrays ({error})") from error


def _check_declared_sizes(archive: Any) -> None:
    for member in archive.infolist():
        if not member.filename.endswith(".npy"):
            continue
        with archive.open(member) as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
                file
            )
            surplus = file.tell() + math.prod(shape) * dtype.itemsize - member.file_size
        # An array that ends early would also leave the member's checksum unread.
        if surplus and not dtype.hasobject:
            amount = "more" if surplus > 0 else "less"
            raise ValueError(f"{member.filename} declares shape {list(shape)}, {amount} than the file holds")


def _tensor(path: str | Path, key: str, array: np.ndarray) -> Tensor:
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise FileError(f"{path}: {key} holds {array.dtype}, but a graph holds numbers only")
    is_index = key.rpartition("/")[2] in _INDEX_KEYS and array.dtype.kind in "iu"
    return torch.from_numpy(array.astype(np.int64 if is_index else array.dtype.newbyteorder("="), copy=False))


def _label_key(path: Path, arrays: Mapping[str, np.ndarray], label: str | None) -> str | None:
    if label in arrays:
        return label
    found = [key for key in arrays if f"/{key}".endswith(f"/{label}" if label else ("/y", "/label", "/labels"))]
    if len(found) > 1:
        raise InputError(f"{path}: the label could be {' or '.join(found)}; name one in full")
    return found[0] if found else None


def _piece_with_rows(data: GraphData, key: str, array: np.ndarray, path: Path) -> str:
    pieces = [piece for piece in (*data.node_pieces, CONTEXT) if piece_of(key) in ("", piece)]
    fitting = [piece for piece in pieces if array.shape[:1] == (data.num_rows(piece),)]
    if len(fitting) > 1:
        raise InputError(f"{path}: {key} fits {' and '.join(fitting)}; store it under a key like {fitting[0]}/{key}")
    if not fitting:
        counts = " or ".join(f"{data.num_rows(piece)} for {piece}" for piece in pieces) or "those of a node set"
        raise InputError(f"{path}: {key} has shape {list(array.shape)}; expected as many rows as {counts}")
    return fitting[0]


def _split_of(key: str) -> str | None:
    prefix, _, form = key.rpartition("/")[2].partition("_")
    return _SPLIT_PREFIXES.get(prefix) if form in ("mask", "index", "idx") else None


def _masks(path: Path, arrays: Mapping[str, np.ndarray], piece: str, rows: int) -> dict[str, Tensor]:
    masks: dict[str, Tensor] = {}
    for key, array in arrays.items():
        if (name := _split_of(key)) is None or piece_of(key) not in ("", piece):
            continue
        if key.endswith("mask"):
            if array.shape[:1] != (rows,) or array.ndim > 2 or not array.size or not np.isin(array, (0, 1)).all():
                raise InputError(f"{path}: {key}: expected true or false for each of {rows} labels")
            mask = array.astype(bool)
        else:
            if array.size and (
                array.dtype.kind not in "iu" or array.ndim != 1 or array.min() < 0 or array.max() >= rows
            ):
                raise InputError(f"{path}: {key}: expected a list of row numbers from 0 to {rows - 1}")
            mask = np.zeros(rows, bool)
            mask[array.astype(np.int64)] = True
        for split, other in masks.items():
            if split != name and other.shape == mask.shape and (both := other.numpy() & mask).any():
                raise InputError(f"{path}: row {np.argwhere(both)[0, 0]} is in {key} and in the {split} split")
        masks[name] = torch.from_numpy(mask)
    return masks
