"""A task from plain options, which are the `--model.*` flags."""

import inspect
from typing import Any, Literal

from torchgat.errors import InputError
from torchgat.models.storage import load
from torchgat.nn import GAT
from torchgat.train.task import GraphTask


def new_task(
    in_channels: int,
    out_channels: int,
    *,
    init_from: str | None = None,
    learning_rate: float = 0.005,
    weight_decay: float = 0.0,
    conv: Literal["gatv2", "gat"] = "gatv2",
    num_layers: int = 2,
    num_heads: int = 8,
    per_head_channels: int = 8,
    out_heads: int = 1,
    activation: str | None = "elu",
    dropout: float = 0.0,
    edge_dropout: float = 0.0,
    residual: bool = False,
    norm: Literal["layer", "batch"] | None = None,
    add_self_loops: bool = True,
    conv_options: dict[str, Any] | list[dict[str, Any]] | None = None,
) -> GraphTask:
    """The model and its optimizer.

    Args:
        in_channels: Features per node.
        out_channels: Number of classes.
        init_from: A .safetensors or .ckpt to start from. It brings its own architecture, dropout included.
        learning_rate: Adam's learning rate.
        weight_decay: Adam's L2 penalty, on top of the model's own regularizers.
        conv: The attention layer, GATv2 or the GAT of 2018.
        num_layers: Number of attention layers.
        num_heads: Heads of a hidden layer.
        per_head_channels: Width of each of those heads.
        out_heads: Heads of the last layer, which are averaged.
        activation: Activation of the hidden layers, by its Keras name.
        dropout: Rate at which each layer's input is dropped.
        edge_dropout: Rate at which attention weights are dropped.
        residual: Add each hidden layer's input to its output.
        norm: Normalisation of the hidden layers.
        add_self_loops: Attend over exactly one loop per node, whether or not the graph has its own.
        conv_options: More arguments for the attention layers, as one mapping for all or one per layer.
    """
    arguments = locals()
    if init_from is not None:
        return GraphTask(load(init_from), learning_rate, weight_decay, source=init_from)
    try:
        model = GAT(in_channels, out_channels, **{name: arguments[name] for name in ARCHITECTURE_DEFAULTS})
    except TypeError as error:
        raise InputError(f"model.conv_options: {error}") from error
    return GraphTask(model, learning_rate, weight_decay)


ARCHITECTURE_DEFAULTS = {
    name: option.default
    for name, option in inspect.signature(new_task).parameters.items()
    if option.kind is option.KEYWORD_ONLY and name in inspect.signature(GAT).parameters
}
