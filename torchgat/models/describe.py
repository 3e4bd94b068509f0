"""From a live module to its description."""

import dataclasses
from typing import Any

import torch

from torchgat import nn
from torchgat.errors import UnsupportedError
from torchgat.models.build import Model, attach_description, attached_description, build_empty
from torchgat.models.description import Description, Input
from torchgat.models.modules import describe_module
from torchgat.nn.convolution import Convolution


def describe(model: torch.nn.Module) -> Description:
    """The description from which `build` makes `model` again, as it is now."""
    known = attached_description(model)
    if known is not None and isinstance(model, Model):
        modules = {
            name: spec if "$flow" in spec else describe_module(model.get_submodule(name))
            for name, spec in known.modules.items()
        }
        description = dataclasses.replace(known, modules=modules)
    else:
        module = describe_module(model)
        description = dataclasses.replace(known or declared_inputs(model) or Description({}), module=module)
    frozen = [name for name, weight in model.named_parameters() if not weight.requires_grad]
    description = dataclasses.replace(description, frozen=frozen)
    if _outline(build_empty(description)) != _outline(model):
        raise UnsupportedError(
            f"this {type(model).__name__} was changed after it was built, so its options no longer describe it. "
            "Build it again with the new options and load its state_dict()."
        )
    return description


def annotate(model: torch.nn.Module, **facts: Any) -> None:
    """Attach plain data to `model`, to be stored with it."""
    description = attached_description(model) or describe(model)
    attach_description(model, dataclasses.replace(description, annotations=description.annotations | facts))


def annotations_of(model: torch.nn.Module) -> dict[str, Any]:
    description = attached_description(model)
    return description.annotations if description else {}


def declared_inputs(model: torch.nn.Module) -> Description | None:
    """A description with at least the inputs of `model`, or None if the model does not reveal them."""
    if known := attached_description(model):
        return known
    if isinstance(model, nn.Dense):
        return Description({"x": Input("float32", ["rows", model.in_channels])})
    if not isinstance(model, nn.GAT | Convolution):
        return None
    width = model.receiver_channels if model.in_channels is None else model.in_channels
    inputs = {
        "x": Input("float32", ["nodes", width]),
        "edge_index": Input("int64", [2, "edges"], below="nodes"),
    }
    if model.edge_channels is not None:
        inputs["edge_attr"] = Input("float32", ["edges", model.edge_channels])
    if isinstance(model, Convolution) and model.receiver_channels != width:
        inputs["receiver_x"] = Input("float32", ["receivers", model.receiver_channels])
        inputs["edge_index"] = Input("int64", [2, "edges"])
    return Description(inputs)


def _outline(model: torch.nn.Module) -> list[Any]:
    """Every part's class and plain settings, and every tensor's shape."""
    parts = [(name, type(part).__name__, _settings(part)) for name, part in model.named_modules(remove_duplicate=False)]
    return sorted(parts) + sorted((name, tensor.shape) for name, tensor in model.state_dict().items())


def _settings(module: torch.nn.Module) -> dict[str, Any]:
    public = {key: value for key, value in vars(module).items() if key[0] != "_" and key != "training"}
    return {key: value for key, value in public.items() if isinstance(value, int | float | str)}
