"""From a pooling by softmax to the operands of the attention op."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from torchgat.models.modules import module_spec
from torchgat.models.rewrite.rowwise import LinearStep, as_linear, einsum_labels, reshaped
from torchgat.models.rewrite.softmax import Pooling
from torchgat.models.rewrite.spellings import as_gather, as_leaky_relu, same_indices, unshaped
from torchgat.models.rewrite.steps import Node, StepGraph
from torchgat.models.rewrite.terms import (
    EDGE,
    RECEIVER,
    SENDER,
    SHARED,
    Edges,
    Terms,
    edge_tensors,
    may_differ_in_length,
)

ADDITIVE, CLIPPED, DOT_PRODUCT, PER_EDGE = "additive", "clipped", "dot product", "computed per edge"
FEATURES = ("query", "key", "value", "score_weights", "edge_key", "edge_value")
OPTIONS = ("negative_slope", "epsilon", "sorted_for", "drops_negative", "score_range")


@dataclass(frozen=True)
class Operands:
    """One call of `EdgeAttention`, whose options and arguments these are. `score` says of which kind the score is."""

    score: str
    senders: Node
    receivers: Node
    query: Node
    key: Node
    value: Node
    score_weights: Node | None = None
    edge_key: Node | None = None
    edge_value: Node | None = None
    negative_slope: float = 0.2
    epsilon: float = 0.0
    sorted_for: str = ""
    drops_negative: bool = False
    score_range: list[float] | None = None
    edge_features: Node | None = None  # With these, `edge_key` and `edge_value` are the matrices that project them.

    @property
    def features(self) -> dict[str, Node | None]:
        return {name: getattr(self, name) for name in FEATURES}

    def call(self, graph: StepGraph) -> Node:
        """[receivers, heads, channels]."""
        features = self.features
        is_value_the_key = self.value.current is self.key.current and self.edge_value is self.edge_key
        if is_value_the_key and not self.epsilon and not self.score_range:
            features |= {"value": None, "edge_value": None}  # The op then reads each sender's row once.
        spec = module_spec("EdgeAttention", **{name: getattr(self, name) for name in OPTIONS})
        ends = [graph.call("cast", end, "int64") for end in (self.senders, self.receivers)]
        query, *others = features.values()
        return graph.call_module("trial", spec, query, graph.call("stack", ends, 0), *others, self.edge_features)


@dataclass(frozen=True)
class _Score:
    """The terms of a score's query and key, each [rows, heads, channels]."""

    kind: str
    terms: Terms
    weights: Node | None = None
    negative_slope: float = 0.2
    range: list[float] | None = None


