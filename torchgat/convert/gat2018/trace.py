"""Run an op graph on symbols, to learn what each of its tensors stands for."""

import math
import re
from collections import defaultdict

import numpy as np

from torchgat.convert.gat2018.rules import RULES
from torchgat.convert.gat2018.shapes import MAX_CONSTANT_SIZE, RESHAPING_OPS, fold_numbers, reshape
from torchgat.convert.gat2018.terms import (
    SOME_NODES,
    Input,
    NotUnderstood,
    Number,
    Tensor,
    Unknown,
    Value,
    Variable,
    require,
)
from torchgat.errors import UnsupportedError
from torchgat.tfio.graph import Graph, Node, Port, in_dependency_order

PASSING_OPS = ("Identity", "ReadVariableOp", "StopGradient", "CheckNumerics", "EnsureShape", "Snapshot")
_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")
_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_[0-9]+)?/")  # What every optimizer calls its backward pass.


class Trace:
    """The value and the users of each tensor outside the backward pass."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.nodes = [node for node in in_dependency_order(graph.nodes) if not _GRADIENT_SCOPE.search(node.name)]
        self.values: dict[Port, Value] = {}
        self.users: dict[str, list[Node]] = defaultdict(list)
        self._fed_scalars = 0
        for node in self.nodes:
            for name in {port.node for port in node.inputs}:
                self.users[name].append(node)
            result = self._evaluate(node, [self.value(port) for port in node.inputs])
            for output, value in enumerate(result if isinstance(result, tuple) else [result]):
                self.values[Port(node.name, output)] = value

    def node(self, name: str) -> Node:
        return self._graph.nodes[name]

    def value(self, port: Port) -> Value:
        return self.values.get(port) or Unknown(self.node(port.node))

    def _evaluate(self, node: Node, inputs: list[Value]) -> Value | tuple[Value, ...]:
        # A condition may be anything, since the branches must agree.
        for value in inputs[:1] if node.op == "Switch" else inputs:
            if isinstance(value, Unknown):
                return value
        try:
            return self._apply(node, inputs)
        except NotUnderstood as reason:
            return Unknown(node, str(reason))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, UnsupportedError):
            # The number, shapes or attributes of the inputs are not those that the rule is for.
            return Unknown(node)

    def _apply(self, node: Node, inputs: list[Value]) -> Value | tuple[Value, ...]:
        if node.op == "Const":
            value = node.attrs["value"]
            require(value.size <= MAX_CONSTANT_SIZE, "is a constant where a placeholder or variable is expected")
            return Number(value)
        if node.op in ("Placeholder", "PlaceholderWithDefault"):
            return self._placeholder(node)
        if node.op in _VARIABLE_OPS:
            require(node.attrs["dtype"] == "float32", f"has type {node.attrs['dtype']}, not float32")
            return Tensor(Variable(node.name, node.attrs["shape"]), tuple(map(int, node.attrs["shape"])))
        if node.op in PASSING_OPS:
            return inputs[0]
        numbers = [value for value in inputs if isinstance(value, Number)]
        if len(numbers) == len(inputs) and node.op not in ("RandomUniform", "Switch"):
            return fold_numbers(node, numbers)
        if isinstance(first := inputs[0], Tensor) and len(numbers) == len(inputs) - 1:
            facts = {"Shape": first.shape, "Rank": len(first.shape), "Size": math.prod(first.shape)}
            if node.op in facts:
                return Number(np.array(facts[node.op]))
            if node.op in RESHAPING_OPS:
                require(not any(number.fed for number in numbers))
                return reshape(node, first, [number.value for number in numbers])
        require(node.op in RULES)
        return RULES[node.op](node, *inputs)

    def _placeholder(self, node: Node) -> Value:
        shape: tuple[int | None, ...] = node.attrs.get("shape") or ()
        if node.attrs["dtype"] == "float32" and not shape:
            # A distinct trial rate for each, so that only a dropout's scale and mask cancel out.
            self._fed_scalars += 1
            return Number(np.array(0.1 + (self._fed_scalars * math.sqrt(2)) % 0.3), fed=True)
        # An open batch is one graph, which is what the converted model takes.
        sizes = [size or SOME_NODES for size in shape]
        if len(sizes) == 3:
            sizes[0] = shape[0] or 1
        return Tensor(Input(node.name, shape), tuple(sizes))
