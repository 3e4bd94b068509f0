"""Runs the op rules over a flat graph."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from torchgat.convert.ops.gradients import apply_custom_gradient, has_custom_gradient
from torchgat.convert.ops.inline import MAX_CALL_DEPTH, as_call, check_supported, inline_calls, origin, schedule
from torchgat.convert.ops.op import Op, Rule
from torchgat.convert.ops.rules import RULES
from torchgat.convert.ops.rules.variables import VARIABLE_OPS, WRITERS
from torchgat.convert.ops.unsigned import apply_with_unsigned_types
from torchgat.convert.ops.values import Tensor, Variable, View, dtype_of, rank_of
from torchgat.errors import InputError, UnsupportedError
from torchgat.limits import Budget
from torchgat.models.program import Program
from torchgat.tfio.graph import Function, Node, Port

_VIEWS = ("Reshape", "ExpandDims", "Squeeze", "StopGradient")
_DEAD = object()  # An output of a TF1 branch that is known not to run.


class Interpreter:
    def __init__(self, functions: Mapping[str, Function], constant_bytes: Budget) -> None:
        self._functions, self._depth, self._constant_bytes = functions, 0, constant_bytes
        self.origins: dict[str, Node] = {}  # The node that each step outside control flow was made for.

    def evaluate(
        self,
        scheduled: list[Node],
        fed: Mapping[Port, Any],
        outputs: list[Port],
        program: Program,
        weight: Callable[[Op], Any] = lambda op: None,
    ) -> list[Any]:
        """`weight(op)` gives a variable node's `Variable`, or the value of a constant that is really a weight."""
        values: dict[Port, Any] = dict(fed)
        # For tensors inside TF1 conditionals: the side of each predicate on which they exist.
        sides: dict[Port, dict[Tensor, bool]] = {}
        for node in scheduled:
            first_step = len(program.steps)
            self._translate(Op(node, program, self), values, sides, weight)
            if self._depth == 0:
                self.origins |= {step.name: node for step in program.steps[first_step:]}
        if faulty := next((port for port in outputs if values.get(port, _DEAD) is _DEAD or port in sides), None):
            raise UnsupportedError(
                f"{faulty.node}:{faulty.output} is no tensor, or exists on one side of a condition only"
            )
        return [_read(values[port]) for port in outputs]

    def _translate(
        self, op: Op, values: dict[Port, Any], sides: dict[Port, dict[Tensor, bool]], weight: Callable[[Op], Any]
    ) -> None:
        """Add one node's steps to its program, and its outputs to `values` and `sides`."""
        node = op.node
        ports = [*node.inputs, *(Port(name) for name in node.control_inputs if Port(name) in values)]
        if absent := next((port for port in node.inputs if port not in values), None):
            raise op.unsupported(f"its input {absent.node}:{absent.output} is not computed, or is part of a loop")
        side = {key: value for port in ports for key, value in sides.get(port, {}).items()}
        try:
            results = _run(op, weight, ports, values, sides, side)
        except InputError as error:
            raise op.unsupported(str(error)) from None
        for position, (result, own_side) in enumerate(results):
            if node.op == "Const" and isinstance(result, np.ndarray) and any(result.strides):
                self._constant_bytes.spend(result.nbytes)
            values.setdefault(Port(node.name, position), result)
            if own_side:
                sides[Port(node.name, position)] = own_side

    def run(self, name: str, arguments: list[Any], program: Program) -> list[Any]:
        nodes, ports = as_call(self._function(name))
        outputs = [Port("call", position) for position in range(len(self._functions[name].outputs))]
        if len(arguments) != len(ports):
            raise UnsupportedError(f"the function {name!r} takes {len(ports)} arguments, and is given {len(arguments)}")
        if self._depth > MAX_CALL_DEPTH:
            raise UnsupportedError(f"control flow is nested more than {MAX_CALL_DEPTH} deep")
        scheduled = schedule(inline_calls(nodes, self._functions, ["call"]), outputs, ports)
        check_supported(scheduled, self._functions, advice="")
        self._depth += 1
        try:
            return self.evaluate(scheduled, dict(zip(ports, arguments, strict=True)), outputs, program)
        finally:
            self._depth -= 1

    def unchanged_arguments(self, name: str) -> set[int]:
        nodes, ports = as_call(self._function(name))
        flat = inline_calls(nodes, self._functions, ["call"])
        return {i for i, port in enumerate(ports) if origin(flat, Port("call", i)) == port}

    def _function(self, name: str) -> Function:
        if name not in self._functions:
            raise UnsupportedError(f"the file does not hold the function {name!r}")
        return self._functions[name]


