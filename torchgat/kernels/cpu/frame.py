"""The one argument of every kernel: a record of addresses and numbers.

That makes a kernel a C function of one pointer, which OpenMP runs on its threads with no Python in between.
Kernels see a tensor [rows, H, C] as a matrix [rows * groups, heads in a group * C].
"""

import ctypes
from typing import Any

import numba
import numpy as np

from torchgat.kernels.compiler import compile_cached
from torchgat.kernels.operands import FEATURES

# How backward goes over the edges; `backward.py` describes the three.
RECEIVERS, SENDERS, BOTH = range(3)

_SCHEDULE = ("starts", "neighbors", "positions", "tasks", "task_count", "next_task", "sweep")
_RESULTS = ("pooled", "softmax", "d_pooled", "d_unclamped", "mean_d_weight")
_SIZES = ("groups", "key_channels", "value_channels", "edge_width", "sender_count", "copies")
_DROPOUT = ("edge_seed", "head_seed", "drop_below")
_INTEGERS = (*FEATURES, *(f"d_{name}" for name in FEATURES), *_SCHEDULE, *_RESULTS, *_SIZES, *_DROPOUT)
# Results are clamped from below at `lowest_output`: 0 for a ReLU, and otherwise NaN, which no comparison passes.
_FLOATS = ("negative_slope", "keep_scale", "lowest_output")


class Frame(ctypes.Structure):
    """An absent tensor has the address 0. Whoever sets an address keeps its tensor alive."""

    _fields_ = [(name, ctypes.c_int64) for name in _INTEGERS] + [(name, ctypes.c_float) for name in _FLOATS]


_Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def compile_kernel(function: Any, label: str = "", frame: type[ctypes.Structure] = Frame) -> Any:
    """Compile `function(frame)` to a ctypes function. numba passes a record as a pointer."""
    signature = numba.void(numba.from_dtype(np.dtype(frame)))
    compiled = compile_cached(numba.cfunc, signature, function, label)
    kernel: Any = _Kernel(compiled.address)
    kernel.owner = compiled
    return kernel
