"""A step's function as a person would spell it: `a + b`, `x.size(0)`, `torch.cat(...)`."""

import ast
from collections.abc import Callable

from torchgat import functional
from torchgat.export.source.constructors import dtype_expression
from torchgat.export.source.namespace import Namespace
from torchgat.export.source.syntax import call, literal
from torchgat.models.build import dtype_named
from torchgat.models.description import Step
from torchgat.models.functions import FUNCTIONS

_OPERATORS: dict[str, ast.operator] = {
    "add": ast.Add(),
    "subtract": ast.Sub(),
    "multiply": ast.Mult(),
    "divide": ast.Div(),
}
_ON_SIZES: dict[str, ast.operator] = {
    "+": ast.Add(),
    "-": ast.Sub(),
    "*": ast.Mult(),
    "//": ast.FloorDiv(),
    "%": ast.Mod(),
}
# Functions that are this method of their first argument.
_METHODS = {"size": "size", "select": "select", "take_at": "select", "detach": "detach"}
_POOLS: dict[str, Callable[..., object]] = {
    "sum": functional.segment_sum,
    "mean": functional.segment_mean,
    "prod": functional.segment_prod,
    "max": functional.segment_max,
    "min": functional.segment_min,
}
_TAKE_A_DIM = ("concat", "stack")


def spelled(step: Step, args: list[ast.expr], kwargs: dict[str, ast.expr], namespace: Namespace) -> ast.expr:
    """The call of `step`, whose arguments are already expressions."""
    idiom = None if kwargs else _idiom(step, args, namespace)
    return idiom or call(namespace.name_of(FUNCTIONS[step.target]), *args, **kwargs)


def _idiom(step: Step, args: list[ast.expr], namespace: Namespace) -> ast.expr | None:
    match step.target, step.args:
        case name, [_, _] if name in _OPERATORS:
            return ast.BinOp(args[0], _OPERATORS[name], args[1])
        case "bias_add", [_, _, False]:
            return ast.BinOp(args[0], ast.Add(), args[1])
        case ("matrix_product", [_, _, False, False]) | ("narrow_product", [_, _]):
            return ast.BinOp(args[0], ast.MatMult(), args[1])
        case "narrow_product", [_, _, _]:
            return ast.BinOp(ast.BinOp(args[0], ast.MatMult(), args[1]), ast.Add(), args[2])
        case "gather", [_, _, 0 | None, 0]:
            return call(namespace.name_of(functional.gather), *args[:2])
        case "size_arithmetic", [str(operator), _, _] if operator in _ON_SIZES:
            return ast.BinOp(args[1], _ON_SIZES[operator], args[2])
        case name, [_, _] if name in _TAKE_A_DIM:
            return call(namespace.name_of(FUNCTIONS[name]), args[0], dim=args[1])
        case "select" | "take_at", [_, 0, _]:
            return ast.Subscript(args[0], args[2])
        case "assign", [_, _]:
            return _method(args[0], "copy_", _method(args[1], "detach"))
        case name, [_, *_] if name in _METHODS:
            return _method(args[0], _METHODS[name], *args[1:])
        case "reverse_edges", [_]:
            return _method(args[0], "flip", literal(0))
        case "cast", [_, str(dtype)]:
            return _method(args[0], "to", dtype_expression(dtype_named(dtype)))
        case "pool", [_, _, _, str(kind)] if kind in _POOLS:
            return call(namespace.name_of(_POOLS[kind]), *args[:3])
        case "place_rows", [_, _, _]:
            return call(namespace.name_of(functional.segment_sum), *args)
    return None


def _method(owner: ast.expr, name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(owner, name), list(args), [])
