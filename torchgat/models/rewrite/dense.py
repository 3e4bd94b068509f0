"""Attention over a dense matrix, `softmax(scores + mask) @ values`, as a pooling over the entries where the mask is 0.

That holds only where the mask's other entries are hugely negative and no row is without a 0. A model that keeps its
call may be given any mask, so `rewrite` leaves such attention alone. A conversion to `(x, edge_index)` need not.
"""

from torchgat.models.rewrite.rowwise import ELEMENTWISE, reshaped
from torchgat.models.rewrite.softmax import Pooling, Softmax
from torchgat.models.rewrite.spellings import unshaped
from torchgat.models.rewrite.steps import Node, StepGraph, map_nodes

_MAX_DEPTH = 8


def as_masked_softmax(node: Node) -> tuple[Node, Node] | None:
    """The scores and the mask of `softmax(scores + mask)`, if the mask is an input of the model."""
    if not node.calls("softmax") or node.args[1]:
        return None
    total = unshaped(node.args[0])
    if not total.calls("add") or total.rank < 2:
        return None
    for scores, mask in (total.args, total.args[::-1]):
        if unshaped(mask).kind == "input" and scores.numel == total.numel:
            return scores, mask
    return None


def find_dense_pooling(graph: StepGraph, node: Node) -> Pooling | None:
    """Entry [i, j] is the edge from j to i. The nodes of a batch are numbered through."""
    if not node.calls("matrix_product") or not node.is_float or any(node.args[2:]):
        return None
    masked = as_masked_softmax(unshaped(node.args[0]))
    if masked is None:
        return None
    scores, mask = masked
    call = graph.call
    is_edge = call("reshape_rows", call("eq", call("zeros_like", scores), mask), [-1])
    entries = call("take_at", call("nonzero", is_edge), 1, 0)
    width = call("sizes_as_tensor", [call("size", scores, -1)], entries)
    receivers = call("floor_divide", entries, width)
    first_nodes = call("subtract", receivers, call("remainder", receivers, width))
    senders = call("add", first_nodes, call("remainder", entries, width))

    channels = node.samples[0].size(-1)
    values = call("gather", call("reshape_rows", node.args[1], [-1, channels]), senders, 0, 0)
    edge_scores = _on_edges(graph, scores, receivers, senders)
    if edge_scores is None or edge_scores.rank != 1 or not values.samples:
        return None
    result = call("reshape_rows", node, [-1, channels])
    softmax = Softmax(reshaped(graph, edge_scores, [1]))
    return Pooling(result, softmax, values, False, receivers, call("size", result, 0), values)


def _on_edges(graph: StepGraph, node: Node, receivers: Node, senders: Node, depth: int = 0) -> Node | None:
    """The edges' entries of a matrix that is computed entry by entry from columns, rows and scalars."""
    if node.rank == 0:
        return node
    rows, columns = [1, *node.samples[0].shape][-2:]
    if 1 in (rows, columns):
        return graph.call("gather", graph.call("reshape_rows", node, [-1]), senders if rows == 1 else receivers, 0, 0)
    node = unshaped(node)
    if not node.calls(*ELEMENTWISE) or depth == _MAX_DEPTH:
        return None
    moved = {source: _on_edges(graph, source, receivers, senders, depth + 1) for source in node.inputs}
    return None if None in moved.values() else graph.call(node.target, *map_nodes(node.args, moved.get))
