"""Cutting sorted edges into tasks of about equal work.

The cuts depend on the graph alone, so results are the same bits for any number of threads. A hub, a row with
more than TASK_SIZE edges, is cut into pieces. Each piece writes to a spare row after the real ones, and the
spare rows are merged afterwards.
"""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np

from torchgat.kernels.compiler import compile_cached

# Also bounds the length, and so the rounding error, of any running float32 sum.
TASK_SIZE = 512
# The columns of the task table. A task writes row i's result to row i + SHIFT, which is 0 except for a piece.
FIRST_ROW, END_ROW, FIRST_EDGE, END_EDGE, SHIFT = range(5)
COLUMNS = 5


class Tasks(NamedTuple):
    table: np.ndarray
    piece_rows: np.ndarray  # the hub that each spare row belongs to, ascending

    def merge_sums(self, rows: np.ndarray) -> None:
        """Set each hub's row to the sum of its spare rows."""
        hubs, first_pieces = np.unique(self.piece_rows, return_index=True)
        rows[hubs] = np.add.reduceat(rows[-len(self.piece_rows) :], first_pieces, dtype=np.float64)

    def merge_softmax(self, pooled: np.ndarray, softmax: np.ndarray) -> None:
        """Set each hub's rows from its pieces' unnormalised sums, each relative to the piece's own peak."""
        spare = slice(-len(self.piece_rows), None)
        hubs, first_pieces, hub_of_piece = np.unique(self.piece_rows, return_index=True, return_inverse=True)
        peaks, totals = softmax[spare, 0], softmax[spare, 1]
        peak = np.maximum.reduceat(peaks, first_pieces)
        rescale = np.exp(peaks.astype(np.float64) - peak[hub_of_piece])
        total = np.add.reduceat(totals * rescale, first_pieces)
        pooled[hubs] = np.add.reduceat(pooled[spare] * rescale[..., None], first_pieces) / total[..., None]
        softmax[hubs, 0], softmax[hubs, 1] = peak, total


def plan_tasks(starts: np.ndarray) -> Tasks:
    # A hub makes under three tasks per TASK_SIZE edges, counting the short one that ends before it.
    most = 3 * (int(starts[-1]) + len(starts)) // TASK_SIZE + 2
    table = np.empty((most, COLUMNS), np.int64)
    piece_rows = np.empty(most, np.int64)
    count, pieces = _compiled_cut()(starts, table, piece_rows)
    return Tasks(table[:count], piece_rows[:pieces])


def _cut(starts: np.ndarray, table: np.ndarray, piece_rows: np.ndarray) -> tuple[int, int]:
    rows = len(starts) - 1
    count, first, spare = 0, 0, rows

    def write(task: int, first_row: int, end_row: int, first_edge: int, end_edge: int, shift: int) -> None:
        table[task, FIRST_ROW], table[task, END_ROW] = first_row, end_row
        table[task, FIRST_EDGE], table[task, END_EDGE] = first_edge, end_edge
        table[task, SHIFT] = shift

    for row in range(rows + 1):
        is_hub = row < rows and starts[row + 1] - starts[row] > TASK_SIZE
        is_full = starts[row] - starts[first] + row - first >= TASK_SIZE
        if row > first and (is_hub or is_full or row == rows):
            write(count, first, row, starts[first], starts[row], 0)
            count, first = count + 1, row
        if is_hub:
            for edge in range(starts[row], starts[row + 1], TASK_SIZE):
                write(count, row, row + 1, edge, min(edge + TASK_SIZE, starts[row + 1]), spare - row)
                piece_rows[spare - rows] = row
                count, spare = count + 1, spare + 1
            first = row + 1
    return count, spare - rows


@functools.cache
def _compiled_cut() -> Any:
    return compile_cached(numba.njit, "UniTuple(int64, 2)(int64[::1], int64[:, ::1], int64[::1])", _cut)
