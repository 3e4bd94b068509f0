"""Recognised layers and their variables as a `GAT`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from torchgat import nn
from torchgat.convert.conversion import WeightRow
from torchgat.convert.gat2018.parts import Activation, Head, Layer, require

_DENSE_NOTE = (
    "The model takes edge_index in place of the dense mask, whose entry [i, j] is the edge from j to i. Edges "
    "are used as given. The original's preprocessing adds a self loop to each node and counts an edge once, so "
    "pass such edges. A node with no incoming edge pools zeros here, and all nodes under the dense mask."
)
_SPARSE_NOTE = (
    "The model takes edge_index in place of the sparse matrix, whose entry [i, j] is the edge from j to i. "
    "Edges are used as given. The original's preprocessing adds a self loop to each node and counts an edge "
    "once, so pass such edges. The result is TensorFlow's for a matrix of ones with indices sorted by row. "
    "The original's preprocess_adj_bias sorts them by column, on which TensorFlow's sparse softmax gives "
    "weights to the wrong edges: if the model was trained that way, check its accuracy and fine-tune it."
)
_LOGITS_NOTE = "The model returns logits. The TensorFlow graph goes on to apply {} to them."
_FED_DROPOUT_NOTE = "The graph takes dropout rates as inputs, so the file does not hold them. They are 0 here."
_SHARED_NOTE = "These variables are used more than once, and each use is a parameter of its own here: {}."


class Filled(NamedTuple):
    """A tensor of the steps, and the part of a parameter that it went to."""

    variable: str
    parameter: str


def fill(model: nn.GAT, layers: list[Layer], values: Mapping[str, torch.Tensor]) -> list[Filled]:
    """Give `model` the variables' `values`. A bias that the graph lacks is 0."""
    state = {name: torch.zeros_like(tensor) for name, tensor in model.state_dict().items()}
    filled = []
    for depth, layer in enumerate(layers):
        for position, head in enumerate(layer.heads):
            width = head.projection.channels
            for name, variable in head.weights().items():
                parameter, value = f"layers.{depth}.conv.{name}", values[variable.target]
                if name in ("weight", "residual_weight"):  # [in, channels] -> rows of [heads * channels, in]
                    start, stop = position * width, (position + 1) * width
                    state[parameter][start:stop], part = value.reshape(-1, width).T, f"{start}:{stop}"
                else:
                    target, part = state[parameter][position], str(position)
                    target.copy_(value.reshape(target.shape))
                filled.append(Filled(variable.target, f"{parameter}[{part}]"))
    model.load_state_dict(state)
    return filled


def notes_on(layers: list[Layer], rows: list[WeightRow], is_sparse: bool, squashes: list[str]) -> list[str]:
    notes = [_SPARSE_NOTE if is_sparse else _DENSE_NOTE, *map(_LOGITS_NOTE.format, squashes)]
    heads = [head for layer in layers for head in layer.heads]
    if any(dropout and dropout.fed for head in heads for dropout in head.dropouts.values()):
        notes.append(_FED_DROPOUT_NOTE)
    shared = [name for name, uses in Counter(row.tf_name for row in rows).items() if uses > 1]
    if shared:
        notes.append(_SHARED_NOTE.format(", ".join(shared)))
    return notes


def build(layers: list[Layer]) -> nn.GAT:
    options = [_layer_options(layer, depth) for depth, layer in enumerate(layers, 1)]
    first, last = options[0], options[-1]
    concatenated = last["num_heads"] if last["heads_merge_type"] == "concat" else 1
    with torch.random.fork_rng(devices=[]):  # The initial weights are thrown away.
        return nn.GAT(
            layers[0].heads[0].projection.in_channels,
            concatenated * last["per_head_channels"],
            num_layers=len(layers),
            num_heads=first["num_heads"],
            per_head_channels=first["per_head_channels"],
            out_heads=last["num_heads"],
            conv="gat",
            activation=None,  # Each head has its own, ahead of the merge.
            conv_options=options,
        ).eval()


def _layer_options(layer: Layer, depth: int) -> dict[str, Any]:
    options, *others = map(_head_options, layer.heads)
    for name, value in options.items():
        found = sorted({str(value), *(str(other[name]) for other in others)})
        require(all(other[name] == value for other in others), f"the heads of layer {depth} differ in {name}: {found}")
    options["activation"] = _activation(options["activation"])
    masks = {head.dropouts["input_dropout"] for head in layer.heads}
    return {
        "num_heads": len(layer.heads),
        "heads_merge_type": layer.merge,
        "dropout_per_head": len(masks) > 1,
        **options,
    }


def _head_options(head: Head) -> dict[str, Any]:
    return {
        "per_head_channels": head.projection.channels,
        "negative_slope": head.negative_slope,
        "activation": head.activation,
        "residual": "identity" if head.identity_residual else "linear" if head.residual else None,
        **{name: dropout.rate if dropout else 0.0 for name, dropout in head.dropouts.items()},
    }


def _activation(activation: Activation | None) -> str | nn.Activation | None:
    if activation is None:
        return None
    return activation.name if activation.slope is None else nn.Activation(activation.name, activation.slope)