def _run(
    op: Op,
    weight: Callable[[Op], Any],
    ports: list[Port],
    values: dict[Port, Any],
    sides: dict[Port, dict[Tensor, bool]],
    side: dict[Tensor, bool],
) -> list[tuple[Any, dict[Tensor, bool]]]:
    node = op.node
    inputs = [values[port] for port in node.inputs]
    if node.op == "Merge":
        return [_merge(op, [(values[p], sides.get(p, {})) for p in node.inputs if values[p] is not _DEAD])]
    if any(values[port] is _DEAD for port in ports):
        return [(_DEAD, {})] * max(8, len(inputs))
    if node.op == "Switch":
        op.check(len(inputs) == 2 and rank_of(_read(inputs[1])) in (0, None), "it needs a value and one condition")
        return _switch(inputs[0], _read(inputs[1]), side)
    if node.op in WRITERS and side:
        raise op.unsupported("it changes a variable inside a conditional")
    if node.op == "Placeholder":
        raise op.unsupported("nothing is fed to it; name it in inputs=")
    if (node.op in VARIABLE_OPS or node.op == "Const") and (found := weight(op)) is not None:
        return [(found, side)]
    op.check(node.op in RULES, "it is a variable that the model does not hold")
    results = _apply_rule(op, inputs)
    return [(_with_recorded_rank(node, position, result), side) for position, result in enumerate(results)]


def _apply_rule(op: Op, inputs: list[Any]) -> list[Any]:
    """What a rule may rely on is checked here, so that any other exception from it is a fault of ours."""
    node, rule = op.node, RULES[op.node.op]
    op.check(_takes(rule, len(inputs)), f"it has {len(inputs)} inputs")
    if node.op in WRITERS:
        op.check(type(inputs[0]) is Variable, "its first input is no variable")
        return [apply_with_unsigned_types(rule, op, [inputs[0], *map(_read, inputs[1:])])]
    if node.op in _VIEWS and type(inputs[0]) is Variable:
        return [View(lambda: rule(op, *map(_read, inputs)))]
    # An Identity hands on a resource's handle, and shares a ref variable's buffer: later changes show through it.
    if node.op not in ("Identity", "IdentityN") or has_custom_gradient(node):
        inputs = [_read(value) for value in inputs]
    results = apply_with_unsigned_types(rule, op, inputs)
    results = results if isinstance(results, list) else [results]
    return apply_custom_gradient(op, inputs, results) if has_custom_gradient(node) else results


@functools.lru_cache(1024)
def _takes(rule: Rule, num_inputs: int) -> bool:
    try:
        inspect.signature(rule).bind("op", *range(num_inputs))
    except TypeError:
        return False
    return True


def _read(value: Any) -> Any:
    return value.read() if isinstance(value, Variable) else value


def _switch(data: Any, predicate: Any, side: dict[Tensor, bool]) -> list[tuple[Any, dict[Tensor, bool]]]:
    if isinstance(predicate, np.ndarray):
        return [(data if bool(predicate) == holds else _DEAD, side) for holds in (False, True)]
    return [(data, {**side, predicate: holds}) for holds in (False, True)]


def _merge(op: Op, live: list[tuple[Any, dict[Tensor, bool]]]) -> tuple[Any, dict[Tensor, bool]]:
    """Where the predicate is known only at run time, both branches are computed and one is chosen."""
    if len(live) < 2:
        return live[0] if live else (_DEAD, {})
    (first, sides), (second, other_sides) = live[:2]
    predicates = [key for key, holds in sides.items() if other_sides.get(key, holds) != holds]
    if len(live) != 2 or len(predicates) != 1:
        raise op.unsupported("it does not join the two sides of one condition")
    (predicate,) = predicates
    if_true, if_false = map(_read, (first, second) if sides[predicate] else (second, first))
    rank = rank_of(if_true) if rank_of(if_true) == rank_of(if_false) else None
    chosen = op.emit("choose", predicate, if_true, if_false, rank=rank, dtype=dtype_of(if_true))
    return chosen, {key: holds for key, holds in {**sides, **other_sides}.items() if key is not predicate}


def _with_recorded_rank(node: Node, position: int, value: Any) -> Any:
    if not isinstance(value, Tensor) or value.shape is not None:
        return value
    shapes = node.attrs.get("_output_shapes")
    if not isinstance(shapes, list) or position >= len(shapes) or not isinstance(shapes[position], tuple):
        return value
    return dataclasses.replace(value, shape=(None,) * len(shapes[position]))
