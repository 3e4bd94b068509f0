"""Products of small float32 matrices, by address, as parts of a kernel."""

from typing import Any

import numpy as np

from torchgat.kernels.cpu.memory import add_to_span, float_at, load, load_span, stack_floats, store, store_span
from torchgat.kernels.cpu.vector import fma, full, head_dot, subroutine

LANES = 16
ONE: Any = np.float32(1)
# Sums that do not wait for each other keep the CPU busy.
SUMS = 4
BLOCK = SUMS * LANES


@subroutine
def project(result: int, x: int, weight: int, bias: int, rows: int, inputs: int, outputs: int, scale: float) -> None:
    """result [rows, outputs] = scale * (x [rows, inputs] @ weight.T + bias). A bias at address 0 is absent."""
    zero, sums = full(0, LANES), stack_floats(BLOCK)
    for output in range(0, outputs, SUMS):
        # Past the last output, the last is computed again and not stored.
        last = outputs - 1
        second, third, fourth = min(output + 1, last), min(output + 2, last), min(output + 3, last)
        columns = outputs, output, outputs - output
        offsets = load_span(bias, 0, columns, full(0, SUMS)) if bias else full(0, SUMS)
        for row in range(rows):
            a, b, c, d = zero, zero, zero, zero
            for first in range(0, inputs, LANES):
                span = inputs, first, inputs - first
                factors = load_span(x, row, span, zero)
                a = fma(factors, load_span(weight, output, span, zero), a)
                b = fma(factors, load_span(weight, second, span, zero), b)
                c = fma(factors, load_span(weight, third, span, zero), c)
                d = fma(factors, load_span(weight, fourth, span, zero), d)
            store(sums, 0, a)
            store(sums, 1, b)
            store(sums, 2, c)
            store(sums, 3, d)
            dots = head_dot(load(sums, 0, BLOCK), full(1, BLOCK), SUMS)
            store_span(result, row, columns, (dots + offsets) * full(scale, SUMS))


@subroutine
def add_product(
    result: int,
    left: int,
    right: int,
    rows: int,
    inner: int,
    columns: int,
    row_step: int,
    inner_step: int,
    scale: float,
) -> None:
    """result [rows, columns] += scale * left [rows, inner] @ right. The steps are those between `left`'s numbers."""
    for first in range(0, columns, BLOCK):
        span = columns, first, columns - first
        for row in range(rows):
            total = full(0, BLOCK)
            for index in range(inner):
                factor = full(float_at(left, row * row_step + index * inner_step), BLOCK)
                total = fma(factor, load_span(right, index, span, total), total)
            store_span(result, row, span, fma(total, full(scale, BLOCK), load_span(result, row, span, total)))


@subroutine
def clear(address: int, count: int) -> None:
    """Fill with zeros, unless the address is 0."""
    for first in range(0, count if address else 0, LANES):
        store_span(address, 0, (count, first, count - first), full(0, LANES))


@subroutine
def sum_rows(result: int, matrix: int, rows: int, columns: int, scale: float) -> None:
    for first in range(0, columns, LANES):
        span, total = (columns, first, columns - first), full(0, LANES)
        for row in range(rows):
            total = total + load_span(matrix, row, span, total)
        store_span(result, 0, span, total * full(scale, LANES))


@subroutine
def project_back(
    d_result: int,
    x: int,
    weight: int,
    gradients: tuple[int, int, int],
    rows: int,
    inputs: int,
    outputs: int,
    scale: float,
) -> None:
    """The gradients of `project`: added to that of `x`, and written for the weight and the bias. 0 skips one."""
    d_x, d_weight, d_bias = gradients
    one: Any = np.int64(1)  # numba would compile `add_product` again for each literal.
    if d_x:
        add_product(d_x, d_result, weight, rows, outputs, inputs, outputs, one, scale)
    if d_weight:
        clear(d_weight, outputs * inputs)
        add_product(d_weight, d_result, x, outputs, rows, inputs, one, outputs, scale)
    if d_bias:
        sum_rows(d_bias, d_result, rows, outputs, scale)


@subroutine
def dot_heads(result: int, values: int, weight: int, bias: int, rows: int, heads: int, channels: int) -> None:
    """result [rows, heads] = (values [rows, heads, channels] * weight [heads, channels]).sum(2) + bias [heads]."""
    zero = full(0, LANES)
    for cell in range(rows * heads):
        head, total = cell % heads, zero
        for first in range(0, channels, LANES):
            span = channels, first, channels - first
            total = fma(load_span(values, cell, span, zero), load_span(weight, head, span, zero), total)
        offset = load(bias, head, 1) if bias else full(0, 1)
        store(result, cell, head_dot(total, full(1, LANES), 1) + offset)


@subroutine
def dot_heads_back(
    d_result: int, values: int, weight: int, gradients: tuple[int, int, int], rows: int, heads: int, channels: int
) -> None:
    """The gradients of `dot_heads`, as `project_back` gives them. That of `values` cannot be skipped."""
    d_values, d_weight, d_bias = gradients
    clear(d_weight, heads * channels)
    for cell in range(rows * heads):
        head, factor = cell % heads, full(float_at(d_result, cell), LANES)
        for first in range(0, channels, LANES):
            span = channels, first, channels - first
            add_to_span(d_values, cell, span, factor, load_span(weight, head, span, factor))
            if d_weight:
                add_to_span(d_weight, head, span, factor, load_span(values, cell, span, factor))
    if d_bias:
        sum_rows(d_bias, d_result, rows, heads, ONE)
