"""A description's steps as a graph that patterns can read and change, with each step's value on sample inputs."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from torchgat.functional.overrides import overriding
from torchgat.models.description import Description, Step, input_name, is_reference, reference
from torchgat.models.functions import FUNCTIONS
from torchgat.models.modules import build_module
from torchgat.models.program import Program

# What torch and our functions raise for arguments that do not fit together.
RUN_ERRORS = (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError)
RANDOM_STEPS = ("random_uniform", "random_normal")
_UNREPEATABLE = (*RANDOM_STEPS, "assign")


@dataclass(eq=False, repr=False)
class Node:
    """A step or an input. `args` holds other nodes in place of references.

    `samples` has its value on each sample. The samples differ in every open size, so a size that they share is fixed.
    It is empty where the step was not run, or failed.
    """

    name: str
    kind: str  # That of a step, or "input".
    target: str
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    samples: list[Any] = field(default_factory=list)
    users: dict["Node", None] = field(default_factory=dict)  # An ordered set.
    replacement: "Node | None" = None

    def __repr__(self) -> str:
        return self.name

    def calls(self, *functions: str) -> bool:
        return self.kind == "function" and self.target in functions

    @property
    def inputs(self) -> list["Node"]:
        return list(nodes_in([self.args, self.kwargs]))

    @property
    def current(self) -> "Node":
        """This node, or the one that has taken its place."""
        node = self
        while node.replacement is not None:
            node = node.replacement
        return node

    @property
    def is_tensor(self) -> bool:
        return bool(self.samples) and isinstance(self.samples[0], Tensor)

    @property
    def is_float(self) -> bool:
        return self.is_tensor and self.samples[0].is_floating_point()

    @property
    def rank(self) -> int:
        """-1 for what is no tensor."""
        return self.samples[0].dim() if self.is_tensor else -1

    @property
    def rows(self) -> tuple[int, ...]:
        """The size of the first axis on each sample."""
        return tuple(len(sample) for sample in self.samples) if self.rank > 0 else ()

    @property
    def row_shape(self) -> list[int] | None:
        """The sizes after the first, if they are fixed."""
        if self.rank < 1 or len({sample.shape[1:] for sample in self.samples}) > 1:
            return None
        return list(self.samples[0].shape[1:])

    @property
    def numel(self) -> tuple[int, ...]:
        return tuple(sample.numel() for sample in self.samples) if self.is_tensor else ()


class StepGraph:
    """The steps of one model. A new node is run on the samples at once, and is dropped in the end if it is unused."""

    def __init__(self, description: Description, state: Mapping[str, Tensor]) -> None:
        self.description = description
        self.state = dict(state)
        self.modules = dict(description.modules)
        self.tensors = dict(description.tensors)
        self.nodes: list[Node] = []
        self.num_samples = 0
        self._calls: dict[str, Node] = {}
        self._names = Program()
        for name in (*self.modules, *self.tensors, *(step.name for step in description.steps)):
            self._names.reserve_name(name)
        self.inputs = {key: self._add(Node(input_name(key), "input", key)) for key in description.inputs}
        known = {node.name: node for node in self.inputs.values()}
        for step in description.steps:
            arguments = resolved(step.args, known), resolved(step.kwargs, known)
            same = self._calls.get(repr([step.target, arguments[0]])) if step.kind == "function" else None
            known[step.name] = same or self._add(Node(step.name, step.kind, step.target, *arguments))
        effects = [node for node in self.nodes if node.calls("assign")]
        self._end = self._add(Node("", "end", "", [resolved(description.result, known), effects]))

    @property
    def result(self) -> Any:
        """What the model returns: a node, or a dict of them."""
        return self._end.args[0]

    def feed(self, samples: Sequence[Mapping[str, Tensor]], weights: Mapping[str, Tensor]) -> None:
        """Give values to the inputs that `samples` hold, and to the tensors, with `weights` in place of the model's."""
        self.num_samples = len(samples)
        for node in self.nodes:
            if node.kind == "tensor":
                node.samples = [weights.get(node.target, self.state[node.target])] * len(samples)
            elif node.kind == "input":
                node.samples = [sample[node.target] for sample in samples if node.target in sample]
            else:
                node.samples = []

    def run(self, samples: Sequence[Mapping[str, Tensor]], weights: Mapping[str, Tensor]) -> Node | None:
        """`feed`, and then give the steps their values. Returns the first step that failed."""
        self.feed(samples, weights)
        failed = None
        for node in self.live():
            if node.kind not in ("input", "tensor") and not self.evaluate(node) and failed is None:
                failed = node
        return failed

    def call(self, function: str, *args: Any) -> Node:
        """A call of a function of the table. A repeated one gives the same node."""
        arguments = map_nodes(list(args), lambda node: node.current)
        known = self._calls.get(repr([function, arguments]))
        if known is not None and (known.samples or not self.num_samples):
            return known.current
        node = self._add(Node(self._names.new_name(function), "function", function, arguments))
        self.evaluate(node)
        return node

    def call_module(self, hint: str, spec: dict[str, Any], *args: Any) -> Node:
        name = self._names.new_name(hint)
        self.modules[name] = spec
        arguments = map_nodes(list(args), lambda node: node.current)
        node = self._add(Node(self._names.new_name(f"{name}_out"), "module", name, arguments))
        self.evaluate(node)
        return node

    def constant(self, hint: str, value: Tensor) -> Node:
        name = self._names.new_name(hint)
        self.state[name] = value
        dtype = str(value.dtype).removeprefix("torch.")
        self.tensors[name] = {"shape": list(value.shape), "dtype": dtype, "trainable": False}
        return self._add(
            Node(self._names.new_name(f"{name}_value"), "tensor", name, samples=[value] * self.num_samples)
        )

    def rename_module(self, node: Node, hint: str) -> None:
        """For a module without weights."""
        spec = self.modules.pop(node.target)
        node.target = self._names.new_name(hint)
        self.modules[node.target] = spec

    def number(self, value: Any) -> float | None:
        """The value of a constant with one element, which training does not change."""
        while isinstance(value, Node) and value.calls("expand"):
            value = value.args[0]
        if not isinstance(value, Node) or value.kind != "tensor" or self.tensors[value.target]["trainable"]:
            return None
        is_assigned = any(user.calls("assign") for user in value.users)
        stored = self.state[value.target]
        return stored.item() if stored.numel() == 1 and not is_assigned else None

    def replace(self, old: Node, new: Node) -> None:
        """Let every user of `old` read `new`, which must not be computed from `old`."""
        old, new = old.current, new.current
        if old is new:
            return
        old.replacement = new
        for user in old.users:
            user.args = map_nodes(user.args, lambda node: node.current)
            user.kwargs = map_nodes(user.kwargs, lambda node: node.current)
            new.users[user] = None
        old.users = {}

    def live(self) -> list[Node]:
        """The nodes that the result needs, each after those that it reads, and otherwise in their first order."""
        needed = set(ancestors([self._end])) - {self._end}
        return ancestors(node for node in self.nodes if node in needed)

    def finish(self) -> tuple[Description, dict[str, Tensor]]:
        """The changed model. It keeps every input and tensor, so that its call and its `state_dict` stay."""
        live = [node for node in self.live() if node.kind != "input"]
        steps = [Step(node.name, node.kind, node.target, _plain(node.args), _plain(node.kwargs)) for node in live]
        used = {node.target for node in live if node.kind != "function"}
        modules = {name: spec for name, spec in self.modules.items() if name in used}
        tensors = {
            name: spec for name, spec in self.tensors.items() if name in used or name in self.description.tensors
        }
        state = {name: value for name, value in self.state.items() if name.partition(".")[0] in {*modules, *tensors}}
        result = _plain(self.result)
        return dataclasses.replace(
            self.description, modules=modules, tensors=tensors, steps=steps, result=result
        ), state

    def _add(self, node: Node) -> Node:
        self.nodes.append(node)
        for source in node.inputs:
            source.users[node] = None
        if node.kind == "function" and node.target not in _UNREPEATABLE:
            self._calls[repr([node.target, node.args])] = node
        return node

    def evaluate(self, node: Node) -> bool:
        """Whether the step ran or was left out. Loops need not end, and an assignment would change the model."""
        is_flow = node.kind == "module" and "$flow" in self.modules[node.target]
        if is_flow or node.calls("assign") or not all(source.samples for source in node.inputs):
            return True
        function = FUNCTIONS[node.target] if node.kind == "function" else build_module(self.modules[node.target])
        try:
            with torch.no_grad(), overriding(backend="reference"):  # No kernel is compiled for a sample.
                node.samples = [function(*_on_sample(node.args, i)) for i in range(self.num_samples)]
        except RUN_ERRORS:
            return False
        return True


