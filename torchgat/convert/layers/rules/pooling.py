"""Rules for moving features between the pieces of a graph, and out of it."""

from torchgat.convert.graph_spec import CONTEXT
from torchgat.convert.layers.graph_tensor import HIDDEN_STATE, GraphTensor, Piece
from torchgat.convert.layers.scope import Scope
from torchgat.convert.program import Value


def readout(
    scope: Scope,
    graph: GraphTensor,
    edge_set_name: str | None = None,
    node_set_name: str | None = None,
    from_context: bool = False,
    feature_name: str | None = None,
) -> Value:
    nodes, edges = scope.setting("node_set_name", node_set_name), scope.setting("edge_set_name", edge_set_name)
    piece = f"nodes/{nodes}" if nodes is not None else f"edges/{edges}" if edges is not None else CONTEXT
    return graph[piece][scope.setting("feature_name", feature_name, HIDDEN_STATE)]


def broadcast_value(graph: GraphTensor, value: Value, tag: int | str, piece: Piece) -> Value:
    """For each row of `piece`, the row of `value` at its endpoint `tag` or at its graph."""
    return take_rows(graph, value, graph.graph_ids(piece) if isinstance(tag, str) else graph.endpoint(piece, tag))


def take_rows(graph: GraphTensor, value: Value, rows: Value) -> Value:
    return graph.program.call("gather", value, rows, shape=(rows.shape[0], *value.shape[1:]), dtype=value.dtype)
