"""The new models that `fit` builds, each shaped by its data."""

import functools
from typing import Any

import torch

from torchgat import nn
from torchgat.data.graphs import CONTEXT, GraphData, is_homogeneous
from torchgat.errors import InputError
from torchgat.models.description import Input
from torchgat.nn.activations import as_activation
from torchgat.nn.layer import check_positive, check_rates
from torchgat.train.datamodule import GraphDataModule
from torchgat.train.heads import finish, per_graph
from torchgat.train.steps import Steps, Value

_NORMS = {"layer": torch.nn.LayerNorm, "batch": torch.nn.BatchNorm1d}


def new_model(data: GraphDataModule, pooling: str, options: dict[str, Any]) -> torch.nn.Module:
    """`options` are those of `nn.GAT`, which is the whole model for the classes of a homogeneous graph's nodes."""
    check_positive(**{name: options[name] for name in ("num_layers", "num_heads", "per_head_channels")})
    check_rates(dropout=options["dropout"], edge_dropout=options["edge_dropout"])
    _check_hops(data.fan_out, options["num_layers"])
    graphs, width = data.graphs, len(data.label_names)
    hidden = options["num_heads"] * options["per_head_channels"]
    read_out = graphs.root if data.piece == CONTEXT else data.piece
    pieces = [read_out] if read_out else graphs.node_pieces

    steps = Steps(takes_dict=not is_homogeneous(graphs))
    if steps.takes_dict:
        _check_reached(data, pieces)
        states = _heterogeneous(steps, graphs, data.receiver_tag, options)
    else:
        gat = _gat(graphs, hidden if data.piece == CONTEXT else width, options)
        if data.piece != CONTEXT and data.kind != "regression" and data.receiver_tag == "target":
            return gat
        result = _call_gat(steps, gat, data.receiver_tag)
        if data.piece != CONTEXT:
            return finish(steps, result, data)
        states = {pieces[0]: steps.module("activation", as_activation(options["activation"]), result)}

    rows = [states[piece] for piece in pieces]
    if data.piece == CONTEXT:
        rows = [per_graph(steps, states[piece], piece, None if graphs.root else pooling) for piece in pieces]
    joined = rows[0] if len(rows) == 1 else steps.call("concat", rows, 1)
    dropped = _dropped(steps, joined, options["dropout"])
    return finish(steps, steps.module("head", nn.Dense(hidden * len(rows), width), dropped), data)


def _gat(graphs: GraphData, width: int, options: dict[str, Any]) -> nn.GAT:
    edge_channels = _width(graphs, *graphs.ends) if options["conv"] == "gatv2" else None
    return nn.GAT(_width(graphs, *graphs.node_pieces) or 0, width, edge_channels=edge_channels, **options)


def _call_gat(steps: Steps, gat: nn.GAT, receiver_tag: str) -> Value:
    x = steps.input("x", Input("float32", ["nodes", gat.in_channels]))
    edges = [steps.input("edge_index", Input("int64", [2, "edges"], below="nodes"))]
    if receiver_tag == "source":
        edges = [steps.call("reverse_edges", *edges)]
    if gat.edge_channels is not None:
        edges.append(steps.input("edge_attr", Input("float32", ["edges", gat.edge_channels])))
    return steps.module("body", gat, x, *edges)


def _heterogeneous(steps: Steps, graphs: GraphData, receiver_tag: str, options: dict[str, Any]) -> dict[str, Value]:
    """Each node set's last state. A layer sums a projection of the old state and a GATv2 for each edge set."""
    if options["conv"] != "gatv2":
        raise InputError(f"model.conv: {graphs.name} has several node or edge sets, which only gatv2 can join")
    given, depth = options["conv_options"], options["num_layers"]
    overrides = given if isinstance(given, list) else [given or {}] * depth
    if len(overrides) != depth:
        raise InputError(f"model.conv_options: expected {depth} entries, one per layer, found {len(overrides)}")
    hidden = options["num_heads"] * options["per_head_channels"]
    widths = {piece: _width(graphs, piece) or 0 for piece in graphs.node_pieces}
    states = {piece: steps.input(f"{piece}/x", Input("float32", [piece, width])) for piece, width in widths.items()}
    direction = 1 if receiver_tag == "target" else -1
    wiring = {edges: _edge_inputs(steps, graphs, edges, direction) for edges in graphs.ends}

    for layer, override in enumerate(overrides):
        old = {piece: _dropped(steps, state, options["dropout"]) for piece, state in states.items()}
        for piece in graphs.node_pieces:
            terms = [steps.module(f"layer{layer}_{piece}", nn.Dense(widths[piece], hidden), old[piece])]
            terms += [states[piece]] if options["residual"] and widths[piece] == hidden else []
            for edges, ends in graphs.ends.items():
                sender, receiver = ends[::direction]
                if receiver != piece:
                    continue
                settings = {name: options[name] for name in ("num_heads", "per_head_channels", "edge_dropout")}
                settings |= {"receiver_channels": widths[piece], "edge_channels": _width(graphs, edges)}
                conv = nn.GATv2Conv(widths[sender], **{**settings, "activation": None, **override})
                if conv.out_channels != hidden:
                    raise InputError(
                        f"model.conv_options: a layer must keep {hidden} outputs, found {conv.out_channels}"
                    )
                own = None if sender == piece else old[piece]
                terms.append(steps.module(f"layer{layer}_{edges}", conv, old[sender], *wiring[edges], own))
            state = functools.reduce(functools.partial(steps.call, "add"), terms)
            if options["norm"]:
                state = steps.module(f"layer{layer}_{piece}_norm", _NORMS[options["norm"]](hidden), state)
            states[piece] = steps.module("activation", as_activation(options["activation"]), state)
        widths = dict.fromkeys(widths, hidden)
    return states


def _edge_inputs(steps: Steps, graphs: GraphData, edges: str, direction: int) -> tuple[Value, Value | None]:
    ends = [
        steps.input(f"{edges}/{side}", Input("int64", [edges], below=nodes))
        for side, nodes in zip(("#source", "#target"), graphs.ends[edges], strict=True)
    ]
    width = _width(graphs, edges)
    edge_attr = None if width is None else steps.input(f"{edges}/edge_attr", Input("float32", [edges, width]))
    return steps.call("stack", ends[::direction]), edge_attr


def _check_hops(fan_out: dict[str, list[int]] | list[int] | None, layers: int) -> None:
    """With fewer hops, the first layers would meet neighbours in `test` that they never had in training."""
    if fan_out and (hops := max(map(len, fan_out.values())) if isinstance(fan_out, dict) else len(fan_out)) < layers:
        raise InputError(f"data.fan_out: expected a hop for each of model.num_layers {layers}, found {hops}")


def _check_reached(data: GraphDataModule, pieces: list[str]) -> None:
    """Otherwise the model would ignore the graph, and only a poor score would show it."""
    side = data.receiver_tag
    if not any(ends[side == "target"] in pieces for ends in data.graphs.ends.values()):
        raise InputError(
            f"{data.name}: no edge set has its {side} in {' or '.join(pieces)}, so the graph could not inform them; "
            "set data.receiver_tag to the other end, or add reversed edges (data.undirected, for tables)"
        )


def _dropped(steps: Steps, value: Value, rate: float) -> Value:
    return steps.module("dropout", torch.nn.Dropout(rate), value) if rate else value


def _width(graphs: GraphData, piece: str) -> int | None:
    return next((feature.size(1) for feature in graphs.features(piece).values()), None)
