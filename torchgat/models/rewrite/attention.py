"""Replaces each pooling by softmax with the attention op, where that gives the same numbers."""

from dataclasses import dataclass

from torchgat.models.rewrite.dense import find_dense_pooling
from torchgat.models.rewrite.heads import can_join, joined, unfolded
from torchgat.models.rewrite.operands import Candidates, Operands
from torchgat.models.rewrite.products import (
    mark_narrow_products,
    merge_edge_sums,
    merge_narrow_products,
    move_products_to_nodes,
    with_edge_features,
)
from torchgat.models.rewrite.proof import is_proved, replace_if_proved
from torchgat.models.rewrite.rowwise import as_linear, reshaped, row_inputs
from torchgat.models.rewrite.softmax import Pooling, find_pooling
from torchgat.models.rewrite.spellings import as_segment_sum
from torchgat.models.rewrite.steps import Node, StepGraph, ancestors, map_nodes
from torchgat.models.rewrite.terms import Edges, edge_tensors

_MAX_MERGING_STEPS = 4


@dataclass(frozen=True)
class Fused:
    """One call of the attention op in a graph."""

    node: Node
    operands: Operands


def fuse_attention(graph: StepGraph) -> tuple[list[Fused], int]:
    """Returns the calls of the op in their order, and how many poolings were found but failed their proof."""
    fused: list[Fused] = []
    lists: list[tuple[Edges, list[Node]]] = []
    failed = 0
    for node in graph.live():
        _sum_before_merging_heads(graph, node)
    for node in graph.live():
        pooling = find_pooling(graph, node) if node.replacement is None else None
        if pooling is None:
            continue
        on_edges = edge_tensors([pooling.weighted, pooling.softmax.scores])
        found = _fuse_blocks(graph, pooling) or _fuse(graph, pooling)
        if found is None:
            failed += 1
            continue
        fused.append(found[0])
        lists.append((found[1], on_edges))
    for edges, on_edges in lists:
        move_products_to_nodes(graph, edges)
        _release_sizes(graph, edges, on_edges)
    if fused:
        merge_narrow_products(graph)
    fused = [_project_in_op(graph, each) for each in _join_heads(graph, fused)]
    if fused:
        mark_narrow_products(graph)
        merge_edge_sums(graph)
    return fused, failed


def as_attention(graph: StepGraph, node: Node) -> Operands | None:
    """The call of the op that gives `node` on the samples, whether its attention is sparse or under a dense mask."""
    pooling = find_pooling(graph, node) or find_dense_pooling(graph, node)
    if pooling is None:
        return None
    fused = _first_proved(graph, pooling, Candidates(graph, pooling))
    return None if fused is None else fused.operands


def _sum_before_merging_heads(graph: StepGraph, node: Node) -> None:
    """Where the heads are joined, averaged or projected on the edges, do that after each one's sum by receiver."""
    total = as_segment_sum(graph, node)
    if total is None or find_pooling(graph, node) is not None:
        return

    def summed(rows: Node, depth: int) -> Node | None:
        if total.drops_negative_ids:
            result = graph.call("segment_sum", rows, total.ids, total.count)
        else:
            result = graph.call("pool", rows, total.ids, total.count, "sum")
        if find_pooling(graph, result) is not None:
            return result
        if depth == _MAX_MERGING_STEPS:
            return None
        linear = as_linear(graph, rows)
        if linear is not None:
            inner = summed(linear.source, depth + 1) if linear.offset is None else None
            return inner and linear.apply(inner)
        if not rows.calls("add", "join", "stack") or row_inputs(rows) != rows.inputs:
            return None
        parts = {part: summed(part, depth + 1) for part in rows.inputs}
        return None if None in parts.values() else graph.call(rows.target, *map_nodes(rows.args, parts.get))

    moved = summed(total.data, 0)
    if moved is not None:
        replace_if_proved(graph, node, moved)


