"""The functions that a description's steps may call. Their names are part of the file format."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.functional import components, edges, gather, pooling


def checked_input(value: Tensor | None, name: str, shape: list[int]) -> Tensor:
    """`value`, if it is there and has `shape`, in which -1 stands for any size."""
    if value is None:
        raise InputError(f"{name}: this model needs it, but it is missing")
    if not isinstance(value, Tensor):
        raise InputError(f"{name}: expected a tensor; torchgat.predict takes arrays")
    fits = value.dim() == len(shape)
    for axis, size in enumerate(shape):
        fits = fits and (size < 0 or value.size(axis) == size)
    if not fits:
        raise InputError(f"{name}: expected shape {shape} (-1 is any size), found {list(value.shape)}")
    return value


def graph_input(graph: dict[str, Tensor], key: str, shape: list[int]) -> Tensor:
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


def positions(rows: Tensor) -> Tensor:
    return torch.arange(rows.size(0), device=rows.device)


def append_loops(edge_index: Tensor, num_nodes: int) -> Tensor:
    return torch.cat([edge_index, torch.arange(num_nodes, device=edge_index.device).expand(2, num_nodes)], 1)


def append_zeros(rows: Tensor, count: int) -> Tensor:
    return torch.cat([rows, rows.new_zeros([count] + list(rows.shape[1:]))])


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "concat": torch.cat,
    "divide": torch.div,
    "multiply": torch.mul,
    "negative": torch.neg,
    "subtract": torch.sub,
    **{
        name: getattr(torch, name)
        for name in (
            *("abs", "add", "exp", "log", "log1p", "maximum", "mean", "minimum", "pow", "reshape", "select"),
            *("sqrt", "square", "squeeze", "stack", "sum", "unsqueeze"),
        )
    },
    **{
        function.__name__: function
        for function in (
            append_loops,
            append_zeros,
            cast,
            pooling.place_rows,
            pooling.pool,
            components.count_graphs,
            components.first_rows,
            components.ids_from_batch,
            components.ids_from_sizes,
            components.total_size,
            edges.reverse_edges,
            gather,
            positions,
            size,
        )
    },
}
