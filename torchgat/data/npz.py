"""Graphs in NumPy's .npz format."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torchgat.errors import FileError

_INDEX_KEYS = ("edge_index", "batch", "#source", "#target", "#size")


def load_graph(path: str | Path) -> dict[str, Tensor]:
    """The arrays of a .npz file, as tensors under the same keys. Indices become int64."""
    graph = {}
    for key, array in read_arrays(path).items():
        if array.dtype.kind not in "biuf":
            raise FileError(f"{path}: {key} holds {array.dtype}, but a graph holds numbers only")
        is_index = key.rpartition("/")[2] in _INDEX_KEYS and array.dtype.kind in "iu"
        graph[key] = torch.from_numpy(array.astype(np.int64 if is_index else array.dtype.newbyteorder("="), copy=False))
    return graph


def read_arrays(path: str | Path) -> dict[str, np.ndarray]:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return {key: np.asarray(arrays[key]) for key in arrays}
    except OSError as error:
        raise FileError(f"{path}: {error.strerror or error}") from error
    except Exception as error:  # zipfile, zlib and NumPy each have their own.
        raise FileError(f"{path}: damaged, or not a .npz file of plain arrays ({error})") from error
