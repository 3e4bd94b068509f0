"""A tensor with one row per edge, as a sum of what the receiver, the sender and the edge itself contribute.

This is what moves work from the edges to the nodes: `concat([x[i], x[j]]) @ a` becomes `(x @ a1)[i] + (x @ a2)[j]`.
A sum of raw features is not taken apart: `(x @ W)[j] - (x @ W)[i]` lacks the digits that `(x[j] - x[i]) @ W` has.
"""

from collections.abc import Callable
from functools import partial

from torchgat.models.rewrite.rowwise import (
    ACTIVATIONS,
    PROJECTIONS,
    LinearStep,
    as_linear,
    broadcast,
    einsum_labels,
    is_projected,
    is_shared,
    reshaped,
    row_inputs,
    with_input,
)
from torchgat.models.rewrite.spellings import as_gather, counts_from_end, same_indices
from torchgat.models.rewrite.steps import Node, StepGraph

RECEIVER, SENDER, EDGE, SHARED = "receiver", "sender", "edge", "shared"

# Each term has the row shape of the whole. The shared one, a bias, has a single row.
Terms = dict[str, Node]

_MAX_DEPTH = 60


class Edges:
    """One list of edges, and the terms of the tensors on it. `senders` are rows of `sender_table`."""

    def __init__(self, graph: StepGraph, senders: Node, receivers: Node, sender_table: Node) -> None:
        self.graph, self.senders, self.receivers = graph, senders, receivers
        self.sender_table = sender_table
        self._known: dict[Node, Terms] = {}
        self._depth = 0
        # The indices by which the graph itself reads each end. It may count a negative one from the last node.
        self._reads: dict[str, Node] = {}

    def terms(self, node: Node) -> Terms:
        node = node.current
        if node not in self._known:
            self._depth += 1
            found = self._split(node) if self._depth < _MAX_DEPTH and node.row_shape is not None else None
            self._depth -= 1
            # With only an edge's term there is nothing to gain.
            if not found or set(found) == {EDGE} or not all(term.samples for term in found.values()):
                found = {EDGE: node}
            self._known[node] = found
        return dict(self._known[node])

    def total(self, terms: Terms) -> Node:
        """The sum of `terms` on each edge."""
        terms = self.with_bias_in(terms, SENDER, RECEIVER, EDGE)
        parts = []
        for end in (RECEIVER, SENDER):
            if end in terms:
                # An einsum leaves its axes permuted, and such rows are many times slower to gather.
                rows = self.graph.call("contiguous", terms[end])
                parts.append(self.graph.call("gather", rows, self._reads[end], 0, 0))
        if EDGE in terms:
            parts.append(terms[EDGE])
        total = parts[0]
        for part in parts[1:]:
            total = self.graph.call("add", total, part)
        return total

    def with_bias_in(self, terms: Terms, *kinds: str) -> Terms:
        """`terms` with the shared one added to the first of `kinds` that it has."""
        terms = dict(terms)
        for kind in kinds:
            if SHARED in terms and kind in terms:
                terms[kind] = self.graph.call("add", terms[kind], terms.pop(SHARED))
        return terms

    def _split(self, node: Node) -> Terms | None:
        gather = as_gather(self.graph, node)
        if gather is not None:
            return self._split_gather(node, gather.params, gather.indices)
        linear = as_linear(self.graph, node)
        if linear is not None:
            return self._split_linear(node, linear)
        if node.calls("add", "subtract") and not any(is_shared(arg, node) for arg in node.args):
            if not is_projected(node):
                return None
            widen = partial(broadcast, self.graph, row_shape=node.row_shape or [])
            first, second = (_mapped(self.terms(arg), widen) for arg in node.args)
            if node.calls("subtract"):
                second = _mapped(second, partial(self.graph.call, "negative"))
            return self._sum([first, second])
        if node.calls("join", "stack") and isinstance(node.args[1], int) and node.args[1] % node.rank:
            parts = node.args[0]
            axis = node.args[1] % node.rank
            if node.calls("stack"):
                parts = [self.graph.call("unsqueeze", part, axis) for part in parts]
            return self._side_by_side(parts, axis)
        if node.calls(*ACTIVATIONS):
            terms = self.with_bias_in(self.terms(node.args[0]), SENDER, RECEIVER)
            if len(terms) == 1:
                return _mapped(terms, partial(with_input, self.graph, node, node.args[0]))
        return None

    def _split_linear(self, node: Node, linear: LinearStep) -> Terms | None:
        apply = partial(self._product, node, linear.source) if node.calls(*PROJECTIONS) else linear.apply
        terms = _mapped(self.terms(linear.source), apply)
        if linear.offset is None:
            return terms
        if is_projected(linear.source):
            return self._sum([terms, {SHARED: linear.offset}])
        # It may be the features' mean, which must be gone before any product.
        return self.with_bias_in(terms | {SHARED: linear.offset}, *terms) if len(terms) == 1 else None

    def _split_gather(self, node: Node, params: Node, indices: Node) -> Terms | None:
        if indices.row_shape == [2]:  # Both ends at once.
            columns = [self.graph.call("take_at", indices, 1, column) for column in range(2)]
            ends = [self.graph.call("gather", params, column, 0, 0) for column in columns]
            return self._side_by_side([self.graph.call("unsqueeze", end, 1) for end in ends], 1)
        for end, ids in ((RECEIVER, self.receivers), (SENDER, self.senders)):
            if same_indices(indices, ids):
                if end == SENDER and counts_from_end(indices) and may_differ_in_length(params, self.sender_table):
                    return None  # Then -1 would be another row in each.
                self._reads.setdefault(end, reshaped(self.graph, indices, []))
                for _ in range(indices.rank - 1):
                    params = self.graph.call("unsqueeze", params, 1)
                return {end: params}
        return None

    def _side_by_side(self, parts: list[Node], axis: int) -> Terms:
        widths = [part.samples[0].size(axis) for part in parts]
        padded = []
        for position, part in enumerate(parts):
            before, after = sum(widths[:position]), sum(widths[position + 1 :])
            padded.append(_mapped(self.terms(part), partial(self._padded, axis=axis, before=before, after=after)))
        return self._sum(padded)

    def _padded(self, rows: Node, axis: int, before: int, after: int) -> Node:
        if rows.calls("pad_axis") and rows.args[1] == axis:
            rows, before, after = rows.args[0], before + rows.args[2], after + rows.args[3]
        return self.graph.call("pad_axis", rows, axis, before, after)

    def _product(self, node: Node, source: Node, rows: Node) -> Node:
        """The matrix product of `node` on `rows`. Where those are padded, it leaves out the weights of the zeros."""
        if not rows.calls("pad_axis"):
            return with_input(self.graph, node, source, rows)
        inner, axis, before, _ = rows.args
        window = before, before + inner.samples[0].size(axis), 1
        if node.calls("matrix_product") and axis == rows.rank - 1:
            _, weights, _, transposed = node.args
            weights = self.graph.call("slice_axis", weights, int(transposed), *window)
            return self.graph.call("matrix_product", inner, weights, False, transposed)
        if node.calls("tf_einsum") and len(node.args[1]) == 2:
            inputs, output = einsum_labels(node)
            position = node.args[1].index(source.current)
            label, weight_labels = inputs[position][axis], inputs[1 - position]
            if label not in output and weight_labels.count(label) == 1:
                weights = self.graph.call("slice_axis", node.args[1][1 - position], weight_labels.index(label), *window)
                operands = [weights, inner] if position else [inner, weights]
                return self.graph.call("tf_einsum", node.args[0], operands)
        return with_input(self.graph, node, source, rows)

    def _sum(self, summands: list[Terms]) -> Terms:
        total: Terms = {}
        for terms in summands:
            for kind, term in terms.items():
                total[kind] = self.graph.call("add", total[kind], term) if kind in total else term
        return total


def edge_tensors(starts: list[Node]) -> list[Node]:
    """`starts`, and the tensors that they are computed from row by row, the nearest first."""
    found = dict.fromkeys(start.current for start in starts)
    pending = list(found)
    for node in pending:
        for source in row_inputs(node):
            if source not in found:
                found[source] = None
                pending.append(source)
    return pending


def may_differ_in_length(first: Node, second: Node) -> bool:
    return set(edge_tensors([first])).isdisjoint(edge_tensors([second]))


def _mapped(terms: Terms, change: Callable[[Node], Node]) -> Terms:
    return {kind: change(term) for kind, term in terms.items()}
