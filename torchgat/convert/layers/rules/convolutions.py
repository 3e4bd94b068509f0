"""Rules for TF-GNN's convolutions."""

from typing import Any, NamedTuple

from torchgat.convert.graph_spec import CONTEXT
from torchgat.convert.layers import options
from torchgat.convert.layers.graph_tensor import SOURCE, GraphTensor, Piece
from torchgat.convert.layers.rules.keras_layers import dropout_rate
from torchgat.convert.layers.scope import Rule, Scope
from torchgat.convert.program import Value
from torchgat.models.modules import module_spec

GATV2_CONV = (
    Rule("_attention_activation/alpha", "attention_activation.alpha"),
    Rule("_activation/alpha", "activation.alpha"),
    Rule("_w_query/kernel", "query.weight", transposed=True),
    Rule("_w_query/bias", "query.bias"),
    Rule("_w_sender_node/kernel", "sender.weight", transposed=True),
    Rule("_w_sender_node/bias", "sender.bias"),
    Rule("_w_sender_edge/kernel", "edge.weight", transposed=True),
    Rule("_w_sender_edge/bias", "edge.bias"),
    # Heads come last in TensorFlow. With as many heads as channels, only the outputs show a missed swap.
    Rule("_attention_logits_fn/kernel", "attention", transposed=True),
)


class Wiring(NamedTuple):
    """A convolution's inputs. Row 0 of `edge_index` holds the senders, whichever way the edges point."""

    edge_index: Value
    sender: Value | None
    edge: Value | None
    receiver: Value | None
    receiver_piece: Piece


def wire(
    scope: Scope,
    graph: GraphTensor,
    edge_set_name: str | None = None,
    node_set_name: str | None = None,
    receiver_tag: int | str | None = None,
) -> Wiring:
    tag, program = scope.setting("receiver_tag", receiver_tag), scope.program
    edges = None if edge_set_name is None else graph[f"edges/{edge_set_name}"]
    if tag == CONTEXT:
        senders, receivers = None if edges else graph[f"nodes/{node_set_name}"], graph[CONTEXT]
    else:
        assert edges is not None
        senders, receivers = graph[edges.ends[1 - tag]], graph[edges.ends[tag]]

    def feature(piece: Piece | None, option: str) -> Value | None:
        name = scope.config[option]
        return None if piece is None or name is None else piece[name]

    sender, edge = feature(senders, "sender_node_feature"), feature(edges, "sender_edge_feature")
    if tag == CONTEXT:
        ids = graph.graph_ids(edges or graph[f"nodes/{node_set_name}"], sender or edge)
        rows = [program.call("positions", ids), ids]
        edge_index = program.call("stack", rows, shape=(2, ids.shape[0]))
    else:
        assert edges is not None and edges.edge_index is not None
        edge_index = edges.edge_index
        if tag == SOURCE:
            edge_index = program.call("reverse_edges", edge_index, shape=edge_index.shape)
    return Wiring(edge_index, sender, edge, feature(receivers, "receiver_feature"), receivers)


def gatv2_conv(scope: Scope, graph: GraphTensor, **call: Any) -> Value:
    wiring, config = wire(scope, graph, **call), scope.config
    assert wiring.receiver is not None
    heads, channels = config["num_heads"], config["per_head_channels"]
    merge = config.get("heads_merge_type", "concat")
    shape = wiring.receiver.with_width(channels * (heads if merge == "concat" else 1))
    spec = module_spec(
        "GATv2Conv",
        **attention_options(scope, wiring),
        attention_activation=options.activation(scope, "attention_activation", (*shape[:-1], heads, channels)),
        heads_merge_type=merge,
        activation=options.activation(scope, "activation", shape),
    )
    return attend(scope, wiring, spec, GATV2_CONV, shape)


def attention_options(scope: Scope, wiring: Wiring) -> dict[str, Any]:
    """The options that GATv2 and dot-product attention share."""
    return {
        "in_channels": wiring.sender and wiring.sender.width,
        "receiver_channels": wiring.receiver and wiring.receiver.width,
        "edge_channels": wiring.edge and wiring.edge.width,
        "edge_dropout": dropout_rate(scope, scope.config["edge_dropout"]),
        **{key: scope.config[key] for key in ("num_heads", "per_head_channels", "use_bias")},
        **options.weight_options(scope, "kernel"),
    }


def attend(
    scope: Scope, wiring: Wiring, spec: dict[str, Any], rules: tuple[Rule, ...], shape: tuple[Any, ...]
) -> Value:
    sender, edge, receiver = (value and scope.as_float(value) for value in wiring[1:4])
    more = {"edge_attr": edge, "receiver_x": receiver if sender not in (None, receiver) else None}
    given: dict[str, Any] = {name: value for name, value in more.items() if value}
    return scope.apply(spec, rules, sender or receiver, wiring.edge_index, shape=shape, **given)
