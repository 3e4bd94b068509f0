"""The ways in which graphs spell a gather, a sum by id, a leaky ReLU and a list of indices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchgat.models.rewrite.steps import Node, StepGraph

RESHAPES = ("reshape", "reshape_rows", "squeeze", "squeeze_axes", "unsqueeze", "checked_input", "contiguous")
SELECTIONS = ("take_at", "select", "slice_axis", "window", "equal_part", "split_part")
_MAX_SCALINGS = 4


@dataclass(frozen=True)
class Gather:
    """`params[indices]`, with the rows of `indices`."""

    params: Node
    indices: Node


@dataclass(frozen=True)
class SegmentSum:
    """The rows of `data` added up by `ids`, into `count` rows."""

    data: Node
    ids: Node
    count: Node | int
    drops_negative_ids: bool = False


def unshaped(node: Node) -> Node:
    """The tensor that `node` is another shape of, with the same elements in the same order."""
    while node.is_tensor and node.calls(*RESHAPES, *SELECTIONS, "expand") and node.args[0].numel == node.numel:
        if node.calls("slice_axis", "window") and not _is_plain_slice(node):
            break
        node = node.args[0]
    return node


def _is_plain_slice(node: Node) -> bool:
    """Whether a slice that takes all of each sample does so at any size, unlike `x[:1000]` or `x[::-1]`."""
    return node.calls("slice_axis") and node.args[4] == 1 and node.args[1] % node.rank > 0 and bool(node.row_shape)


def as_gather(graph: StepGraph, node: Node) -> Gather | None:
    if not node.is_tensor:
        return None
    if node.calls("gather"):
        params, indices, *options = node.args
        if options in ([], [0], [None, 0], [0, 0], [-params.rank, 0]) and indices.rank > 0:
            return Gather(params, indices)
    if node.calls("gather_nd") and node.args[1].row_shape == [1] and not any(node.args[2:]):
        return Gather(node.args[0], graph.call("take_at", node.args[1], 1, 0))
    if node.calls("dense_at") and node.args[0].row_shape == [2] and node.args[1].rank in (1, 2):
        indices, dense = node.args
        shapes = [[1, *sample.shape][-2:] for sample in dense.samples]
        for column in (0, 1):
            if all(shape[1 - column] == 1 and shape[column] > 1 for shape in shapes):
                return Gather(graph.call("reshape_rows", dense, [-1]), graph.call("take_at", indices, 1, column))
    return None


def as_segment_sum(graph: StepGraph, node: Node) -> SegmentSum | None:
    if not node.is_float:
        return None
    found = _segment_sum(graph, node)
    if found is None or found.ids.rank != 1 or found.ids.rows != found.data.rows:
        return None
    return found


def _segment_sum(graph: StepGraph, node: Node) -> SegmentSum | None:
    match node.target, node.args:
        case "segment_sum", [data, ids, count]:
            return SegmentSum(data, ids, count, drops_negative_ids=True)
        case "pool", [data, ids, count, "sum"]:
            return SegmentSum(data, ids, count)
        case "sorted_segment", [data, ids, "sum"]:
            return SegmentSum(data, ids, graph.call("count_graphs", graph.call("cast", ids, "int64")))
        case "scatter_nd", [positions, data, [count, *_]] if positions.row_shape == [1]:
            return SegmentSum(data, graph.call("take_at", positions, 1, 0), count)
        case "scatter_at", [start, positions, data, "add"] if positions.row_shape == [1]:
            if start.calls("zeros_like") or graph.number(start) == 0:
                return SegmentSum(data, graph.call("take_at", positions, 1, 0), graph.call("size", start, 0))
        case "sparse_matmul", [indices, weights, count, dense, transposed]:
            rows = graph.call("take_at", indices, 1, int(transposed))
            columns = graph.call("take_at", indices, 1, 1 - int(transposed))
            if graph.number(dense) == 1 and dense.row_shape == [1]:  # The sum of each row.
                return SegmentSum(graph.call("unsqueeze", weights, 1), rows, count)
            messages = graph.call("gather", dense, columns, 0, 0)
            return SegmentSum(graph.call("multiply", graph.call("unsqueeze", weights, 1), messages), rows, count)
        case "sparse_reduce_sum", [indices, data, [count, _], [1 | -1], _]:
            return SegmentSum(data, graph.call("take_at", indices, 1, 0), count)
    return None


def as_leaky_relu(graph: StepGraph, node: Node) -> tuple[Node, float] | None:
    """Its argument and its slope."""
    if node.calls("leaky_relu"):
        return node.args[0], _shortest(node.args[1])
    if node.calls("relu"):
        return node.args[0], 0.0
    if node.calls("tf_maximum", "maximum"):
        for x, scaled in (node.args, node.args[::-1]):
            slope = dict(scalings(scaled, graph.number)).get(x)
            if slope is not None and slope <= 1:
                return x, _shortest(slope)
    if node.calls("subtract") and node.args[0].calls("relu") and node.args[1].calls("multiply"):
        # Keras writes `relu(x) - slope * relu(-x)`.
        x = node.args[0].args[0]
        for factor, below in (node.args[1].args, node.args[1].args[::-1]):
            slope = graph.number(factor)
            if slope is not None and below.calls("relu") and below.args[0].calls("negative"):
                return (x, _shortest(slope)) if below.args[0].args[0] is x else None
    return None


def _shortest(slope: float) -> float:
    """0.2, not 0.20000000298."""
    return float(str(np.float32(slope)))


def scalings(node: Node, number: Callable[[Node], float | None]) -> list[tuple[Node, float]]:
    """Each tensor of which `node` is a multiple, the nearest first, with the factor. `number` tells the scalars."""
    found: list[tuple[Node, float]] = []
    factor = 1.0
    while node.calls("multiply", "tf_divide") and len(found) < _MAX_SCALINGS:
        inner, other = node.args
        if node.calls("multiply") and number(other) is None:
            inner, other = other, inner
        scalar = number(other)
        if scalar is None or (scalar == 0 and node.calls("tf_divide")):
            break
        factor = factor * scalar if node.calls("multiply") else factor / scalar
        node = inner
        found.append((node, factor))
    return found


def same_indices(a: Node, b: Node) -> bool:
    """Whether two lists of indices are equal on any input, except that one may count negative ones from the end."""
    return a.numel == b.numel and _origin(a)[0] == _origin(b)[0]


def counts_from_end(indices: Node) -> bool:
    return _origin(indices)[1]


def _origin(indices: Node) -> tuple[tuple[Any, ...], bool]:
    """The earliest tensor that holds `indices`, with the axis and position; and whether `from_end` lies between.

    The steps on the way only move elements, wherever their values are. So the samples tell which ones they take.
    """
    origin: tuple[Any, ...] = (indices.current,)
    is_from_end = False
    pending = [(indices.current, False)]
    while pending:
        node, passed_from_end = pending.pop()
        place = _place_in(node, indices)
        if place is not None:
            origin, is_from_end = (node, *place), passed_from_end
            pending = []
        pending += [(source, passed_from_end or node.calls("from_end")) for source in _moved_from(node)]
    return origin, is_from_end


def _moved_from(node: Node) -> list[Node]:
    if node.kind != "function" or not node.is_tensor or node.is_float:
        return []
    first = node.args[0]
    if node.calls("stack", "join", "concat"):
        return list(first)
    if node.calls(*RESHAPES, "permute", "flip", "from_end") or (
        node.calls("cast") and node.args[1] in ("int32", "int64")
    ):
        return [first]
    if node.calls(*SELECTIONS, "gather") and any(map(_depends_on_data, node.inputs[1:])):
        return []
    if node.calls(*SELECTIONS) and (first.numel != node.numel or unshaped(node) is not node):
        return [first]
    if node.calls("slice_axis") and node.args[2:] == [None, None, -1]:
        return [first]
    if node.calls("gather") and node.args[1].rank == 0:
        return [first]
    if node.calls("sparse_indices") and first.calls("sparse_keys"):  # SparseReshape, which states a matrix's size.
        return [first.args[0]]
    return []


def _depends_on_data(node: Node) -> bool:
    """Whether the values of an input, and not only its shape, go into `node`."""
    pending, seen = [node], {node}
    for node in pending:
        if node.kind == "input":
            return True
        if not node.calls("size"):
            pending += [source for source in node.inputs if source not in seen]
            seen.update(node.inputs)
    return False


def _place_in(source: Node, indices: Node) -> tuple[int, ...] | None:
    """() if `source` is `indices` in some shape, or the axis and position of the slice of it that is."""
    if not source.is_tensor or source.is_float:
        return None
    pairs = list(zip(source.samples, indices.samples, strict=True))
    if all(torch.equal(whole.flatten().long(), part.flatten().long()) for whole, part in pairs):
        return ()
    places = []
    for axis in range(source.rank):
        if all(whole.size(axis) <= 8 and whole.size(axis) * part.numel() == whole.numel() for whole, part in pairs):
            for position in range(min(whole.size(axis) for whole, _ in pairs)):
                slices = [
                    (whole.select(axis, position).flatten().long(), part.flatten().long()) for whole, part in pairs
                ]
                if all(torch.equal(*pair) for pair in slices):
                    places.append((axis, position))
    return places[0] if len(places) == 1 else None  # Samples on which two slices are equal tell nothing.
