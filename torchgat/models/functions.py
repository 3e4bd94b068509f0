"""The functions that a description's steps may call. Their names are part of the file format."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.functional import components, edges, gather, gather_nd, pooling, scatter, segment
from torchgat.models.ops import graph_inputs, lists, math, neural, segments, shapes, sparse


def checked_input(value: Tensor | None, name: str, shape: list[int] | None) -> Tensor:
    """`value`, if it is there and has `shape`, in which -1 stands for any size."""
    if value is None:
        raise InputError(f"{name}: this model needs it, but it is missing")
    if not isinstance(value, Tensor):
        raise InputError(f"{name}: expected a tensor; torchgat.predict takes arrays")
    if shape is None:
        return value
    fits = value.dim() == len(shape)
    for axis, size in enumerate(shape):
        fits = fits and (size < 0 or value.size(axis) == size)
    if not fits:
        raise InputError(f"{name}: expected shape {shape} (-1 is any size), found {list(value.shape)}")
    return value


def graph_input(graph: dict[str, Tensor], key: str, shape: list[int] | None) -> Tensor:
    return checked_input(graph.get(key), key, shape)


def cast(x: Tensor, dtype: str) -> Tensor:
    """By name, since a description is JSON."""
    dtypes = {
        "bool": torch.bool,
        "uint8": torch.uint8,
        "int8": torch.int8,
        "int16": torch.int16,
        "int32": torch.int32,
        "int64": torch.int64,
        "float16": torch.float16,
        "bfloat16": torch.bfloat16,
        "float32": torch.float32,
        "float64": torch.float64,
    }
    return x.to(dtypes[dtype])


def size(x: Tensor, axis: int) -> int:
    return x.size(axis)


def select(x: Tensor, axis: int, index: int) -> Tensor:
    """Importing PyG replaces `torch.select` with a function that does not script."""
    return x.select(axis, index)


def positions(rows: Tensor) -> Tensor:
    return torch.arange(rows.size(0), device=rows.device)


def append_loops(edge_index: Tensor, num_nodes: int) -> Tensor:
    return torch.cat([edge_index, torch.arange(num_nodes, device=edge_index.device).expand(2, num_nodes)], 1)


def append_zeros(rows: Tensor, count: int) -> Tensor:
    return torch.cat([rows, rows.new_zeros([count] + list(rows.shape[1:]))])


def _defined_in(module: ModuleType) -> dict[str, Callable[..., Any]]:
    functions = inspect.getmembers(module, inspect.isfunction)
    return {name: function for name, function in functions if function.__module__ == module.__name__ and name[0] != "_"}


_TORCH = """abs acos acosh add argmax argmin asin asinh atan atan2 atanh ceil clone cos cosh eq erf erfc exp expm1 flip
    floor fmod ge gt isfinite isinf isnan le log log1p logical_and logical_not logical_or lt maximum mean minimum ne
    nonzero ones_like permute pow reciprocal relu remainder reshape round rsqrt sigmoid sign sin sinh sqrt square
    squeeze stack sum tan tanh unsqueeze where zeros_like"""
_OURS = (
    *(append_loops, append_zeros, cast, checked_input, graph_input, positions, select, size),
    *(edges.reverse_edges, gather, gather_nd, pooling.place_rows, pooling.pool, scatter.scatter, scatter.scatter_at),
    *(scatter.scatter_nd, segment.segment_max, segment.segment_min, segment.segment_prod, segment.segment_sum),
)

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _TORCH.split()},
    **{
        name: getattr(torch.nn.functional, name)
        for name in ("elu", "leaky_relu", "relu6", "selu", "softplus", "softsign")
    },
    **{"concat": torch.cat, "divide": torch.div, "multiply": torch.mul, "negative": torch.neg, "subtract": torch.sub},
    **{function.__name__: function for function in _OURS},
    **{
        name: function
        for module in (components, graph_inputs, lists, math, neural, segments, shapes, sparse)
        for name, function in _defined_in(module).items()
    },
}
