"""TF-GNN's TFRecords."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgat.data.checks import first_non_finite_row
from torchgat.data.example_graphs import ExampleGraphs, is_tensor, record_name
from torchgat.data.graphs import CONTEXT, READOUT, READOUT_SEED, GraphData, Labels, piece_of, root_rows
from torchgat.data.labels import label_entry, make_labels, one_label, stored_label
from torchgat.data.splits import SPLITS
from torchgat.errors import FileError, InputError, UnsupportedError
from torchgat.tfio.examples import read_example_files
from torchgat.tfio.graph_schema import GraphSchema, read_graph_schema, schema_beside
from torchgat.tfio.records import record_files

Paths = str | Path | Sequence[str | Path]
# A model's own spec: {"nodes/paper/year": ("int64", [1]), "edges/cites": ("nodes/paper", "nodes/paper")}. It may also
# be a pair of mappings, the features and then the edge sets.
Like = Mapping[str, Any] | tuple[Mapping[str, Any], Mapping[str, Any]]

_STRUCTURE = ("#size", "#source", "#target")
_ID_NAMES = ("#id", "id", "seed_id")
_LABEL_NAMES = ("label", "labels")


def read_records(path: Paths, schema: str | Path | None = None, like: Like | None = None) -> dict[str, Tensor]:
    """All examples, merged under flat keys: the features of `like`, or else the schema's that are dense numbers."""
    files = _files(path)
    layout = _layout(files, schema, like)
    features = {key: spec for key, spec in layout.features.items() if like is not None or is_tensor(spec)}
    return _read(_title(path), files, layout, list(features)).merged(features).tensors


def read_examples(
    paths: Paths | Mapping[str, Paths],
    schema: str | Path | None = None,
    *,
    like: Like | None = None,
    label: str | None = None,
    kind: str | None = None,
    root: str | None = None,
    encoding: Mapping[str, Any] | None = None,
) -> GraphData:
    """The examples with their ids and labels. The label is no longer among the features."""
    if isinstance(paths, Mapping) and (not paths or paths.keys() - set(SPLITS)):
        raise InputError(f"records: expected splits among {', '.join(SPLITS)}, found {list(paths)}")
    groups = dict(paths) if isinstance(paths, Mapping) else {"": paths}
    name = ", ".join(map(_title, groups.values()))
    split_files = {split: _files(group) for split, group in groups.items()}
    files = _distinct([file for group in split_files.values() for file in group])
    label, stored = one_label(label), stored_label(encoding, "records", name)
    if encoding and encoding.get("reader") == "records":
        like, label, root = encoding["like"], stored.get("key"), encoding["root"]
    layout = _layout(files, schema, like)

    pieces = list(dict.fromkeys([CONTEXT, *layout.node_pieces, READOUT]))
    leaves = [label.rpartition("/")[2]] if label else _LABEL_NAMES
    candidates = [f"{piece}/{leaf}" for piece in pieces for leaf in leaves]
    candidates = [key for key in candidates if not label or f"/{key}".endswith(f"/{label}")]
    id_keys = [f"{piece}/{each}" for piece in (CONTEXT, *layout.node_pieces) for each in _ID_NAMES]
    graphs = _read(name, files, layout, [*layout.features, *candidates, *id_keys])
    key = _label_key(graphs, candidates, label, required=label is not None and not stored)
    if key in layout.features and None in layout.features[key][1]:
        raise UnsupportedError(f"{name}: {key} is ragged; write the labels as a row of 0 and 1 of fixed width")

    features = {each: spec for each, spec in layout.features.items() if each != (key or label)}
    if like is None:
        features = _usable(name, features, id_keys)
    data = graphs.merged(features)
    for each, value in data.tensors.items():
        if (row := first_non_finite_row(value)) is not None:
            raise InputError(f"{graphs.place(each, row)} holds NaN or infinity")
    data = dataclasses.replace(data, root=_root_piece(data, root), ids=_ids(graphs, id_keys))
    if data.root in data.ids:
        data.ids.setdefault(CONTEXT, data.ids[data.root][root_rows(data).numpy()])
    labels = None if key is None else _labels(graphs, data, key, stored.get("kind", kind), stored.get("names"))
    masks = {} if labels is None or "" in groups else _masks(graphs, labels.piece, split_files)
    if READOUT not in layout.node_pieces:
        data.tensors.pop(f"{READOUT}/#size", None)
    spec = {each: [dtype, list(shape)] for each, (dtype, shape) in features.items()}
    spec |= {f"{piece}/#size": ["int64", []] for piece in layout.node_pieces}
    spec |= {piece: list(ends) for piece, ends in layout.ends.items()}
    made = {"reader": "records", "like": spec, "root": data.root, "label": label_entry(key, labels)}
    return dataclasses.replace(data, labels=labels, masks=masks, encoding=dict(encoding or made))


def _title(paths: Paths) -> str:
    return str(paths) if isinstance(paths, str | Path) else ", ".join(map(str, paths))


def _files(paths: Paths) -> list[Path]:
    patterns = [paths] if isinstance(paths, str | Path) else paths
    if not patterns:
        raise InputError("records: expected at least one file")
    return [file for pattern in patterns for file in record_files(pattern)]


def _distinct(files: list[Path]) -> list[Path]:
    seen = set()
    for file in files:
        if file.resolve() in seen:
            raise InputError(f"{file}: is named twice, so its examples would count twice or be in two splits")
        seen.add(file.resolve())
    return files


