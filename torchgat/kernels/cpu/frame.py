"""The one argument of every kernel: a record of addresses and numbers.

That makes a kernel a C function of one pointer, which OpenMP runs on its threads with no Python in between.
Kernels see a tensor [rows, H, C] as a matrix [rows * groups, heads in a group * C].
"""

import ctypes
from typing import Any

import numba
import numpy as np
from torch import Tensor

from torchgat.kernels.compiler import compile_cached

_INDEX = ("starts", "neighbors", "positions", "tasks", "next_task")
_FEATURES = ("query", "key", "value", "score_weights", "edge_key", "edge_value", "pooled")
_STATISTICS = ("softmax", "mean_d_weight")
_ADDRESSES = (*_INDEX, *_FEATURES, *(f"d_{name}" for name in _FEATURES), *_STATISTICS)
_INTEGERS = ("task_count", "groups", "edge_seed", "head_seed", "drop_below")
_FLOATS = ("negative_slope", "keep_scale")


class Frame(ctypes.Structure):
    """Holds on to the tensors and arrays whose addresses it is given. Absent ones have address 0."""

    _fields_ = [(name, ctypes.c_int64) for name in _ADDRESSES + _INTEGERS] + [
        (name, ctypes.c_float) for name in _FLOATS
    ]

    def __init__(self, **fields: Tensor | np.ndarray | float) -> None:
        self.owners = fields
        for name, field in fields.items():
            if isinstance(field, np.ndarray):
                setattr(self, name, field.ctypes.data)
            elif isinstance(field, (int, float)):
                setattr(self, name, field)
            else:
                setattr(self, name, field.data_ptr())


def compile_kernel(function: Any, label: str) -> Any:
    """Compile `function(frame)`. numba passes a record as a pointer."""
    signature = numba.void(numba.from_dtype(np.dtype(Frame)))
    return compile_cached(numba.cfunc, signature, function, label)
