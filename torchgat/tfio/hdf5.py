"""Keras's HDF5 files: .h5 (weights, or a whole model), .weights.h5, and the one inside a .keras archive."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from torchgat.errors import FileError
from torchgat.tfio.bundle import Entry

_MAX_COMPRESSION = 1100  # Above what gzip can reach.


class Hdf5File:
    """`entries` holds every array by its path. Only a .h5 file has `layers`: each one's paths, in Keras's order."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Entry] = {}
        self.groups: list[str] = []
        self.layers: dict[str, list[str]] | None = None
        with self._open() as (file, archived_config):
            file.visititems(self._index)  # Follows hard links only, so it never leaves the file.
            self.config: dict[str, Any] | None = json.loads(archived_config or file.attrs.get("model_config", "null"))
            if not isinstance(self.config, dict | None) or (self.config and "class_name" not in self.config):
                raise ValueError("its model_config names no class")
            home = "model_weights/" if "model_weights" in self.groups else ""
            if names := _names(file[home or "/"], "layer_names"):
                own = [name for name in ["top_level_model_weights"] if home + name in self.groups]
                self.layers = {name: self._weight_paths(file, home + name) for name in names + own}
        if self.layers is None and "vars" not in self.groups:
            raise FileError(f"{path} is an HDF5 file, but Keras did not write it.")

    def read(self, key: str) -> np.ndarray:
        """The array at `key`. bfloat16 is widened to float32."""
        with self._open() as (file, _):
            dataset = file[key]
            array = np.asarray(dataset[()])
        if self.entries[key].dtype == "bfloat16":
            return np.asarray(array.view("<u2").astype(np.uint32) << 16).view(np.float32)
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    @contextmanager
    def _open(self) -> Iterator[tuple[h5py.File, bytes | None]]:
        try:
            with ExitStack() as stack:
                stream: IO[bytes] = stack.enter_context(self.path.open("rb"))
                config = None
                if stream.read(2) == b"PK":
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    stream, config = stack.enter_context(archive.open("model.weights.h5")), archive.read("config.json")
                yield stack.enter_context(h5py.File(stream, "r")), config
        except Exception as error:  # h5py maps the library's faults onto most built-in exception types.
            raise FileError(f"{self.path} is truncated or damaged: {error}") from error

    def _index(self, name: str, item: h5py.Group | h5py.Dataset) -> None:
        if isinstance(item, h5py.Group):
            self.groups.append(name)
        elif isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise ValueError(f"{name} is stored in another file")
            if item.nbytes > self.path.stat().st_size * (_MAX_COMPRESSION if item.compression else 1):
                raise ValueError(f"{name} declares more data than the file holds")
            # HDF5 has no bfloat16, so Keras stores its bytes.
            opaque = item.dtype.kind == "V" and item.dtype.itemsize == 2
            self.entries[name] = Entry("bfloat16" if opaque else item.dtype.name, tuple(item.shape))

    def _weight_paths(self, file: h5py.File, group: str) -> list[str]:
        paths = [f"{group}/{name}" for name in _names(file[group], "weight_names")] if group in self.groups else [group]
        if absent := [path for path in paths if path not in self.entries]:
            raise ValueError(f"it lists {absent[0]}, but does not hold it")
        return paths


def _names(group: h5py.Group, attribute: str) -> list[str]:
    """Keras cuts a long list of names into `attribute0`, `attribute1` and so on."""
    chunks = [attribute] if attribute in group.attrs else [f"{attribute}{i}" for i in range(len(group.attrs))]
    names = [name for chunk in chunks for name in group.attrs.get(chunk, ())]
    return [name.decode() if isinstance(name, bytes) else str(name) for name in names]
