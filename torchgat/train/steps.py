"""Putting a model together line by line, from live modules or from the lines of another model."""

import itertools
import re
from typing import Any

import torch

from torchgat.models.build import build, is_safe_name
from torchgat.models.describe import describe
from torchgat.models.description import Description, Input, Step, input_name, is_reference, reference, references_in
from torchgat.models.modules import describe_module
from torchgat.train.outputs import main_name

Value = dict[str, str]


class Steps:
    """The lines of a `forward`. Those that the result does not need are dropped, with their weights and inputs."""

    def __init__(self, takes_dict: bool) -> None:
        self.takes_dict = takes_dict
        self.inputs: dict[str, Input] = {}
        self.modules: dict[str, torch.nn.Module] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self.lines: dict[str, Step] = {}
        self._origin = Description({})

    @classmethod
    def of(cls, model: torch.nn.Module) -> tuple["Steps", Value]:
        """The lines of `model`, which share its weights, and its main output."""
        description = describe(model)
        steps = cls(description.takes_dict)
        steps._origin = description
        arguments = {key: steps.input(key, spec) for key, spec in description.inputs.items()}
        if description.module:
            result = (
                steps.module("body", model, arguments) if steps.takes_dict else steps.module("body", model, **arguments)
            )
            return steps, result
        steps.modules = {name: model.get_submodule(name) for name in description.modules}
        steps.tensors = {name: getattr(model, name) for name in description.tensors}
        steps.lines = {step.name: step for step in description.steps}
        result = description.result
        return steps, result if is_reference(result) else result[main_name(result)]

    def input(self, key: str, spec: Input) -> Value:
        self.inputs.setdefault(key, spec)
        return reference(input_name(key))

    def module(self, hint: str, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Value:
        name = self._new_name(hint)
        self.modules[name] = module
        return self._add(Step(self._new_name(f"{name}_out"), "module", name, list(args), kwargs))

    def call(self, function: str, *args: Any) -> Value:
        return self._add(Step(self._new_name(function), "function", function, list(args)))

    def module_of(self, value: Value) -> torch.nn.Module | None:
        line = self.lines.get(value["$"])
        return self.modules[line.target] if line and line.kind == "module" else None

    def build(self, result: Value, annotations: dict[str, Any] | None = None) -> torch.nn.Module:
        needed, lines = set(references_in(result)), []
        for line in reversed(self.lines.values()):
            if line.name in needed:
                lines.append(line)
                needed.update(references_in([line.args, line.kwargs]))
        used = {line.target for line in lines if line.kind != "function"}
        modules = {name: module for name, module in self.modules.items() if name in used}
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in used}
        state = dict(tensors)
        for name, module in modules.items():
            state |= module.state_dict(prefix=f"{name}.", keep_vars=True)
        description = Description(
            {key: spec for key, spec in self.inputs.items() if input_name(key) in needed},
            self.takes_dict,
            modules={name: self._origin.modules.get(name) or describe_module(part) for name, part in modules.items()},
            tensors={name: _tensor_spec(tensor) for name, tensor in tensors.items()},
            steps=lines[::-1],
            result=result,
            fixed_sizes=self._origin.fixed_sizes,
            frozen=[name for name, t in state.items() if isinstance(t, torch.nn.Parameter) and not t.requires_grad],
            annotations=annotations or {},
        )
        return build(description, {name: tensor.detach() for name, tensor in state.items()})

    def _add(self, line: Step) -> Value:
        self.lines[line.name] = line
        return reference(line.name)

    def _new_name(self, hint: str) -> str:
        """An unused identifier like `hint`, which starts with a letter and may go on with a user's text."""
        stem = re.sub("[^A-Za-z0-9]+", "_", hint).strip("_")
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
        taken = {*self.inputs, *self.modules, *self.tensors, *self.lines}
        return next(name for name in names if name not in taken and is_safe_name(name))


def _tensor_spec(tensor: torch.Tensor) -> dict[str, Any]:
    dtype = str(tensor.dtype).removeprefix("torch.")
    return {"shape": list(tensor.shape), "dtype": dtype, "trainable": isinstance(tensor, torch.nn.Parameter)}
