"""A task from plain options, which are the `--model.*` flags."""

import inspect
from typing import Any, Literal

import torch

from torchgat.errors import InputError
from torchgat.nn import GAT
from torchgat.train import heads
from torchgat.train.architectures import new_model
from torchgat.train.datamodule import GraphDataModule
from torchgat.train.task import GraphTask


def new_task(
    data: GraphDataModule,
    model: torch.nn.Module | None = None,
    *,
    init_from: str | None = None,
    new_head: bool = False,
    freeze: list[str] | str | None = None,
    class_weights: dict[Any, float] | str | None = None,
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
    pooling: Literal["mean", "sum", "max"] = "mean",
    conv_options: dict[str, Any] | list[dict[str, Any]] | None = None,
) -> GraphTask:
    """The model and its optimizer.

    Args:
        data: What a new model or head is shaped for.
        model: What init_from holds.
        init_from: A .safetensors or .ckpt to start from. It brings its own architecture, dropout included.
        new_head: Give that model a fresh last layer, for the labels of the data.
        freeze: Its layers or weights to leave as they are, by name or glob. A new head is always trained.
        class_weights: balanced, or a weight for each class by its name, in the training loss.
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
        pooling: How a graph's nodes are reduced to one row, where graphs have the labels.
        conv_options: More arguments for the attention layers, as one mapping for all or one per layer.
    """
    arguments = locals()
    if model is None:
        if new_head or freeze:
            raise InputError(f"model.{'new_head' if new_head else 'freeze'}: needs model.init_from")
        data.split("train")
        try:
            model = new_model(data, pooling, {name: arguments[name] for name in ARCHITECTURE_DEFAULTS})
        except TypeError as error:
            raise InputError(f"model.conv_options: {error}") from error
    heads.freeze(model, [freeze] if isinstance(freeze, str) else freeze or [], init_from or "model")
    if new_head:
        data.split("train")
        model = heads.with_new_head(model, data, pooling)
    return GraphTask(model, learning_rate, weight_decay, init_from or "model", class_weights)


ARCHITECTURE_DEFAULTS = {
    name: option.default
    for name, option in inspect.signature(new_task).parameters.items()
    if option.kind is option.KEYWORD_ONLY and name in inspect.signature(GAT).parameters
}
