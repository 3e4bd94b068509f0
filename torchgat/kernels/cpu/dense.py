"""Dense layers of one shape on the same many rows, and their gradients.

The weights stay in the cache, so the rows need no packing as in a general BLAS, and each block of them is read once
for all products. The caller vouches for the shapes, and for float32 on the CPU.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgat.kernels.allocation import empty
from torchgat.kernels.cpu.features import drop_run
from torchgat.kernels.cpu.frame import compile_kernel
from torchgat.kernels.cpu.memory import address_of, claim_next, float_at, int64_at, keep_alive
from torchgat.kernels.cpu.threads import run_on_threads
from torchgat.kernels.cpu.tiles import TILE_COLUMNS, TILE_ROWS, add_rows, multiply
from torchgat.kernels.cpu.vector import inlined

BLOCK_ROWS = 16 * TILE_ROWS
MIN_TASK_ROWS = 2 * BLOCK_ROWS
# With this many rows each, threads take several tasks, so that one which is held up delays the rest less.
MIN_ROWS_TO_BALANCE, TASKS_TO_BALANCE = 4096, 4
# The columns of a table with a row for each layer. In backward, ROWS holds the gradient of its result.
WEIGHT, BIAS, ROWS = range(3)
COLUMNS = 3
# numba would compile `multiply` again for each literal.
ZERO: Any = np.int64(0)
ONE: Any = np.int64(1)


# A weight [O, I] and a bias [O].
Linear = tuple[Tensor, Tensor | None]


class DenseFrame(ctypes.Structure):
    """With `undropped`, forward first fills `x` from that by dropout, and backward drops `d_x` alike."""

    _fields_ = [
        *((name, ctypes.c_int64) for name in ("x", "undropped", "layers", "d_x", "d_layers")),
        *((name, ctypes.c_int64) for name in ("layer_count", "rows", "inputs", "outputs", "task_count", "next_task")),
        *((name, ctypes.c_int64) for name in ("position_seed", "head_seed", "drop_below")),
        ("scale", ctypes.c_float),
    ]


def forward(x: Tensor, layers: Sequence[Linear]) -> list[Tensor]:
    """`x @ weight.T + bias` for each layer."""
    results = [empty(x.shape[0], weight.shape[0]) for weight, _ in layers]
    _run_on_tensors(DenseFrame(), x, layers, results, task_count(x.shape[0]))
    return results


def backward(
    d_results: Sequence[Tensor], x: Tensor, weights: Sequence[Tensor] | None
) -> tuple[Tensor | None, list[tuple[Tensor, Tensor]]]:
    """The gradient of `x`, if the `weights` are given, and those of each layer's weight and bias."""
    count, inputs, outputs, tasks = len(d_results), x.shape[1], d_results[0].shape[1], task_count(x.shape[0])
    copies = empty(tasks, count * (inputs + 1) * outputs)  # For each layer its weight, and then its bias.
    frame, d_x = DenseFrame(d_layers=copies.data_ptr()), None
    if weights is not None:
        d_x = empty(*x.shape)
        frame.d_x = d_x.data_ptr()
    layers = [(None, None)] * count if weights is None else [(weight, None) for weight in weights]
    _run_on_tensors(frame, x, layers, d_results, tasks)
    parts = copies.sum(0).split_with_sizes([outputs * inputs, outputs] * count)
    return d_x, [(parts[place].view(outputs, inputs), parts[place + 1]) for place in range(0, 2 * count, 2)]


