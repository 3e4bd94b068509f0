"""Keras's HDF5 files: .h5 (weights, or a whole model), .weights.h5, and the one inside a .keras archive."""

import math
import shutil
import tempfile
import weakref
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from torchgat.archives import open_archive
from torchgat.errors import FileError, UnsupportedError
from torchgat.limits import MAX_PARTS, MAX_TEXT_BYTES, check_limit, unpacking_budget
from torchgat.tfio.bundle import Entry
from torchgat.tfio.files import Malformed, blaming, file_size, open_file, read_file
from torchgat.tfio.hdf5_process import ask
from torchgat.tfio.keras_config import parse_keras_config
from torchgat.tfio.tensors import widen

_BFLOAT16 = "|V2"  # HDF5 has no such type, so Keras stores its bytes.


class Hdf5File:
    """`entries` holds every array by its path. Only a .h5 file has `layers`: each one's paths, in Keras's order."""

    def __init__(self, path: Path) -> None:
        self.path, self._hdf5_path = path, path.absolute()
        self.entries: dict[str, Entry] = {}
        self.layers: dict[str, list[str]] | None = None
        self._stored_types: dict[str, str] = {}
        with blaming(path, fault="truncated or damaged"):
            archived_config = self._unpack() if read_file(path, 2) == b"PK" else None
            index = ask({"path": str(self._hdf5_path), "size": 0, "max_parts": MAX_PARTS})
            self.groups: dict[str, list[str]] = index["groups"]  # With the names of the weights that each lists.
            self._add_entries(index["arrays"])
            config = archived_config or index["config"]
            self.config: dict[str, Any] | None = parse_keras_config(config) if config else None
            home = "model_weights/" if "model_weights" in self.groups else ""
            if index["layers"]:
                own = [name for name in ["top_level_model_weights"] if home + name in self.groups]
                self.layers = {name: self._weight_paths(home + name) for name in index["layers"] + own}
        if self.layers is None and "vars" not in self.groups:
            raise FileError(f"{path} is an HDF5 file, but Keras did not write it.")

    def read(self, key: str) -> np.ndarray:
        """The array at `key`. bfloat16 is widened to float32."""
        entry, stored = self.entries[key], self._stored_types[key]
        dtype = np.dtype("<u2" if stored == _BFLOAT16 else stored)
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise UnsupportedError(f"{self.path}: {key!r} has the unsupported type {entry.dtype}.")
        array = np.empty(entry.shape, dtype)
        request = {"path": str(self._hdf5_path), "size": array.nbytes, "key": key, "form": [stored, entry.shape]}
        with blaming(self.path, fault="truncated or damaged"):
            ask(request, array.reshape(-1).view(np.uint8).data)
        return widen(array.astype(dtype.newbyteorder("="), copy=False), entry.dtype)

    def _unpack(self) -> bytes:
        """Copy an archive's weights out, which verifies their checksum, and return its config."""
        with open_file(self.path) as file:
            try:
                archive = open_archive(file)
                weights, config = archive.getinfo("model.weights.h5"), archive.getinfo("config.json")
                check_limit(config.file_size, MAX_TEXT_BYTES, "bytes of its config")
                unpacking_budget(file_size(self.path), "bytes of its unpacked weights").spend(weights.file_size)
                folder = tempfile.mkdtemp(prefix="torchgat-")
                weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
                self._hdf5_path = Path(folder, "weights.h5")
                with archive.open(weights) as source, self._hdf5_path.open("wb") as target:
                    shutil.copyfileobj(source, target)
                with archive.open(config) as source:
                    return source.read(config.file_size)
            except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError) as error:
                raise Malformed(str(error)) from None

    def _add_entries(self, arrays: dict[str, Any]) -> None:
        size = file_size(self._hdf5_path)
        budget = unpacking_budget(file_size(self.path), "bytes of its arrays")
        for name, (stored, shape, compressed) in arrays.items():
            dtype = np.dtype(stored)
            # An empty array's other axes count too, or NumPy could not make it.
            declared = math.prod(length or 1 for length in shape) * dtype.itemsize
            if declared > size and not compressed and all(shape):
                raise Malformed(f"{name} declares more data than the file holds")
            budget.spend(declared)
            self._stored_types[name] = stored
            self.entries[name] = Entry("bfloat16" if stored == _BFLOAT16 else dtype.name, tuple(shape))

    def _weight_paths(self, group: str) -> list[str]:
        paths = [f"{group}/{name}" for name in self.groups[group]] if group in self.groups else [group]
        if absent := [path for path in paths if path not in self.entries]:
            raise Malformed(f"it lists {absent[0]}, but does not hold it")
        return paths
