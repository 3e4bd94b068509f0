"""What every export shares: the model as it is captured, sample inputs, and the check of the written file."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from torchgat.errors import InputError, UnsupportedError
from torchgat.export.failures import quietly
from torchgat.functional.overrides import overriding
from torchgat.models.build import attached_description
from torchgat.models.compare import TOLERANCE, largest_difference
from torchgat.models.description import Description
from torchgat.models.graph_keys import as_called
from torchgat.models.interface import Interface, interface_of
from torchgat.models.large_numbers import Trial, large_number_trials
from torchgat.models.nested import flatten_example, is_nested
from torchgat.models.random_graphs import guessed_graphs
from torchgat.models.rewrite.samples import op_graph_samples
from torchgat.models.served import preprocessed, served_of
from torchgat.nn.attention_weights import recording_attention
from torchgat.nn.edge_attention import EdgeAttention
from torchgat.nn.twin import twin

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Subject:
    """A model in eval mode on the CPU. It is captured on `sample` and checked on `probes`, of other sizes."""

    model: torch.nn.Module
    interface: Interface
    sample: Tensors
    probes: list[Tensors]
    attention: bool = False

    def call(self, tensors: Tensors) -> Tensors:
        """The outputs of the exported model."""
        if not self.attention:
            return self.interface.call(self.model, tensors)
        with recording_attention(self.model) as layers:
            outputs = self.interface.call(self.model, tensors)
        for name, layer in layers.items():
            outputs |= {f"attention/{name}/{key}": value for key, value in layer._asdict().items()}
        return outputs

    def run(self, tensors: Tensors) -> Tensors:
        # A model with state must meet the exported file in the state that the file holds.
        state = [(buffer, buffer.clone()) for buffer in self.model.buffers()]
        with torch.no_grad(), overriding(backend="reference"):
            outputs = {key: value.clone() for key, value in self.call(tensors).items()}
            for buffer, before in state:
                buffer.copy_(before)
        return outputs

    def check(self, run_file: Callable[[Tensors], Tensors], path: str | Path) -> float:
        """The largest difference between the file and PyTorch, which must be within tolerance."""
        trials = [Trial(probe, self.run(probe)) for probe in self.probes]
        trials += large_number_trials(self.model, self.run, self.interface.inputs, self.probes[0])
        differences = [largest_difference(run_file(trial.graph), trial.expected) for trial in trials]
        return within_tolerance(*max(differences), path)


def within_tolerance(difference: float, output: str, path: str | Path) -> float:
    if difference > TOLERANCE:
        raise UnsupportedError(
            f"{path} was not written: its {output!r} differs from PyTorch's by {difference:.2g} "
            f"on a test graph, and at most {TOLERANCE:g} is allowed"
        )
    return difference


@contextmanager
def exporting(model: torch.nn.Module, example: Any, target: str, attention: bool = False) -> Iterator[Subject]:
    """Prepare `model` without changing it, keep the exporters quiet, and give their failures one type."""
    interface, graph = _interface_and_graph(model, example)  # Refuses what is no model, before it is asked anything.
    with quietly(target), overriding(backend="reference"):
        if graph is not None and any(map(is_lazy, model.parameters())):
            _shape_lazy_weights(model, interface, graph)
        model = _without_unused_lazy_weights(twin(model).eval())
        if spoiled := [name for name, weight in model.named_parameters() if weight.isnan().any()]:
            raise InputError(f"the model's {spoiled[0]} holds NaN, so an export could not be checked")
        if any(t.device.type != "cpu" or t.dtype in (torch.float16, torch.bfloat16) for t in model.parameters()):
            model = copy.deepcopy(model).to("cpu", torch.float32)
            interface, graph = _interface_and_graph(model, example)
        yield dataclasses.replace(_with_samples(model, interface, graph), attention=attention)


def _interface_and_graph(model: torch.nn.Module, example: Any) -> tuple[Interface, Mapping[str, Any] | None]:
    if isinstance(model, torch.nn.Module) and is_nested(example):
        return flatten_example(model, example)
    interface = interface_of(model, example)
    if example is not None and served_of(model).columns:
        example = preprocessed(model, as_called(model, example))
    return interface, example


def _shape_lazy_weights(model: torch.nn.Module, interface: Interface, graph: Mapping[str, Any]) -> None:
    """On the model itself and no twin, since a lazy layer also rewrites its own hooks, sizes and class."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad():
            interface.call(model.eval(), interface.prepare(graph))
    finally:
        for module, training in modes:
            module.training = training


def _without_unused_lazy_weights(model: torch.nn.Module) -> torch.nn.Module:
    """A lazy layer that no call reaches never gets a shape, which torch's exporters ask of every weight."""
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if is_lazy(weight):
                setattr(module, name, torch.nn.Parameter(torch.empty(0)))
    return model


def _with_samples(model: torch.nn.Module, interface: Interface, example: Mapping[str, Any] | None) -> Subject:
    given = [] if example is None else [{key: tensor.cpu() for key, tensor in interface.prepare(example).items()}]
    inputs = dict(interface.inputs)
    for key, spec in inputs.items():
        if spec.shape is None and given:
            inputs[key] = dataclasses.replace(spec, shape=[f"{key}_{axis}" for axis in range(given[0][key].dim())])
    subject = Subject(model, dataclasses.replace(interface, inputs=inputs), {}, [])

    def runs_on(graph: Tensors) -> bool:
        try:
            subject.run(graph)
        except (InputError, IndexError, RuntimeError, ValueError):
            return False
        return True

    drawn: list[Tensors] = []
    for seed, (size, num_graphs) in (
        enumerate(((6, 4), (11, 3))) if all(s.shape is not None for s in inputs.values()) else ()
    ):
        drawn += itertools.islice(
            filter(runs_on, guessed_graphs(inputs, seed, size, num_graphs, interface.fixed_sizes)), 1
        )
    if len(drawn) < 2 or any(isinstance(part, EdgeAttention) for part in model.modules()):
        # These are real graphs, where the guesses above only have the declared shapes.
        drawn = list(filter(runs_on, op_graph_samples(model))) or drawn
    graphs = drawn + given
    if not graphs:
        raise InputError(
            "example: the model does not say enough about its inputs to be tried out; pass one (--example)"
        )
    return dataclasses.replace(subject, sample=graphs[0], probes=graphs[1:] or graphs)


def refuse_state_and_control_flow(model: torch.nn.Module, target: str) -> None:
    description = attached_description(model) or Description({})
    blocks = [spec for spec in description.modules.values() if spec.get("$flow") in ("If", "While")]
    causes = [f"{spec['$flow']} at {spec['node']!r}" for spec in blocks]
    causes += ["variables that each call changes"] * any(step.target == "assign" for step in description.steps)
    if causes:
        raise UnsupportedError(f"{', '.join(causes)} cannot be exported to {target}; TorchScript (.pt) can hold it")
