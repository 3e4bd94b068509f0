"""Drawing neighbours, and numbering the nodes that were reached.

Neither keeps state or starts a thread, so both are safe in forked workers. A node's draw depends only on its salt.
"""

import functools
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from torchgat.kernels.compiler import compile_cached

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def draw_edges(starts: np.ndarray, nodes: np.ndarray, salts: np.ndarray, fan_out: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `fan_out` distinct edges of each node, uniformly; all of them if it is negative.

    `starts` is that of `SortedEdges`, and `nodes` must be in its range. Returns each drawn edge's position in `nodes`
    and among the sorted edges.
    """
    degrees = starts[nodes + 1] - starts[nodes]
    counts = degrees if fan_out < 0 else np.minimum(degrees, fan_out)
    slots = np.empty(counts.sum(), np.int64)
    _compiled()[0](starts[nodes], degrees, counts, salts, slots)
    return np.repeat(np.arange(len(nodes)), counts), slots


def number_keys(known: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Known [7, 3] and keys [5, 7, 5] give [7, 3, 5], and positions [2, 0, 2] in that."""
    every = np.concatenate([known, keys])
    table = np.full(1 << (2 * len(every)).bit_length(), -1, np.int64)
    positions = np.empty(len(keys), np.int64)
    return every[: _compiled()[1](every, table, positions)], positions


def compile_now() -> None:
    """Call before forking, so that workers do not each compile."""
    _compiled()


@register_jitable
def _mixed(value: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@register_jitable
def _random_below(stream: np.uint64, step: int, limit: int) -> np.int64:
    return np.int64(_mixed(stream + np.uint64(step) * _GOLDEN) % np.uint64(limit))


def _draw(firsts: np.ndarray, degrees: np.ndarray, counts: np.ndarray, salts: np.ndarray, slots: np.ndarray) -> None:
    filled = 0
    for node in range(len(firsts)):
        first, degree, count, begin = firsts[node], degrees[node], counts[node], filled
        stream = _mixed(_mixed(np.uint64(salts[node])) + _GOLDEN)
        if count == degree or count * count > 16 * degree:
            # One pass over the edges, keeping each with probability needed / left.
            for edge in range(degree):
                if count == degree or _random_below(stream, edge, degree - edge) < begin + count - filled:
                    slots[filled] = first + edge
                    filled += 1
        else:
            # Floyd's algorithm, whose cost does not grow with a hub's degree.
            for last in range(degree - count, degree):
                slot = first + _random_below(stream, last, last + 1)
                for earlier in range(begin, filled):
                    if slots[earlier] == slot:
                        slot = first + last
                        break
                slots[filled] = slot
                filled += 1


def _number(every: np.ndarray, table: np.ndarray, positions: np.ndarray) -> int:
    """Moves the new keys of `every` up behind the known ones, and returns how many there then are."""
    known = count = len(every) - len(positions)
    mask = len(table) - 1
    for index in range(len(every)):
        key = every[index]
        cell = np.int64(_mixed(np.uint64(key))) & mask
        while table[cell] >= 0 and every[table[cell]] != key:
            cell = (cell + 1) & mask
        if table[cell] < 0 and index < known:
            table[cell] = index
        elif table[cell] < 0:
            table[cell], every[count] = count, key
            count += 1
        if index >= known:
            positions[index - known] = table[cell]
    return count


@functools.cache
def _compiled() -> tuple[Any, Any]:
    row = "int64[::1]"
    draw = compile_cached(numba.njit, f"void({row}, {row}, {row}, {row}, {row})", _draw)
    return draw, compile_cached(numba.njit, f"int64({row}, {row}, {row})", _number)
