"""What a model's output is, found by running it on a small random graph."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from torchgat.errors import InputError, UnsupportedError
from torchgat.models.interface import Interface, interface_of
from torchgat.models.predict import evaluating
from torchgat.models.random_graphs import random_graph

GRAPHS = "graphs"
# Steps of autograd that only move values.
_MOVES = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Index", "Gather", "Clone", "ToCopy", "Alias")


class Output(NamedTuple):
    rows: set[str]  # The open sizes of the inputs, such as "graphs" or "nodes/paper", that its length equalled.
    width: int
    squashed_by: str | None  # "softmax" or "sigmoid", as Keras models often end in one.
    unused: list[str]  # Parameters that do not affect it.


def main_output(outputs: Mapping[str, Tensor]) -> Tensor:
    """[R, K]: the only output, or the one named logits."""
    output = outputs[main_name(outputs)]
    if output.dim() not in (1, 2) or not output.is_floating_point():
        raise InputError(f"expected an output with rows of floats, found {output.dtype} of shape {[*output.shape]}")
    return output.unsqueeze(1) if output.dim() == 1 else output


def main_name(outputs: Mapping[str, object]) -> str:
    if len(outputs) > 1 and "logits" not in outputs:
        raise UnsupportedError(f"expected one output, or one named logits, found {', '.join(outputs)}")
    return "logits" if "logits" in outputs else next(iter(outputs))


def probe_output(model: torch.nn.Module, interface: Interface | None = None) -> Output:
    interface = interface or interface_of(model)
    device = next((weight.device for weight in model.parameters()), None)
    weights = {name: weight for name, weight in model.named_parameters() if weight.is_floating_point()}
    frozen = [weight.requires_grad_() for weight in weights.values() if not weight.requires_grad]
    rows = None
    try:
        for seed in range(3):  # In one graph, two sets may be of one size.
            graph = {key: value.to(device) for key, value in random_graph(interface.inputs, seed).items()}
            with evaluating(model), torch.enable_grad():
                output = main_output(interface.call(model, graph))
            equal = {name for name, size in _open_sizes(interface, graph).items() if size == len(output)}
            rows = equal if rows is None else rows & equal
        reached = _leaves(output)
    finally:
        for weight in frozen:
            weight.requires_grad_(False)
    unused = [name for name, weight in weights.items() if id(weight) not in reached]
    return Output(rows or set(), output.size(1), _squashing(output), unused)


def _open_sizes(interface: Interface, graph: Mapping[str, Tensor]) -> dict[str, int]:
    sizes = {GRAPHS: 3}
    for key, spec in interface.inputs.items():
        axes = zip(spec.shape or [], graph[key].shape, strict=False)
        sizes |= {name: size for name, size in axes if isinstance(name, str)}
        sizes |= {spec.sums_to: int(graph[key].sum())} if spec.sums_to else {}
    return sizes


def _leaves(output: Tensor) -> set[int]:
    seen, pending = set(), [output.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


def _squashing(output: Tensor) -> str | None:
    if output.size(1) > 1 and (output >= 0).all() and ((output.float().sum(1) - 1).abs() < 1e-4).all():
        return "softmax"
    # Logits too can all lie between 0 and 1, so a sigmoid is recognised by the operation itself.
    node = output.grad_fn
    while node is not None and node.name().startswith(_MOVES):
        node = node.next_functions[0][0]
    names = {"SigmoidBackward0": "sigmoid", "SoftmaxBackward0": "softmax"}
    return None if node is None else names.get(node.name())