class Candidates:
    """The ways to compute one pooling with the attention op, the fastest first. Only a proof shows which are right."""

    def __init__(self, graph: StepGraph, pooling: Pooling) -> None:
        self._graph, self._pooling, self._heads = graph, pooling, pooling.heads
        senders, sender_table = _find_senders(graph, pooling)
        self.edges = Edges(graph, senders, pooling.receivers, sender_table)

    def __iter__(self) -> Iterator[Operands]:
        pooling = self._pooling
        values = self._by_head(self._sender_terms(self.edges.terms(pooling.values)), pooling.heads_last)
        if self.edges.senders.calls("positions"):  # Each row is its own sender, as in a readout.
            values = self._by_head({SENDER: pooling.values}, pooling.heads_last)
        for score in self._scores():
            operands = self._operands(score, values)
            if all(feature.samples for feature in operands.features.values() if feature is not None):
                yield operands

    def _scores(self) -> Iterator[_Score]:
        scores = self._pooling.softmax.scores
        source, steps = self._last_nonlinear(scores)
        if source.numel == scores.numel and all(step.is_reshape for step in steps):
            yield from self._clipped(source)
        if self._pooling.softmax.epsilon:
            # The op must be able to reach any score, and a bias no longer cancels out.
            if source.numel == scores.numel and all(step.is_reshape or step.is_negation for step in steps):
                yield from (score for score in self._additive(source, steps, False) if score.negative_slope > 0)
        else:
            # Whether the heads come first or last in a row of `source` shows only in what the steps do with it.
            for heads_last in (False, True)[: self._heads]:
                yield from self._additive(source, steps, heads_last)
                yield from self._dot_product(source, steps, heads_last)
            terms = self.edges.terms(scores)
            if EDGE not in terms:  # No activation at all.
                ones = self._filled([self._heads, 1], 1.0)
                yield _Score(ADDITIVE, self._by_head(terms, False), ones, negative_slope=1.0)
        ones = self._filled([self._pooling.count, self._heads, 1], 1.0)
        yield _Score(PER_EDGE, {RECEIVER: ones, **self._by_head({EDGE: scores}, False)})

    def _additive(self, source: Node, steps: list[LinearStep], heads_last: bool) -> Iterator[_Score]:
        leaky = as_leaky_relu(self._graph, source)
        if leaky is not None and self._divides(source):
            terms = self.edges.terms(leaky[0])
            if {RECEIVER, SENDER} & set(terms):
                weights = self._channel_weights(source, steps, heads_last)
                yield _Score(ADDITIVE, self._by_head(terms, heads_last), weights, leaky[1])

    def _clipped(self, source: Node) -> Iterator[_Score]:
        if not source.calls("clamp"):
            return
        activated, low, high = source.args
        leaky = as_leaky_relu(self._graph, unshaped(activated))
        if leaky is None or leaky[0].rows != source.rows or not (leaky[1] > 0 and low < 0 < high):
            return
        terms = self.edges.terms(leaky[0])
        if {RECEIVER, SENDER} & set(terms):
            yield _Score(CLIPPED, self._by_head(terms, False), None, leaky[1], [low, high])

    def _dot_product(self, source: Node, steps: list[LinearStep], heads_last: bool) -> Iterator[_Score]:
        if not source.calls("multiply") or not self._divides(source):
            return
        for query, key in (source.args, source.args[::-1]):
            if query.numel != source.numel or key.numel != source.numel:
                return
            queries = self.edges.with_bias_in(self.edges.terms(query), RECEIVER)
            if set(queries) == {RECEIVER}:
                rows = self._by_head(queries, heads_last)[RECEIVER]
                scaled = self._graph.call("multiply", rows, self._channel_weights(source, steps, heads_last))
                keys = self._by_head(self._sender_terms(self.edges.terms(key)), heads_last)
                yield _Score(DOT_PRODUCT, {RECEIVER: scaled, **keys})

    def _last_nonlinear(self, scores: Node) -> tuple[Node, list[LinearStep]]:
        """The tensor of which the scores are a linear function, and the steps of that function."""
        steps: list[LinearStep] = []
        while True:
            scores = _product_then_sum(self._graph, scores.current)
            step = as_linear(self._graph, scores)
            if step is None:
                return scores, steps[::-1]
            steps.append(step)
            scores = step.source

    def _channel_weights(self, source: Node, steps: list[LinearStep], heads_last: bool) -> Node:
        """[heads, channels]: what `steps` multiply each channel of a head by, if they keep the heads apart.

        A bias among them changes no softmax. It is added and subtracted, so that its parameter still gets a gradient.
        """
        call, row_shape = self._graph.call, source.row_shape or []
        channels = math.prod(row_shape) // self._heads
        if all(step.is_reshape for step in steps):
            return self._filled([self._heads, channels], 1.0)
        rows = reshaped(self._graph, call("channel_basis", self._heads, channels, heads_last, self._like), row_shape)
        for step in steps:
            rows = step.apply(rows)
            if step.offset is not None:
                rows = call("add", rows, call("subtract", step.offset, step.offset))
        return call("permute", reshaped(self._graph, rows, [self._heads]), [1, 0])

    def _operands(self, score: _Score, values: Terms) -> Operands:
        call, softmax = self._graph.call, self._pooling.softmax
        terms = self.edges.with_bias_in(score.terms, SENDER, RECEIVER, EDGE)
        key_shape = next(iter(terms.values())).row_shape or []
        value_shape = next(iter(values.values())).row_shape or []
        num_senders = call("size", self.edges.sender_table, 0)
        for rows in (terms.get(SENDER), values.get(SENDER)):
            if rows is not None:
                num_senders = call("size", rows, 0)
        key, value = terms.get(SENDER), values.get(SENDER)
        if key is not None and value is not None and may_differ_in_length(key, value):
            # Two tables may differ in length, and the op's may not. A sender has to be a row of both.
            num_senders = call("size_arithmetic", "min", call("size", key, 0), num_senders)
            key, value = call("with_row_count", key, num_senders), call("with_row_count", value, num_senders)
        query = terms.get(RECEIVER) or self._filled([self._pooling.count, *key_shape], 0.0)
        if not query.calls("filled"):
            query = call("with_row_count", query, self._pooling.count)
        operands = Operands(
            score.kind,
            self.edges.senders,
            self.edges.receivers,
            query,
            key or self._filled([num_senders, *key_shape], 0.0),
            value or self._filled([num_senders, *value_shape], 0.0),
            score.weights,
            terms.get(EDGE),
            values.get(EDGE),
            score.negative_slope,
            softmax.epsilon,
            softmax.sorted_for,
            softmax.drops_negative,
            score.range,
        )
        return _in_given_order(self._graph, operands)

    def _sender_terms(self, terms: Terms) -> Terms:
        """`terms` as the op takes a key or a value: a sender's and an edge's."""
        if RECEIVER in terms:
            on_edges = {kind: terms.pop(kind) for kind in (RECEIVER, EDGE, SHARED) if kind in terms}
            terms[EDGE] = self.edges.total(on_edges)
        return self.edges.with_bias_in(terms, SENDER, EDGE)

    def _by_head(self, terms: Terms, heads_last: bool) -> Terms:
        return {kind: by_head(self._graph, term, self._heads, heads_last) for kind, term in terms.items()}

    def _divides(self, source: Node) -> bool:
        return source.row_shape is not None and math.prod(source.row_shape) % self._heads == 0

    def _filled(self, sizes: list[Node | int], value: float) -> Node:
        return self._graph.call("filled", sizes, value, self._like)

    @property
    def _like(self) -> Node:
        """A tensor of the result's type and device that does not keep any work on edges alive."""
        dtype = self._pooling.result.samples[0].dtype
        for node in self._graph.nodes:
            if node.kind in ("tensor", "input") and node.is_tensor and node.samples[0].dtype == dtype:
                return node
        return self._pooling.values