def nodes_in(value: Any) -> Iterator[Node]:
    if isinstance(value, Node):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from nodes_in(item)


def map_nodes(value: Any, change: Callable[[Node], Any]) -> Any:
    if isinstance(value, Node):
        return change(value)
    if isinstance(value, dict):
        return {key: map_nodes(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_nodes(item, change) for item in value]
    return value


def ancestors(starts: Iterable[Node]) -> list[Node]:
    """`starts` and all that they are computed from, each after its inputs."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    for start in starts:
        pending = [(start.current, False)]
        while pending:
            node, inputs_done = pending.pop()
            if inputs_done:
                ordered.append(node)
            elif node not in seen:
                seen.add(node)
                pending.append((node, True))
                pending += [(source, False) for source in reversed(node.inputs)]
    return ordered


def resolved(value: Any, known: Mapping[str, Node]) -> Any:
    """A step's arguments with nodes in place of references."""
    if is_reference(value):
        return known[value["$"]]
    if isinstance(value, dict):
        return {key: resolved(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [resolved(item, known) for item in value]
    return value


def _plain(value: Any) -> Any:
    return map_nodes(value, lambda node: reference(node.name))


def _on_sample(args: list[Any], sample: int) -> list[Any]:
    return map_nodes(args, lambda node: node.samples[sample])
