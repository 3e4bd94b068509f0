"""Finds the last layer behind the tensors at which a TF1 graph's model ends, so that no prefix of it is returned."""

from dataclasses import dataclass

from torchgat.convert.gat2018.parts import Head, Layer, require
from torchgat.convert.gat2018.reading import Reading
from torchgat.convert.gat2018.trial import unmoved
from torchgat.convert.ops.likely_outputs import UNREAD, End
from torchgat.models.rewrite.spellings import RESHAPES
from torchgat.models.rewrite.steps import Node


@dataclass(frozen=True)
class Output:
    """The last layer, its step, and the ops by which the graph goes on to make probabilities of it."""

    layer: Layer
    step: Node
    squashes: list[str]


def find_output(reading: Reading, ends: dict[End, Node]) -> Output:
    found: dict[Node, End] = {}
    squashes = set()
    for end, node in ends.items():
        node = _before_selections(node)
        if not end.is_scored_as_is and _is_squash(reading, node):
            squashes.add("Sigmoid" if node.calls("sigmoid") else "LogSoftmax" if node.args[1] else "Softmax")
            node = _before_selections(node.args[0])
        reading.layer_at(node)
        if node not in found or end.reason != UNREAD:
            found[node] = end
    if len(found) > 1:
        found = {node: end for node, end in found.items() if not _is_dead_residual(reading, node, end)}
    require(len(found) == 1, f"it has several outputs: {', '.join(end.port.node for end in found.values())}")
    (step,) = found
    return Output(reading.layer_at(step), step, sorted(squashes))


def _before_selections(node: Node) -> Node:
    """A loss often reads a reshaped tensor, or the rows of the training nodes."""
    while node.calls(*RESHAPES, "gather_nd") or unmoved(node) is not node or _picks_nodes(node):
        node = node.args[0]
    return node


def _picks_nodes(node: Node) -> bool:
    match node.target, node.args:
        case ("gather", [rows, _, int() | None as axis, *_]) | ("slice_axis" | "take_at", [rows, int(axis), *_]):
            return not axis or axis < -1 or 0 < axis < rows.rank - 1
    return False


def _is_squash(reading: Reading, node: Node) -> bool:
    """Whether `node` makes probabilities. A sigmoid of a bare head is that head's activation."""
    if not node.calls("sigmoid"):
        return node.calls("softmax")
    reading.layer_at(_before_selections(node.args[0]))
    head = reading.part(node.args[0])
    return not isinstance(head, Head) or head.activation is not None


def _is_dead_residual(reading: Reading, node: Node, end: End) -> bool:
    """Until November 2018, the original code computed the identity residual and then did not use it."""
    head = reading.part(node)
    return end.reason == UNREAD and isinstance(head, Head) and head.identity_residual and not head.activation