def task_count(rows: int) -> int:
    threads = torch.get_num_threads()
    if threads > 1 and rows >= threads * MIN_ROWS_TO_BALANCE:
        return threads * TASKS_TO_BALANCE
    return max(min(threads, rows // MIN_TASK_ROWS), 1)


def run(frame: DenseFrame, table: list[int], tasks: int) -> None:
    """`table` has the addresses of each layer in turn."""
    cells, next_task = (ctypes.c_int64 * len(table))(*table), ctypes.c_int64()
    frame.layers, frame.layer_count = ctypes.addressof(cells), len(table) // COLUMNS
    frame.task_count, frame.next_task = tasks, ctypes.addressof(next_task)
    run_on_threads(_compiled(), ctypes.byref(frame), torch.get_num_threads() if tasks > 1 else 1)


def _run_on_tensors(
    frame: DenseFrame, x: Tensor, layers: Sequence[Sequence[Tensor | None]], rows: Sequence[Tensor], tasks: int
) -> None:
    tensors: list[Tensor | None] = [x]
    for layer, own_rows in zip(layers, rows, strict=True):
        tensors += *layer, own_rows
    tensors = [_in_order(tensor) for tensor in tensors]
    frame.x, *table = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
    (frame.rows, frame.inputs), frame.outputs = x.shape, rows[0].shape[1]
    run(frame, table, tasks)


def _in_order(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or (tensor.is_contiguous() and not tensor.is_neg()):
        return tensor
    return tensor.resolve_neg().contiguous()


@functools.cache
def _compiled() -> Any:
    return compile_kernel(_dense, str(TILE_COLUMNS), DenseFrame)


def _dense(f: Any) -> None:
    transposed = np.empty((0 if f.d_layers else f.layer_count, f.inputs, f.outputs), np.float32)
    for layer in range(len(transposed)):
        weight = int64_at(f.layers, layer * COLUMNS + WEIGHT)
        for output in range(f.outputs):
            for column in range(f.inputs):
                transposed[layer, column, output] = float_at(weight, output * f.inputs + column)
    while True:
        task = claim_next(f.next_task)
        if task >= f.task_count:
            break
        begin, end = task * f.rows // f.task_count, (task + 1) * f.rows // f.task_count
        for first in range(begin, end, BLOCK_ROWS):
            rows = min(BLOCK_ROWS, end - first)
            if f.undropped and not f.d_layers:
                drop_run(f, f.undropped, f.x, first * f.inputs, (first + rows) * f.inputs)
            for layer in range(f.layer_count):
                if f.d_layers:
                    _block_backward(f, layer, first, rows, task, first > begin)
                else:
                    _block_forward(f, layer, first, rows, address_of(transposed))
            if f.undropped and f.d_x:
                drop_run(f, f.d_x, f.d_x, first * f.inputs, (first + rows) * f.inputs)
    keep_alive(transposed)


@inlined
def _block_forward(f: Any, layer: int, first: int, rows: int, transposed: int) -> None:
    inputs, outputs = f.inputs, f.outputs
    result = int64_at(f.layers, layer * COLUMNS + ROWS) + 4 * first * outputs
    bias = int64_at(f.layers, layer * COLUMNS + BIAS), ZERO
    x = f.x + 4 * first * inputs, inputs, ONE
    multiply(result, bias, x, transposed + 4 * layer * inputs * outputs, rows, inputs, outputs)


@inlined
def _block_backward(f: Any, layer: int, first: int, rows: int, task: int, has_sums: bool) -> None:
    """Each task has its own copy of the layers' gradients, which its first block starts."""
    inputs, outputs = f.inputs, f.outputs
    d_result = int64_at(f.layers, layer * COLUMNS + ROWS) + 4 * first * outputs
    if f.d_x:
        d_x, weight = f.d_x + 4 * first * inputs, int64_at(f.layers, layer * COLUMNS + WEIGHT)
        start = d_x if layer > 0 else ZERO
        multiply(d_x, (start, ONE), (d_result, outputs, ONE), weight, rows, outputs, inputs)
    d_weight = f.d_layers + 4 * (task * f.layer_count + layer) * (inputs + 1) * outputs
    start = d_weight if has_sums else ZERO
    multiply(d_weight, (start, ONE), (d_result, ONE, outputs), f.x + 4 * first * inputs, outputs, rows, inputs)
    add_rows(d_weight + 4 * inputs * outputs, has_sums, d_result, rows, outputs)
