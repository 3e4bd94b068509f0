"""Adding the rows of one matrix to those of another, by checked indices."""

import functools
from typing import Any

import numba
import numpy as np

from torchgat.kernels.compiler import compile_cached
from torchgat.kernels.cpu.memory import add_to_span, address_of, load_span
from torchgat.kernels.cpu.vector import full

LANES = 8


def add_gathered(total: np.ndarray, table: np.ndarray, indices: np.ndarray) -> None:
    """total[e] += table[indices[e]]."""
    _compiled()(total, table, indices, True)


def add_scattered(table: np.ndarray, rows: np.ndarray, indices: np.ndarray) -> None:
    """table[indices[e]] += rows[e]."""
    _compiled()(table, rows, indices, False)


def _add(target: np.ndarray, source: np.ndarray, indices: np.ndarray, gathers: bool) -> None:
    width, ones = target.shape[1], full(1, LANES)
    for edge in range(len(indices)):
        written, read = (edge, indices[edge]) if gathers else (indices[edge], edge)
        for first in range(0, width, LANES):
            span = width, first, width - first
            add_to_span(address_of(target), written, span, ones, load_span(address_of(source), read, span, ones))


@functools.cache
def _compiled() -> Any:
    return compile_cached(numba.njit, "void(float32[:, ::1], float32[:, ::1], int64[:], boolean)", _add)
