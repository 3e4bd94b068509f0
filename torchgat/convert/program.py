"""Writes a description step by step. Both routes from TensorFlow go through this."""

import dataclasses
import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchgat.models.build import is_safe_name
from torchgat.models.description import Description, Input, Step, reference, references_in


@dataclass(frozen=True)
class Value:
    """The result of a step or an input, with what is known of it. An open size is a name or None."""

    name: str
    shape: tuple[Any, ...] = ()
    dtype: str = "int64"

    @property
    def width(self) -> int:
        return self.shape[-1]

    def with_width(self, width: int) -> tuple[Any, ...]:
        return (*self.shape[:-1], width)


class Program:
    """Collects inputs, modules and steps. What the result does not need is dropped at the end."""

    def __init__(self) -> None:
        self.inputs: dict[str, Input] = {}
        self.modules: dict[str, dict[str, Any]] = {}
        self.tensors: dict[str, dict[str, Any]] = {}
        self.steps: list[Step] = []
        self.state: dict[str, np.ndarray] = {}  # Values that come from the graph itself, not from a checkpoint.
        self._names = {"x", "edge_index", "edge_attr", "batch", "graph"}
        self._suffixes: Counter[str] = Counter()
        self._calls: dict[str, str] = {}

    def add_input(self, key: str, spec: Input) -> Value:
        self.inputs[key] = spec
        self._names.add(key)
        return Value(key, tuple(spec.shape), spec.dtype)

    def limit_input(self, value: Value, limit: int) -> None:
        """If `value` is an input, record that it holds indices into `limit` rows."""
        spec = self.inputs.get(value.name)
        if spec and not isinstance(spec.below, str):
            self.inputs[value.name] = dataclasses.replace(spec, below=min(limit, spec.below or limit))

    def constant(self, array: np.ndarray, hint: str) -> Value:
        name = self.new_name(f"{hint}_constant")
        self.state[name] = np.require(array, requirements=["C", "W"])
        return self.tensor(name, array.shape, array.dtype.name, trainable=False)

    def tensor(self, name: str, shape: tuple[int, ...], dtype: str, trainable: bool) -> Value:
        self.tensors[name] = {"shape": list(shape), "dtype": dtype, "trainable": trainable}
        self.steps.append(Step(self.new_name(f"{name}_value"), "tensor", name))
        return Value(self.steps[-1].name, shape, dtype)

    def add_module(self, hint: str, spec: dict[str, Any]) -> str:
        name = self.new_name(hint)
        self.modules[name] = spec
        return name

    def call_module(self, module: str, *args: Any, shape: tuple[Any, ...], dtype: str, **kwargs: Any) -> Value:
        step = Step(self.new_name(f"{module}_out"), "module", module, _plain(args), _plain(kwargs))
        self.steps.append(step)
        return Value(step.name, shape, dtype)

    def call(self, function: str, *args: Any, shape: tuple[Any, ...] = (), dtype: str = "int64") -> Value:
        """Call a function of the table. All are pure, so a repeated call reuses the first one's result."""
        arguments = _plain(args)
        key = json.dumps([function, arguments])
        if key not in self._calls:
            self._calls[key] = self.new_name(function)
            self.steps.append(Step(self._calls[key], "function", function, arguments))
        return Value(self._calls[key], shape, dtype)

    def new_name(self, hint: str) -> str:
        """An unused identifier that resembles `hint`, which may be any text from a file."""
        stem = re.sub("[^A-Za-z0-9]+", "_", hint).strip("_")[-60:].strip("_") or "step"
        name = stem = stem if is_safe_name(stem) else f"tf_{stem}"
        while name in self._names:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._names.add(name)
        return name

    def finish(self, result: Any, takes_dict: bool, **more: Any) -> Description:
        result = _plain(result)
        needed, steps = set(references_in(result)), []
        for step in reversed(self.steps):
            if step.name in needed:
                steps.append(step)
                needed.update(references_in([step.args, step.kwargs]))
        inputs = {key: spec for key, spec in self.inputs.items() if key in needed}
        return Description(inputs, takes_dict, None, self.modules, self.tensors, steps[::-1], result, **more)


def _plain(value: Any) -> Any:
    if isinstance(value, Value):
        return reference(value.name)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
