"""The functions that a description's steps may call. Their names are part of the file format."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchgat.errors import InputError


def checked_input(value: Tensor | None, name: str, shape: list[int]) -> Tensor:
    """`value`, if it is there and has `shape`, in which -1 stands for any size."""
    if value is None:
        raise InputError(f"{name}: this model needs it, but it is missing")
    fits = value.dim() == len(shape)
    for axis, size in enumerate(shape):
        fits = fits and (size < 0 or value.size(axis) == size)
    if not fits:
        raise InputError(f"{name}: expected shape {shape} (-1 is any size), found {list(value.shape)}")
    return value


def graph_input(graph: dict[str, Tensor], key: str, shape: list[int]) -> Tensor:
    return checked_input(graph.get(key), key, shape)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": torch.add,
    "concat": torch.cat,
    "stack": torch.stack,
}
