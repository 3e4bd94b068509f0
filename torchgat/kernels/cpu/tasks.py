"""Sorting the edges, and cutting them into tasks of about equal work.

The cuts depend on the graph alone, so results are the same bits for any number of threads. A hub, a row with
more than TASK_SIZE edges, is cut into pieces. Each piece writes to a spare row after the real ones, and the
spare rows are merged afterwards.
"""

import functools
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from torchgat.errors import InputError
from torchgat.kernels.allocation import empty
from torchgat.kernels.compiler import compile_cached
from torchgat.kernels.operands import Operands
from torchgat.kernels.sorting import LOOKAHEAD, Endpoint, counting_sort, refuse_edge

# Also bounds the length, and so the rounding error, of any running float32 sum.
TASK_SIZE = 512
# The columns of the task table. A task writes row i's result to row i + SHIFT, which is 0 except for a piece.
FIRST_ROW, END_ROW, FIRST_EDGE, END_EDGE, SHIFT = range(5)
COLUMNS = 5
# With fewer, waking the other threads costs more than they save.
MIN_PARALLEL_TASKS = 4


class Schedule:
    """The tasks of one sweep, whose rows are the receivers or the senders. Refuses an index out of range."""

    def __init__(self, operands: Operands, with_positions: bool, by_sender: bool) -> None:
        senders = _endpoint("edge_index (senders)", operands.senders, operands.key)
        receivers = _endpoint("edge_index (receivers)", operands.receivers, operands.query)
        rows, neighbors = (senders, receivers) if by_sender else (receivers, senders)
        edges = len(rows.indices)
        # A hub makes under three tasks per TASK_SIZE edges, counting the short one that ends before it.
        most = 3 * (edges + rows.limit + 1) // TASK_SIZE + 2
        self._piece_rows = np.empty(most, np.int64)  # the hub that each spare row belongs to, ascending
        self._arrays = (
            np.zeros(rows.limit + 2, np.int64),
            np.empty(edges + LOOKAHEAD, np.int32),
            np.empty(edges + LOOKAHEAD if with_positions else 0, np.int32),
            np.empty((most, COLUMNS), np.int64),
        )
        plan = _compiled_plan()(rows.indices, neighbors.indices, neighbors.limit, self._piece_rows, *self._arrays)
        bad_edge, self.task_count, self.spare_rows, *self.addresses = plan
        if bad_edge >= 0:
            refuse_edge(bad_edge, rows, neighbors)
        # All or one: OpenMP ends and restarts its workers whenever a region asks for another number.
        self.threads = torch.get_num_threads() if self.task_count >= MIN_PARALLEL_TASKS else 1

    def has_neighbor_above(self, degree: int) -> bool:
        """Whether a node is at the other end of more edges than that."""
        neighbors = self._arrays[1][:-LOOKAHEAD]
        return len(neighbors) > degree and bool(np.bincount(neighbors).max() > degree)

    def with_spare_rows(self, like: Tensor) -> Tensor:
        rows, heads, channels = like.shape
        return empty(rows + self.spare_rows, heads, channels)

    def merge_sums(self, result: Tensor) -> None:
        """Set each hub's row to the sum of its spare rows, and cut those off."""
        if not self.spare_rows:
            return
        rows = result.numpy()
        hubs, first_pieces = np.unique(self._piece_rows[: self.spare_rows], return_index=True)
        with np.errstate(all="ignore"):
            rows[hubs] = np.add.reduceat(rows[-self.spare_rows :], first_pieces, dtype=np.float64)
        self._cut_off(result)

    def merge_softmax(self, pooled: Tensor, softmax: Tensor, relu: bool) -> None:
        """Set each hub's rows from its pieces' unnormalised sums, each relative to the piece's own peak."""
        sums, statistics = pooled.numpy(), softmax.numpy()
        piece_rows, spare = self._piece_rows[: self.spare_rows], slice(-self.spare_rows, None)
        hubs, first_pieces, hub_of_piece = np.unique(piece_rows, return_index=True, return_inverse=True)
        peaks, totals = statistics[spare, 0], statistics[spare, 1]
        with np.errstate(all="ignore"):
            peak = np.maximum.reduceat(peaks, first_pieces)
            rescale = np.exp(peaks.astype(np.float64) - peak[hub_of_piece])
            total = np.add.reduceat(totals * rescale, first_pieces)
            merged = np.add.reduceat(sums[spare] * rescale[..., None], first_pieces) / total[..., None]
            sums[hubs] = np.maximum(merged, 0) if relu else merged
            statistics[hubs, 0], statistics[hubs, 1] = peak, total
        self._cut_off(pooled)
        self._cut_off(softmax)

    def _cut_off(self, result: Tensor) -> None:
        result.resize_(len(result) - self.spare_rows, *result.shape[1:])


def _endpoint(name: str, indices: Tensor, nodes: Tensor) -> Endpoint:
    if indices.dtype != torch.int64:
        if indices.is_floating_point() or indices.dtype == torch.bool:
            raise InputError(f"{name}: expected integers, found {indices.dtype}")
        indices = indices.long()
    return Endpoint(name, indices.numpy(), nodes.shape[0])


def _plan(
    rows: np.ndarray,
    neighbors: np.ndarray,
    neighbor_limit: int,
    piece_rows: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    positions: np.ndarray,
    table: np.ndarray,
) -> tuple[Any, ...]:
    """The first bad edge or -1, the numbers of tasks and of pieces, and the addresses, which Python finds slowly."""
    bad_edge = counting_sort(rows, neighbors, neighbor_limit, starts, others, positions)
    count, pieces = _cut(starts, table, piece_rows) if bad_edge < 0 else (0, 0)
    return (
        bad_edge,
        count,
        pieces,
        np.int64(starts.ctypes.data),
        np.int64(others.ctypes.data),
        np.int64(positions.ctypes.data) if len(positions) else 0,
        np.int64(table.ctypes.data),
    )


@register_jitable
def _cut(starts: np.ndarray, table: np.ndarray, piece_rows: np.ndarray) -> tuple[int, int]:
    rows = len(starts) - 2  # The sort needs one slot more than its result.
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
def _compiled_plan() -> Any:
    arguments = "int64[:], int64[:], int64, int64[::1], int64[::1], int32[::1], int32[::1], int64[:, ::1]"
    return compile_cached(numba.njit, f"UniTuple(int64, 7)({arguments})", _plan)
