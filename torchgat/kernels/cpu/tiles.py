"""A matrix product by address, in tiles whose sums stay in registers, as a part of a kernel."""

from typing import Any

import torch

from torchgat.kernels.cpu.memory import float_at, load_span, store_span
from torchgat.kernels.cpu.vector import fma, full, full_like, inlined, subroutine

# A tile's sums fill three quarters of the registers. The columns that are left over go in narrow tiles.
TILE_ROWS, NARROW_COLUMNS = 6, 16
TILE_COLUMNS = 64 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 16

# An address or 0 for none, and then 1 for a matrix or 0 for one row that serves all.
Start = tuple[int, int]
# An address, and the strides of the rows and of the columns.
Strided = tuple[int, int, int]


@subroutine
def multiply(result: int, start: Start, left: Strided, right: int, rows: int, inner: int, columns: int) -> None:
    """result [rows, columns] = start + left [rows, inner] @ right [inner, columns]."""
    whole = columns - columns % TILE_COLUMNS
    for column in range(0, whole, TILE_COLUMNS):
        for row in range(0, rows, TILE_ROWS):
            _tile(result, start, left, right, (row, rows - 1, inner), (columns, column, None), full(0, TILE_COLUMNS))
    for column in range(whole, columns, NARROW_COLUMNS):
        span = columns, column, columns - column
        for row in range(0, rows, TILE_ROWS):
            _tile(result, start, left, right, (row, rows - 1, inner), span, full(0, NARROW_COLUMNS))


@inlined
def add_rows(total: int, has_total: bool, matrix: int, rows: int, columns: int) -> None:
    """Write or add the sum of the rows of `matrix` to `total`."""
    for column in range(0, columns, TILE_COLUMNS):
        span, sums = (columns, column, columns - column), full(0, TILE_COLUMNS)
        for row in range(rows):
            sums = sums + load_span(matrix, row, span, sums)
        if has_total:
            sums = sums + load_span(total, 0, span, sums)
        store_span(total, 0, span, sums)


@inlined
def _tile(
    result: int, start: Start, left: Strided, right: int, sizes: tuple[int, int, int], span: Any, zeros: Any
) -> None:
    """Past the last row, that one is computed again and not stored."""
    row, last, inner = sizes
    address, row_step, inner_step = left
    rows = row, min(row + 1, last), min(row + 2, last), min(row + 3, last), min(row + 4, last), min(row + 5, last)
    a = b = c = d = e = f = zeros
    for index in range(inner):
        factors, place = load_span(right, index, span, zeros), address + 4 * index * inner_step
        a = fma(full_like(float_at(place, rows[0] * row_step), zeros), factors, a)
        b = fma(full_like(float_at(place, rows[1] * row_step), zeros), factors, b)
        c = fma(full_like(float_at(place, rows[2] * row_step), zeros), factors, c)
        d = fma(full_like(float_at(place, rows[3] * row_step), zeros), factors, d)
        e = fma(full_like(float_at(place, rows[4] * row_step), zeros), factors, e)
        f = fma(full_like(float_at(place, rows[5] * row_step), zeros), factors, f)
    _finish_row(result, start, row, last, span, a)
    _finish_row(result, start, row + 1, last, span, b)
    _finish_row(result, start, row + 2, last, span, c)
    _finish_row(result, start, row + 3, last, span, d)
    _finish_row(result, start, row + 4, last, span, e)
    _finish_row(result, start, row + 5, last, span, f)


@inlined
def _finish_row(result: int, start: Start, row: int, last: int, span: Any, sums: Any) -> None:
    if row > last:
        return
    address, step = start
    if address:
        sums = sums + load_span(address, row * step, span, sums)
    store_span(result, row, span, sums)
