"""The functions that a description's steps may call. Their names are part of the file format."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.functional import components, edges, gather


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


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": torch.add,
    "concat": torch.cat,
    "select": torch.select,
    "squeeze": torch.squeeze,
    "stack": torch.stack,
    "unsqueeze": torch.unsqueeze,
    **{
        function.__name__: function
        for function in (
            cast,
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
