"""Reads heads and layers around the attention that `models.rewrite` finds in the steps."""

import math
from collections.abc import Mapping
from dataclasses import replace

from torchgat.convert.gat2018.parts import Activation, Head, Layer, Linear, NotUnderstood, require
from torchgat.convert.gat2018.trial import Trial, is_projection, unmoved
from torchgat.models.rewrite.attention import as_attention
from torchgat.models.rewrite.dense import as_masked_softmax
from torchgat.models.rewrite.operands import ADDITIVE
from torchgat.models.rewrite.rowwise import ACTIVATIONS
from torchgat.models.rewrite.spellings import as_leaky_relu, scalings
from torchgat.models.rewrite.steps import RANDOM_STEPS, Node, ancestors

Part = Head | Layer

_UNKNOWN_INPUT = "and not as the features, a mask to add to the scores, a sparse matrix or a dropout rate"


class Reading:
    """The steps that hold a head or a layer. `variables` has the name in TensorFlow of each stored tensor."""

    def __init__(self, trial: Trial, variables: Mapping[str, str]) -> None:
        self._trial, self._graph, self._variables = trial, trial.graph, variables
        self._parts: dict[Node, Part | None] = {}
        self._beyond: set[Node] = set()  # The steps that hold no part, and are computed from one.

    def layer_at(self, result: Node) -> Layer:
        steps = [node for node in ancestors([result]) if node.kind == "function" and node not in self._parts]
        for node in steps:
            require(not node.calls(*RANDOM_STEPS), "draws random numbers, and is no dropout that rescales", node)
        for node in steps:
            self._check(node)
            self._parts[node] = self._read(node)
            if not self.part(node) and any(self.part(each) or each in self._beyond for each in node.inputs):
                self._beyond.add(node)
        return self._layer(result)

    def part(self, node: Node) -> Part | None:
        return self._parts.get(unmoved(node))

    def _check(self, node: Node) -> None:
        """Refuse a step that no GAT has, wherever it stands. Those that it reads have passed."""
        for source in node.inputs:
            require(source.samples, f"reads the placeholder {source.target!r}, {_UNKNOWN_INPUT}", node)
        if node.calls("conv2d"):
            require(node.args[2] == [1, 1], "has strides", node)
            require(node.args[1].samples[0].shape[:2] == (1, 1), "has a kernel wider than one node", node)
        if node.calls("matrix_product", "sparse_matmul"):
            require(not any(arg is True for arg in node.args), "transposes an operand", node)
        if node.calls("leaky_relu"):
            require(node.args[1] <= 1, "has a slope above 1, on which TensorFlow's versions disagree", node)
        require(node.samples, "does not run on a graph of another size", node)
        if node.calls("permute"):
            require(unmoved(node) is not node, "swaps axes", node)

    def _read(self, node: Node) -> Part | None:
        if node.calls("matrix_product", "sparse_matmul") and not is_projection(node):
            return self._head(node)
        if node.calls(*ACTIVATIONS):
            slope = as_leaky_relu(self._graph, node) if node.calls("leaky_relu") else None
            return self._activated(node, node.args[0], Activation(node.target, slope and slope[1]))
        if node.calls("tf_maximum"):
            leaky = as_leaky_relu(self._graph, node)
            return leaky and self._activated(node, leaky[0], Activation("leaky_relu", leaky[1]))
        if node.calls("add", "bias_add"):
            a, b = node.args[:2]
            return self._with_term(a, b) or self._with_term(b, a) or self._merged(node, [a, b], "sum")
        if node.calls("join") and node.is_float:
            layer = self._merged(node, node.args[0], "concat")
            require(not layer or node.args[1] in (-1, node.rank - 1), "joins heads on another axis than channels", node)
            return layer
        if node.calls("stack") and node.args[1] == 0:
            return self._merged(node, node.args[0], "stack")
        return self._mean(node)

    def _head(self, node: Node) -> Head:
        operands = as_attention(self._graph, node)
        if operands is None:
            weights = unmoved(node.args[0])
            if weights.calls("softmax"):
                require(as_masked_softmax(weights), "has no mask of edges, fed and added to its scores", weights)
            raise NotUnderstood("is no weighted sum by a softmax over each node's edges", node)
        tables = operands.query, operands.key, operands.value
        receiver, sender, projection = (self._linear(_before_row_count(table)) for table in tables)
        is_plain = operands.score == ADDITIVE and operands.score_weights and operands.score_weights.calls("filled")
        is_one_head = operands.query.row_shape == [1, 1]
        if not is_plain or not is_one_head or operands.edge_key or receiver is None or sender is None:
            raise NotUnderstood("pools by another score than a leaky ReLU of a projection of each end", node)
        if operands.edge_value or projection is None or {receiver.source, sender.source} != {projection.product}:
            raise NotUnderstood("pools other values than a projection without bias that the scores come from", node)
        require(projection.bias is None, "pools a projection that has a bias", node)

        earlier = None if projection.source is self._trial.features else self._layer(projection.source)
        edge_dropout, value_dropout = self._trial.dropouts[node]
        input_dropout, _ = self._trial.dropouts[projection.product]
        dropouts = {"input_dropout": input_dropout, "value_dropout": value_dropout, "edge_dropout": edge_dropout}
        return Head(earlier, projection, receiver, sender, operands.negative_slope, dropouts)

    def _linear(self, node: Node) -> Linear | None:
        node, bias = unmoved(node), None
        if node.calls("add", "bias_add"):
            for product, other in (node.args[:2], node.args[1::-1]):
                if self._is_bias(other, product):
                    node, bias = unmoved(product), unmoved(other)
        if not is_projection(node) or not self._is_variable(node.args[1]):
            return None
        linear = Linear(node, unmoved(node.args[0]), unmoved(node.args[1]), bias)
        rows = self._trial.features.samples[0].shape[:-1].numel()
        is_by_node = node.numel[0] == rows * linear.channels
        is_one_matrix = linear.kernel.numel[0] == linear.in_channels * linear.channels
        return linear if is_by_node and is_one_matrix else None

    def _is_variable(self, node: Node) -> bool:
        return unmoved(node).kind == "tensor" and unmoved(node).target in self._variables

    def _is_bias(self, bias: Node, rows: Node) -> bool:
        return self._is_variable(bias) and rows.rank > 0 and bias.numel[0] == rows.samples[0].size(-1)

    def _with_term(self, node: Node, term: Node) -> Part | None:
        """`node + term`, where that adds a bias or a residual to a head."""
        head = self.part(node)
        if self._graph.number(term) == 0 and not self._is_variable(term):  # Python's sum() starts at 0.
            return head
        if not isinstance(head, Head) or head.activation:
            return None
        if head.bias is None and self._is_bias(term, head.projection.product):
            return replace(head, bias=unmoved(term))
        if head.residual or head.identity_residual or term.numel != node.numel:
            return None
        if unmoved(term) is head.projection.source:
            return replace(head, identity_residual=True)
        linear = self._linear(term)
        return replace(head, residual=linear) if linear and linear.source is head.projection.source else None

    def _activated(self, node: Node, argument: Node, activation: Activation) -> Part | None:
        match self.part(argument):
            case Head(activation=None) as head:
                return replace(head, activation=activation)
            case Layer(heads, merge) if not any(head.activation for head in heads):
                require(merge == "concat" or len(heads) == 1, "activates heads after adding them up", node)
                return Layer(tuple(replace(head, activation=activation) for head in heads), merge)
        return None

    def _merged(self, node: Node, arguments: list[Node], merge: str) -> Layer | None:
        heads: list[Head] = []
        for argument in arguments:
            match self.part(argument):
                case Head() as head:
                    heads.append(head)
                case Layer(summed, "sum") if merge == "sum":
                    heads += summed
                case _:
                    return None
        require(len({head.projection.source for head in heads}) == 1, "merges heads of different inputs", node)
        require(len({head.projection.channels for head in heads}) == 1, "merges heads of different widths", node)
        return Layer(tuple(heads), merge)

    def _mean(self, node: Node) -> Layer | None:
        if node.calls("reduce") and node.args[1:3] == ["mean", [0]]:
            match self.part(node.args[0]):
                case Layer(heads, "stack"):
                    return Layer(heads, "mean")
        for inner, factor in scalings(node, self._graph.number):
            match self.part(inner):
                case Layer(heads, "sum") if math.isclose(factor * len(heads), 1, rel_tol=2e-6):
                    return Layer(heads, "mean")
                case Head() as head if factor == 1:
                    return Layer((head,), "mean")
                case Layer() as layer if factor == 1:
                    return layer
        return None

    def _layer(self, node: Node) -> Layer:
        """The finished layer that `node` holds. A lone head needs no merge."""
        node = unmoved(node)
        match self.part(node):
            case Head() as head:
                return Layer((head,), "concat")
            case Layer(_, "concat" | "mean") as layer:
                return layer
            case Layer(_, "sum"):
                raise NotUnderstood("adds heads up, and does not divide by their number", node)
        raise self._first_obstacle(node)

    def _first_obstacle(self, node: Node) -> NotUnderstood:
        """Why `node` is no layer: the step at which it left the last one."""
        while True:
            linear = self._linear(node)
            if linear is not None:
                names = ", ".join(self._variables[each.target] for each in (linear.kernel, linear.bias) if each)
                return NotUnderstood(
                    f"is a projection outside the heads, with these variables left over: {names}", node
                )
            earlier = [source for source in node.inputs if source.is_float and source in self._beyond]
            if not earlier:
                return NotUnderstood("is not part of one", node)
            node = unmoved(earlier[0])


def _before_row_count(operand: Node) -> Node:
    return operand.args[0] if operand.calls("with_row_count") else operand