def by_head(graph: StepGraph, rows: Node, heads: int, heads_last: bool) -> Node:
    """[rows, heads, channels]."""
    channels = math.prod(rows.row_shape or ()) // heads
    if heads_last:
        return graph.call("permute", reshaped(graph, rows, [channels, heads]), [0, 2, 1])
    return reshaped(graph, rows, [heads, channels])


def _find_senders(graph: StepGraph, pooling: Pooling) -> tuple[Node, Node]:
    """The indices by which the values, or else the scores, are read from the nodes; and the table that they read."""
    sample_counts = pooling.count.samples if isinstance(pooling.count, Node) else [pooling.count] * graph.num_samples
    found = []
    for node in edge_tensors([pooling.values]) + edge_tensors([pooling.softmax.scores]):
        gather = as_gather(graph, node)
        if gather is None:
            continue
        columns = [gather.indices]
        if gather.indices.row_shape == [2]:
            columns = [graph.call("take_at", gather.indices, 1, column) for column in range(2)]
        for indices in columns:
            if indices.numel != pooling.receivers.numel or same_indices(indices, pooling.receivers):
                continue
            is_from_receivers = list(gather.params.rows) == sample_counts
            # A table of embeddings is no set of nodes, and a mask that takes each row once is no list of edges.
            repeats = any(len(sample.unique()) < sample.numel() for sample in indices.samples)
            if is_from_receivers or (repeats and gather.params.kind != "tensor"):
                found.append((reshaped(graph, indices, []), gather.params))
    if found:
        return found[0]
    return graph.call("positions", pooling.receivers), pooling.receivers


def _product_then_sum(graph: StepGraph, node: Node) -> Node:
    """The dot products of two tensors on the same edges, as a product and a linear step."""
    if node.calls("matrix_product") and node.rank > 2 and node.samples[0].shape[-2:] == (1, 1):
        first, second = node.args[:2]
        if first.numel != second.numel or first.row_shape is None:
            return node
        shape = [*first.row_shape[:-2], 1, math.prod(first.row_shape[-2:])]
        product = graph.call("multiply", reshaped(graph, first, shape), reshaped(graph, second, shape))
        return graph.call("reduce", product, "sum", [-1], True)
    if not node.calls("tf_einsum") or len(node.args[1]) != 2 or not node.is_float:
        return node
    (first, second), output = einsum_labels(node)
    if first != second or first[:1] != output[:1] or len(set(first)) < len(first):
        return node
    inputs, _, result = node.args[0].partition("->")
    return graph.call("tf_einsum", f"{inputs.split(',')[0]}->{result}", [graph.call("multiply", *node.args[1])])


def _in_given_order(graph: StepGraph, operands: Operands) -> Operands:
    """The op takes edges in any order, so a SparseReorder ahead of it can go, unless something else lies on them."""
    if operands.edge_key or operands.edge_value or operands.sorted_for:
        return operands
    ends = operands.senders.current, operands.receivers.current
    if (
        not all(end.calls("take_at") and end.args[1] in (1, -1) for end in ends)
        or ends[0].args[0] is not ends[1].args[0]
    ):
        return operands
    gather = as_gather(graph, ends[0].args[0])
    if gather is None or not gather.indices.calls("sparse_order") or gather.indices.args[0] is not gather.params:
        return operands
    senders, receivers = map(partial(graph.call, "take_at", gather.params, 1), (end.args[2] for end in ends))
    return replace(operands, senders=senders, receivers=receivers)