def _fuse(graph: StepGraph, pooling: Pooling) -> tuple[Fused, Edges] | None:
    candidates = Candidates(graph, pooling)
    fused = _first_proved(graph, pooling, candidates)
    if fused is None:
        return None
    graph.replace(pooling.result, _in_layout_of(graph, pooling, fused.node))
    return fused, candidates.edges


def _first_proved(graph: StepGraph, pooling: Pooling, candidates: Candidates) -> Fused | None:
    for operands in candidates:
        pooled = operands.call(graph)
        if pooled.samples and is_proved(pooling.result, _in_layout_of(graph, pooling, pooled)):
            return Fused(pooled, operands)
    return None


def _in_layout_of(graph: StepGraph, pooling: Pooling, pooled: Node) -> Node:
    result = graph.call("permute", pooled, [0, 2, 1]) if pooling.heads_last else pooled
    return reshaped(graph, result, pooling.result.row_shape or [])


def _fuse_blocks(graph: StepGraph, pooling: Pooling) -> tuple[Fused, Edges] | None:
    """For a graph that is copied once per head."""
    heads = [Candidates(graph, part) for part in unfolded(graph, pooling)]
    if pooling.heads != 1 or not heads:
        return None
    for parts in zip(*heads, strict=False):
        if all(can_join(parts[0], part) for part in parts):
            operands = joined(graph, list(parts))
            pooled = operands.call(graph)
            blocks = graph.call("permute", pooled, [1, 0, 2])
            result = graph.call("reshape_rows", blocks, [-1, *(pooling.result.row_shape or [])])
            if replace_if_proved(graph, pooling.result, result):
                return Fused(pooled, operands), heads[0].edges
    return None


def _join_heads(graph: StepGraph, fused: list[Fused]) -> list[Fused]:
    """One call for those that attend over the same edges in the same way, and of which none needs another's result."""
    results: list[Fused] = []
    pending = list(fused)
    while pending:
        group = [pending.pop(0)]
        for other in list(pending):
            if can_join(group[0].operands, other.operands) and _is_independent(other, group):
                group.append(other)
                pending.remove(other)
        results += _join(graph, group)
    return results


def _is_independent(other: Fused, group: list[Fused]) -> bool:
    members = [member.node for member in group]
    return other.node not in ancestors(members) and set(ancestors([other.node])).isdisjoint(members)


def _join(graph: StepGraph, group: list[Fused]) -> list[Fused]:
    if len(group) == 1:
        return group
    operands = joined(graph, [member.operands for member in group])
    pooled = operands.call(graph)
    parts, start = [], 0
    for member in group:
        stop = start + member.node.samples[0].size(1)
        parts.append(graph.call("slice_axis", pooled, 1, start, stop, 1))
        start = stop
    if not all(is_proved(member.node, part) for member, part in zip(group, parts, strict=True)):
        return group
    for member, part in zip(group, parts, strict=True):
        graph.replace(member.node, part)
    return [Fused(pooled, operands)]


def _project_in_op(graph: StepGraph, fused: Fused) -> Fused:
    operands = with_edge_features(graph, fused.operands)
    if operands is None:
        return fused
    pooled = operands.call(graph)
    return Fused(pooled, operands) if replace_if_proved(graph, fused.node, pooled) else fused


def _release_sizes(graph: StepGraph, edges: Edges, on_edges: list[Node]) -> None:
    """A tensor on the edges should not be computed only for its shape."""
    for tensor in on_edges:
        if tensor.row_shape is None or tensor.kind == "input":
            continue
        for user in list(tensor.users):
            if not user.calls("size") or user.replacement is not None:
                continue
            axis = user.args[1] % tensor.rank
            if axis > 0:
                size = graph.call("size_arithmetic", "+", tensor.row_shape[axis - 1], 0)
            else:
                size = graph.call("size", edges.receivers, 0)
            if size.samples == user.samples and user not in ancestors([size]):
                graph.replace(user, size)
