"""Inference on one graph."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.models.build import Model
from torchgat.models.describe import annotations_of
from torchgat.models.description import OUTPUT
from torchgat.models.graph_keys import as_called
from torchgat.models.interface import interface_of
from torchgat.models.released_keys import with_signature_names
from torchgat.models.served import preprocessed, released_output
from torchgat.nn.twin import in_eval_mode


def predict(model: torch.nn.Module, graph: Mapping[str, Any]) -> dict[str, Tensor]:
    """Run `model` without dropout or gradients on a mapping of tensors or arrays; other keys are ignored.

    A lone, unnamed result has the key "output".
    """
    interface = interface_of(model, graph)
    graph = preprocessed(model, as_called(model, graph))
    device = next((weight.device for weight in model.parameters()), None)
    tensors = {key: tensor.to(device) for key, tensor in interface.prepare(graph).items()}
    with torch.no_grad():
        try:
            outputs = interface.call(in_eval_mode(model), tensors)
        except (IndexError, RuntimeError) as error:
            if not isinstance(model, Model):
                raise
            # An op graph does not declare how the sizes of its inputs relate.
            raise InputError(f"graph: the model cannot run on it: {error}") from error
    name = released_output(model, graph)
    if name and OUTPUT in outputs:
        return {name: outputs[OUTPUT]}
    return with_signature_names(outputs, annotations_of(model))
