"""The small steps between the kernels of a whole hidden layer, on float32 by address."""

import ctypes
import functools
import math
from typing import Any

import numba
import torch

from torchgat.kernels.compiler import compile_cached
from torchgat.kernels.cpu.frame import compile_kernel
from torchgat.kernels.cpu.memory import add_to_span, claim_next, int64_at, load, load_span, store, store_span
from torchgat.kernels.cpu.threads import run_on_threads
from torchgat.kernels.cpu.vector import fma, full, maximum, zero_at_most

LANES = 32


class ReluFrame(ctypes.Structure):
    """Forward: result = relu(result + pooled + the degrees' term, if there is a `degree_weight`).

    With `d_sum`, backward: that gets the gradient of the sum, and `d_degree_weights` a copy for each task.
    """

    _fields_ = [
        *((name, ctypes.c_int64) for name in ("result", "pooled", "degree_weight", "starts", "rows", "width")),
        *((name, ctypes.c_int64) for name in ("d_result", "d_sum", "d_degree_weights", "task_count", "next_task")),
    ]


def run_relu(frame: ReluFrame, tasks: int) -> None:
    next_task = ctypes.c_int64()
    frame.task_count, frame.next_task = tasks, ctypes.addressof(next_task)
    run_on_threads(_compiled_relu(), ctypes.byref(frame), torch.get_num_threads() if tasks > 1 else 1)


def sum_copies(total: int, first: int, size: int, copies: int, step: int) -> None:
    """The sum of `copies` runs of `size` numbers, which start `step` numbers apart."""
    _compiled_sum()(total, first, size, copies, step)


def transpose(result: int, matrix: int, rows: int, columns: int) -> None:
    _compiled_transpose()(result, matrix, rows, columns)


def _relu(f: Any) -> None:
    zero = full(0, LANES)
    while True:
        task = claim_next(f.next_task)
        if task >= f.task_count:
            break
        for row in range(task * f.rows // f.task_count, (task + 1) * f.rows // f.task_count):
            log_degree = zero
            if f.degree_weight:
                log_degree = full(math.log1p(int64_at(f.starts, row + 1) - int64_at(f.starts, row)), LANES)
            for column in range(0, f.width, LANES):
                span = f.width, column, f.width - column
                result = load_span(f.result, row, span, zero)
                if f.d_sum:
                    d_sum = zero_at_most(load_span(f.d_result, row, span, zero), result, 0)
                    store_span(f.d_sum, row, span, d_sum)
                    if f.degree_weight:
                        add_to_span(f.d_degree_weights, task, span, log_degree, d_sum)
                    continue
                result = result + load_span(f.pooled, row, span, zero)
                if f.degree_weight:
                    result = fma(log_degree, load_span(f.degree_weight, 0, span, zero), result)
                store_span(f.result, row, span, maximum(zero, result))


def _sum(total: int, first: int, size: int, copies: int, step: int) -> None:
    for column in range(0, size, LANES):
        span, sums = (step, column, size - column), full(0, LANES)
        for copy in range(copies):
            sums = sums + load_span(first, copy, span, sums)
        store_span(total, 0, span, sums)


def _transpose(result: int, matrix: int, rows: int, columns: int) -> None:
    for row in range(rows):
        for column in range(columns):
            store(result, column * rows + row, load(matrix, row * columns + column, 1))


@functools.cache
def _compiled_relu() -> Any:
    return compile_kernel(_relu, frame=ReluFrame)


@functools.cache
def _compiled_sum() -> Any:
    return compile_cached(numba.njit, "void(int64, int64, int64, int64, int64)", _sum)


@functools.cache
def _compiled_transpose() -> Any:
    return compile_cached(numba.njit, "void(int64, int64, int64, int64)", _transpose)
