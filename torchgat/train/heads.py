"""The end of a model: reading out graphs and roots, a new last layer, and what goes into that layer."""

import copy
import fnmatch
from collections.abc import Sequence
from typing import Any

import torch

from torchgat import nn
from torchgat.data.graphs import CONTEXT, READOUT
from torchgat.errors import InputError, UnsupportedError
from torchgat.models.build import attach_description
from torchgat.models.describe import annotate, annotations_of, describe
from torchgat.models.description import Input
from torchgat.models.modules import build_module, describe_module
from torchgat.train.datamodule import GraphDataModule
from torchgat.train.outputs import GRAPHS, probe_output
from torchgat.train.steps import Steps, Value

# The annotation with each regression label's standard deviation, in whose units the loss is measured.
LABEL_SCALE = "label_scale"

_AFTER_LAST_LAYER = (nn.Activation, nn.Normalization, torch.nn.Dropout, torch.nn.Identity)
_LAST_LAYERS = (nn.Dense, nn.GAT, nn.GATv2Conv, nn.GATConv, nn.MultiHeadAttentionConv)


def per_graph(steps: Steps, states: Value, piece: str, pooling: str | None) -> Value:
    """A row for each graph from the `states` of the nodes of `piece`: pooled, or without `pooling` the first node's."""
    if steps.takes_dict:
        sizes = steps.input(f"{piece}/#size", Input("int64", [GRAPHS], sums_to=piece))
        ids, count = steps.call("ids_from_sizes", sizes, steps.call("size", states, 0)), steps.call("size", sizes, 0)
    else:
        ids = steps.call("ids_from_batch", steps.input("batch", Input("int64", ["nodes"], below=GRAPHS)), states)
        count = steps.call("count_graphs", ids)
    if pooling is None:
        return steps.call("gather", states, steps.call("first_rows", ids, count))
    return steps.call("pool", states, ids, count, "max_no_inf" if pooling == "max" else pooling)


def finish(steps: Steps, scores: Value, data: GraphDataModule, **annotations: Any) -> torch.nn.Module:
    """The model that returns `scores`. For regression it scales them, so that any unit of the labels learns alike."""
    if data.kind == "regression":
        values = data.labels[data.split("train")].double()
        variance = values.var(0, correction=0)
        unscale = nn.Normalization([values.size(1)], invert=True)
        unscale.mean.copy_(values.mean(0))
        unscale.variance.copy_(variance.masked_fill(variance == 0, 1))
        scores = steps.module("unscale", unscale, scores)
        annotations[LABEL_SCALE] = unscale.variance.sqrt().tolist()
    return steps.build(scores, annotations)


def freeze(model: torch.nn.Module, patterns: Sequence[str], source: str) -> None:
    """Keep training off the weights that each pattern matches, by their own name or that of a layer around them."""
    weights = dict(model.named_parameters())
    for pattern in patterns:
        names = [name for name in weights if any(fnmatch.fnmatchcase(name, p) for p in (pattern, f"{pattern}.*"))]
        if not names:
            layers = dict.fromkeys(name.rpartition(".")[0] or name for name in weights)
            raise InputError(f"model.freeze: nothing in {source} matches {pattern!r}; it has {', '.join(layers)}")
        for name in names:
            weights[name].requires_grad_(False)


def with_new_head(model: torch.nn.Module, data: GraphDataModule, pooling: str) -> torch.nn.Module:
    """`model` with a fresh last layer for the labels of `data`, or one more if it ends in no such layer."""
    output, width = probe_output(model), len(data.label_names)
    kept = {key: value for key, value in annotations_of(model).items() if key == "graph"}
    nodes = [name for name in output.rows if name.partition("/")[0] == "nodes" and name != READOUT]
    needs_pooling = data.piece == CONTEXT and data.graphs.root is None and bool(nodes)
    dtype = next((weight.dtype for weight in model.parameters()), torch.float32)
    if isinstance(model, nn.GAT) and not needs_pooling and data.kind != "regression":
        resized = _resized(model, width)
        annotate(resized, **kept)
        return resized
    steps, result = Steps.of(model)
    if last := _last_layer(steps, result):
        line = steps.lines[last["$"]]
        result = steps.module("head", _resized(steps.modules[line.target], width).to(dtype), *line.args, **line.kwargs)
    else:
        result = steps.module("head", nn.Dense(output.width, width).to(dtype), result)
    if needs_pooling:
        result = per_graph(steps, result, nodes[0], pooling)
    return finish(steps, result, data, **kept)


def without_last_layer(model: torch.nn.Module) -> torch.nn.Module:
    """A model, for calling only, that returns what the last layer of `model` takes."""
    if isinstance(model, nn.GAT) and len(model.layers) > 1:
        body = copy.copy(model)
        vars(body)["_modules"] = {"layers": model.layers[:-1]}
        attach_description(body, describe(model))
        return body
    steps, result = Steps.of(model)
    last = _last_layer(steps, result)
    layer = last and steps.module_of(last)
    if last is None or layer is None or (isinstance(layer, nn.GAT) and len(layer.layers) == 1):
        raise UnsupportedError("--embeddings: the model does not end in a Dense or attention layer after another one")
    line = steps.lines[last["$"]]
    if isinstance(layer, nn.GAT):
        whole = steps.build(last)
        setattr(whole, line.target, without_last_layer(layer))
        return whole
    arguments = dict(zip(("x", "edge_index", "edge_attr", "receiver_x"), line.args, strict=False)) | line.kwargs
    return steps.build(arguments.get("receiver_x") or arguments["x"])


def _last_layer(steps: Steps, value: Value) -> Value | None:
    while isinstance(module := steps.module_of(value), _AFTER_LAST_LAYER):
        value = steps.lines[value["$"]].args[0]
    return value if isinstance(module, _LAST_LAYERS) else None


def _resized(layer: torch.nn.Module, width: int) -> torch.nn.Module:
    """A fresh layer like `layer` that gives `width` logits. A whole `GAT` keeps all but its own last layer."""
    spec = describe_module(layer)
    options = spec["options"]
    attention = {"per_head_channels": width, "activation": None}
    if isinstance(layer, nn.Dense):
        options |= {"units": width, "activation": None}
    elif isinstance(layer, nn.GAT):
        given = options["conv_options"]
        each = given if isinstance(given, list) else [given or {}] * options["num_layers"]
        last = each[-1] | attention | {"heads_merge_type": "mean"}
        options |= {"out_channels": width, "conv_options": [*each[:-1], last]}
    else:
        options |= attention | ({"heads_merge_type": "mean"} if "heads_merge_type" in options else {"num_heads": 1})
    fresh = build_module(spec)
    if isinstance(layer, nn.GAT) and isinstance(fresh, nn.GAT):
        for depth, block in enumerate(layer.layers[:-1]):
            fresh.layers[depth] = block
    return fresh
