"""Dropout of node features, and the projection of dropped features from their non-zeros alone.

The mask is that of `functional/dropout.py` for a single head, with an element's flat position as the edge.
One compilation serves every shape.
"""

import ctypes
import functools
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from torchgat.kernels.compiler import compile_cached
from torchgat.kernels.cpu.dropout import SCRAMBLE_ROUNDS, dropout_fields, kept_run
from torchgat.kernels.cpu.frame import compile_kernel
from torchgat.kernels.cpu.memory import claim_next, load_span, store_span
from torchgat.kernels.cpu.threads import run_on_threads
from torchgat.kernels.cpu.vector import inlined

_MASK = "int64, int64, int64, float32"
_LANES, _TASK_SIZE = 32, 2**16


class _DropFrame(ctypes.Structure):
    _fields_ = [
        *(
            (name, ctypes.c_int64)
            for name in ("x", "dropped", "count", "next_task", "position_seed", "head_seed", "drop_below")
        ),
        ("scale", ctypes.c_float),
    ]


def drop(x: Tensor, rate: float, seed: list[int], dropped: Tensor) -> None:
    """Fill `dropped` from `x`, both contiguous float32."""
    count, next_task = x.numel(), ctypes.c_int64()
    frame = _DropFrame(
        x.data_ptr(), dropped.data_ptr(), count, ctypes.addressof(next_task), *dropout_fields(rate, seed)
    )
    run_on_threads(_compiled_drop(), ctypes.byref(frame), torch.get_num_threads() if count > _TASK_SIZE else 1)


def add_product(
    places: np.ndarray,
    values: np.ndarray,
    rate: float,
    seed: list[int],
    nodes: np.ndarray,
    features: np.ndarray,
    transposed: bool,
) -> None:
    """nodes [N, masks, C] += X @ features [F, masks, C], or if `transposed`, features += X.T @ nodes.

    X [N, F] holds `values` at the flat, ascending `places`, and is dropped once for each mask.
    """
    _compiled_product()(places, values, nodes, features, transposed, *dropout_fields(rate, seed))


@register_jitable
def _scramble(bits: Any) -> Any:
    # numba widens every result to 64 bits; narrowing each again lets LLVM use 32-bit vectors.
    for shift, multiplier in SCRAMBLE_ROUNDS:
        bits = np.uint32(np.uint32(bits ^ (bits >> shift)) * np.uint32(multiplier))
    return np.uint32(bits ^ (bits >> 15))


@register_jitable
def _kept_scale(position: int, position_seed: int, head_bits: Any, drop_below: int, scale: float) -> Any:
    bits = _scramble(np.uint32(_scramble(np.uint32(position ^ position_seed)) ^ head_bits))
    return scale if np.int32(bits >> 8) >= np.int32(drop_below) else np.float32(0)


def _drop(f: Any) -> None:
    while True:
        begin = claim_next(f.next_task) * _TASK_SIZE
        if begin >= f.count:
            break
        drop_run(f, f.x, f.dropped, begin, min(begin + _TASK_SIZE, f.count))


@inlined
def drop_run(f: Any, x: int, dropped: int, begin: int, end: int) -> None:
    """For the flat positions from `begin` up to `end`, under the mask that the frame's `dropout_fields` give."""
    position_seed, head_seed, drop_below, scale = f.position_seed, f.head_seed, f.drop_below, f.scale
    for first in range(begin, end, _LANES):
        kept = kept_run(first, position_seed, head_seed, drop_below, scale, _LANES)
        span = end, first, end - first
        store_span(dropped, 0, span, load_span(x, 0, span, kept) * kept)


def _product(
    places: np.ndarray,
    values: np.ndarray,
    nodes: np.ndarray,
    features: np.ndarray,
    transposed: bool,
    position_seed: int,
    head_seed: int,
    drop_below: int,
    scale: float,
) -> None:
    width, masks, channels = features.shape
    head_bits = _scramble(np.uint32(head_seed))
    kept_columns, kept_values = np.empty(width, np.uint64), np.empty(width, np.float32)
    end = 0
    for node in range(len(nodes)):
        begin = end
        while end < len(places) and places[end] < (node + 1) * width:
            end += 1
        for mask in range(masks):
            count = 0
            for entry in range(begin, end):  # Gathered without a branch, which chance would mispredict.
                column = places[entry] - node * width
                position = (node * masks + mask) * width + column
                value = values[entry] * _kept_scale(position, position_seed, head_bits, drop_below, scale)
                kept_columns[count], kept_values[count] = column, value
                count += value != 0
            for entry in range(count):
                feature, value = kept_columns[entry], kept_values[entry]
                if transposed:
                    for channel in range(channels):
                        features[feature, mask, channel] += value * nodes[node, mask, channel]
                else:
                    for channel in range(channels):
                        nodes[node, mask, channel] += value * features[feature, mask, channel]


@functools.cache
def _compiled_drop() -> Any:
    return compile_kernel(_drop, frame=_DropFrame)


@functools.cache
def _compiled_product() -> Any:
    rows = "float32[:, :, ::1]"
    return compile_cached(numba.njit, f"void(int64[::1], float32[::1], {rows}, {rows}, boolean, {_MASK})", _product)
