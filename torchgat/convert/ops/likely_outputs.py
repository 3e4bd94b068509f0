"""The tensors of a TF1 training graph that are likely its model's results. Such a graph marks none."""

import re
from collections import defaultdict
from typing import NamedTuple

from torchgat.convert.ops.rules.variables import VARIABLE_OPS
from torchgat.tfio.graph import MetaGraph, Node, Port, in_dependency_order

UNREAD = "nothing reads it"

_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_[0-9]+)?/")  # What every optimizer calls its backward pass.
_MOVES = ("Identity", "ReadVariableOp", "Reshape", "Squeeze", "ExpandDims", "Transpose", "Cast", "Gather", "GatherV2")
_OBSERVERS = ("Shape", "ShapeN", "Rank", "Size", "ZerosLike", "OnesLike", "Assert", "NoOp")
_PROBABILITIES = ("Softmax", "LogSoftmax", "Sigmoid")
_DECISIONS = ("ArgMax", "InTopK", "InTopKV2", "Greater", "GreaterEqual", "Less", "LessEqual")
_DISTANCES = ("Square", "Abs", "Pow", "L2Loss")
_PICKS = ("GatherNd", "StridedSlice")
# A cross-entropy that is written out clips or shifts the probabilities ahead of their logarithm.
_GUARDS = ("Add", "AddV2", "Sub", "Maximum", "Minimum", "ClipByValue")
# The sigmoid cross-entropy has no op of its own. These read its logits, with or without class weights.
_SIGMOID_CROSS_ENTROPY = ("GreaterEqual", "Select", "SelectV2", "Abs", "Neg")
_MAX_LISTED = 12


class LikelyOutput(NamedTuple):
    tensor: str
    reason: str


class End(NamedTuple):
    """A tensor after which no weight is applied, and that a loss, a decision or nothing reads."""

    port: Port
    reason: str
    is_scored_as_is: bool = False  # A loss takes it for the result itself, and not for probabilities made of that.


def likely_outputs(meta: MetaGraph) -> list[LikelyOutput]:
    """In the graph's order. A loss often reads a reshaped tensor, or its training rows; the whole is listed."""
    flow = _Flow(meta)
    found: dict[str, str] = {}
    for port, reason, _ in flow.ends():
        if reason != UNREAD:
            port = flow.before(port, _MOVES)
        found.setdefault(f"{port.node}:{port.output}", reason)
    return [LikelyOutput(*item) for item in found.items()][:_MAX_LISTED]


def furthest_ends(meta: MetaGraph) -> list[End]:
    """The ends that are computed from the most weights, which leaves out the branches from hidden layers."""
    flow = _Flow(meta)
    counts = {end: flow.weights_before[end.port.node].bit_count() for end in flow.ends()}
    most = max(counts.values(), default=0)
    return [end for end, count in counts.items() if count == most]


class _Flow:
    """Which tensors come from the placeholders, and which from the weights."""

    def __init__(self, meta: MetaGraph) -> None:
        skipped = re.compile("Assign|Apply|Save|Summary|IsInitialized")
        self._nodes = [
            node
            for node in in_dependency_order(meta.graph.nodes)
            if not (_GRADIENT_SCOPE.search(node.name) or node.op in _OBSERVERS or skipped.search(node.op))
        ]
        self._by_name = {node.name: node for node in self._nodes}
        self._users: dict[str, list[Node]] = defaultdict(list)
        self._fed: set[str] = set()
        variables = meta.trainable_variables or [node.name for node in self._nodes if node.op in VARIABLE_OPS]
        # For each tensor, a bit for each weight that it is computed from.
        self.weights_before = defaultdict(int, {name: 1 << position for position, name in enumerate(variables)})
        weights = set(variables)  # Unlike a penalty on them, these are the variables themselves.
        for node in self._nodes:
            sources = {port.node for port in node.inputs}
            for name in sources:
                self._users[name].append(node)
                self.weights_before[node.name] |= self.weights_before[name]
            if node.op.startswith("Placeholder") or sources & self._fed:
                self._fed.add(node.name)
            if node.op in _MOVES and sources & weights and node.name not in self._fed:
                weights.add(node.name)
        inner: set[str] = set()
        for node in reversed(self._nodes):
            if node.name in inner or any(port.node in weights for port in node.inputs):
                inner.update(port.node for port in node.inputs)
        # The model's tensors from its last weight on.
        self._last = {name for name in self._fed if self.weights_before[name]} - inner

    def ends(self) -> list[End]:
        ends = []
        losses: set[str] = set()  # With all that follows from them.
        decisions: set[str] = set()  # With what follows from them alone: `where(x > 0, x, 0)` is the model's.
        for node in self._nodes:
            results = [port for port in node.inputs if port.node in self._last]
            undecided = [port for port in results if port.node not in decisions]
            loss = self._loss(node, undecided[0]) if undecided else None
            if any(port.node in losses for port in node.inputs):
                losses.add(node.name)
            elif node.name not in self._last:
                continue
            elif results and not undecided:
                decisions.add(node.name)
            elif loss is not None:
                losses.add(node.name)
                ends.append(loss)
            elif undecided and self._decides(node, undecided[0]):
                decisions.add(node.name)
                ends.append(End(undecided[0], f"{node.op} reads it"))
            elif not self._users[node.name]:
                ends.append(End(Port(node.name), UNREAD))
        return ends

    def before(self, port: Port, ops: tuple[str, ...]) -> Port:
        """The result of the model that `port` is computed from by nothing but `ops`."""
        while self._by_name[port.node].op in ops:
            results = [source for source in self._by_name[port.node].inputs if source.node in self._last]
            if len(results) != 1:
                break
            port = results[0]
        return port

    def _loss(self, node: Node, result: Port) -> End | None:
        """The tensor that `node` scores, if it is the start of a loss."""
        if "CrossEntropy" in node.op or self._in_sigmoid_cross_entropy(node, result):
            return End(result, "a cross-entropy reads it as logits", is_scored_as_is=True)
        readers = {user.op for user in self._users[node.name]}
        is_distance = node.op == "Sub" and bool(readers) and readers <= set(_DISTANCES)
        if (is_distance or node.op == "SquaredDifference") and self._reads_labels(node):
            return End(result, "it is compared with a placeholder", is_scored_as_is=True)
        squash = self._squash(result) if node.op in ("Log", "Mul") else None
        if squash and (node.op == "Log" or squash == "LogSoftmax"):
            return End(self.before(result, _GUARDS), f"{node.op} reads it")
        return None

    def _decides(self, node: Node, result: Port) -> bool:
        return node.op in _DECISIONS or (node.op == "Round" and self._squash(result) is not None)

    def _squash(self, result: Port) -> str | None:
        """The op that made `result` probabilities, if one did."""
        op = self._by_name[self.before(result, (*_MOVES, *_PICKS, *_GUARDS)).node].op
        return op if op in _PROBABILITIES else None

    def _in_sigmoid_cross_entropy(self, node: Node, logits: Port) -> bool:
        if node.op not in (*_SIGMOID_CROSS_ENTROPY, "Mul"):
            return False
        readers = self._users[logits.node]
        products = [reader for reader in readers if reader.op == "Mul" and self._reads_labels(reader)]
        ops = {reader.op for reader in readers}
        is_complete = bool(products) and "Neg" in ops and bool(ops & {"GreaterEqual", "Abs"})
        return is_complete and (node.op != "Mul" or self._reads_labels(node))

    def _reads_labels(self, node: Node) -> bool:
        return any(port.node in self._fed and not self.weights_before[port.node] for port in node.inputs)