def _layout(files: list[Path], schema: str | Path | None, like: Like | None) -> GraphSchema:
    if like is None:
        path = schema_beside(files[0]) if schema is None else Path(schema)
        if path is None:
            raise FileError(f"{files[0]}: has no graph_schema.pbtxt beside it; name the schema file")
        layout = read_graph_schema(path)
    else:
        layout = _schema_like(like)
        for piece, ends in read_graph_schema(Path(schema)).ends.items() if schema is not None else ():
            if layout.ends.get(piece, ends) != ends:
                raise InputError(f"{schema}: {piece} joins {ends}, but in the model {layout.ends[piece]}")
    features = {key: spec for key, spec in layout.features.items() if key.rpartition("/")[2] not in _STRUCTURE}
    return dataclasses.replace(layout, features=features)


def _schema_like(like: Like) -> GraphSchema:
    entries = like if isinstance(like, Mapping) else {**like[0], **like[1]}
    ends = {key: (first, second) for key, (first, second) in entries.items() if isinstance(second, str)}
    features = {key: (dtype, tuple(shape)) for key, (dtype, shape) in entries.items() if key not in ends}
    pieces = {piece_of(key) for key in features} | {end for pair in ends.values() for end in pair}
    nodes = sorted(piece for piece in pieces if piece.startswith("nodes/"))
    if not nodes or pieces - {CONTEXT, *nodes, *ends}:
        raise InputError(f"like: expected flat keys and the ends of each edge set, found {', '.join(entries)}")
    return GraphSchema(features, nodes, ends)


def _read(name: str, files: list[Path], layout: GraphSchema, keys: list[str]) -> ExampleGraphs:
    structure = [f"{piece}/{part}" for piece in (*layout.node_pieces, *layout.ends) for part in _STRUCTURE]
    wanted = {record_name(key) for key in (*structure, *keys, f"{READOUT}/#size")}
    examples = read_example_files(files, wanted.__contains__)
    # A model need not know the _readout set that holds its labels.
    if READOUT not in layout.node_pieces and any(
        piece_of(k) == READOUT and record_name(k) in examples.columns for k in keys
    ):
        layout = dataclasses.replace(layout, node_pieces=[*layout.node_pieces, READOUT])
    return ExampleGraphs(name, examples, layout)


def _label_key(graphs: ExampleGraphs, candidates: list[str], label: str | None, required: bool) -> str | None:
    found = [key for key in candidates if record_name(key) in graphs.examples.columns]
    if len(found) > 1:
        raise InputError(f"{graphs.name}: the label could be {' or '.join(found)}; name one in full")
    if required and not found:
        names = [name if name.startswith(CONTEXT) else "/".join(name.rsplit(".", 1)) for name in graphs.examples.names]
        choices = sorted(name for name in names if "#" not in name and not name.startswith("edges/"))
        raise InputError(f"{graphs.name}: has no label {label!r}; its features are {', '.join(choices[:30])}")
    return found[0] if found else None


def _usable(name: str, features: dict[str, Any], id_keys: list[str]) -> dict[str, Any]:
    if unused := [key for key, spec in features.items() if not is_tensor(spec) and key not in id_keys]:
        warnings.warn(f"{name}: text and ragged features are not used: {', '.join(unused)}", stacklevel=3)
    return {key: spec for key, spec in features.items() if is_tensor(spec) and key not in id_keys}


def _root_piece(data: GraphData, root: str | None) -> str | None:
    if root is None:
        seeded = READOUT_SEED in data.ends and bool((data.tensors[f"{READOUT_SEED}/#size"] == 1).all())
        return data.ends[READOUT_SEED][0] if seeded else None
    piece = root if root in data.node_pieces else f"nodes/{root}"
    if piece not in data.node_pieces:
        raise InputError(f"{data.name}: has no node set {root!r} for the roots; it has {', '.join(data.node_pieces)}")
    return piece


def _ids(graphs: ExampleGraphs, keys: list[str]) -> dict[str, np.ndarray]:
    ids: dict[str, np.ndarray] = {}
    for key in keys:
        found = None if piece_of(key) in ids else graphs.optional(key)
        if found is not None and found[0].shape[1] == 1 and found[1].all():
            ids[piece_of(key)] = np.array([str(value) for value in found[0][:, 0].tolist()], object)
    return ids


def _labels(graphs: ExampleGraphs, data: GraphData, key: str, kind: str | None, names: list[str] | None) -> Labels:
    found, piece = graphs.optional(key), piece_of(key)
    assert found is not None
    values, present = found
    rows = np.arange(len(present))
    if piece == READOUT:
        if (graphs.sizes[READOUT] != 1).any():
            raise UnsupportedError(f"{data.name}: labels on _readout need exactly one _readout node in each graph")
        piece = CONTEXT
    elif piece == data.root:
        piece, rows = CONTEXT, root_rows(data).numpy()
    elif data.root is not None and piece != CONTEXT:
        raise InputError(f"{data.name}: the roots are in {data.root}, but the label is {key}")
    kept = present[rows]
    rows = rows[kept]
    values = values[(present.cumsum() - 1)[rows]]
    labels = make_labels(piece, values, key.rpartition("/")[2], kind, names, lambda row: graphs.place(key, rows[row]))
    filler = -1 if labels.kind == "multiclass" else 0
    every = labels.values.new_full((len(kept), *labels.values.shape[1:]), filler)
    known = torch.zeros(len(kept), dtype=torch.bool)
    every[torch.from_numpy(kept)], known[torch.from_numpy(kept)] = labels.values, labels.known
    return dataclasses.replace(labels, values=every, known=known)


def _masks(graphs: ExampleGraphs, piece: str, split_files: dict[str, list[Path]]) -> dict[str, Tensor]:
    of_file = np.repeat(np.arange(len(split_files)), [len(files) for files in split_files.values()])
    of_row = np.repeat(np.repeat(of_file, graphs.examples.per_file), graphs.rows[piece])
    return {split: torch.from_numpy(of_row == number) for number, split in enumerate(split_files)}
