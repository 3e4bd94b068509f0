"""Ops that only compute shapes and constants, or give a tensor another shape without moving its elements."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from torchgat.convert.gat2018.terms import NotUnderstood, Number, Tensor, require
from torchgat.tfio.graph import Node

MAX_CONSTANT_SIZE = 64

# Each takes the node, then its inputs as arrays.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": lambda _, a, b: a + b,
    "AddV2": lambda _, a, b: a + b,
    "Sub": lambda _, a, b: a - b,
    "Mul": lambda _, a, b: a * b,
    "RealDiv": lambda _, a, b: a / b,
    "Cast": lambda node, a: a.astype(node.attrs["DstT"]),
    "Pack": lambda node, *parts: np.stack(parts, node.attrs.get("axis", 0)),
    "ConcatV2": lambda _, *parts: np.concatenate(parts[:-1], parts[-1].item()),
    "Range": lambda _, *bounds: np.array(range(*bounds)[: MAX_CONSTANT_SIZE + 1], np.int64),
    "Reshape": lambda _, a, shape: a.reshape(shape),
    "Prod": lambda node, a, axes: a.prod(tuple(axes.flat), keepdims=node.attrs.get("keep_dims", False)),
    "Gather": lambda _, a, indices: a[indices],
    "GatherV2": lambda _, a, indices, axis: a.take(indices, axis.item()),
    "Slice": lambda _, a, begin, size: a[begin.item() :][: None if size.item() < 0 else size.item()],
    "StridedSlice": lambda node, a, *bounds: a[slice_index(node, *bounds)],
}


def fold_numbers(node: Node, numbers: list[Number]) -> Number:
    require(node.op in _ARITHMETIC)
    with np.errstate(all="raise"):
        value = np.asarray(_ARITHMETIC[node.op](node, *(number.value for number in numbers)))
    require(value.size <= MAX_CONSTANT_SIZE)
    return Number(value, any(number.fed for number in numbers))


def slice_index(node: Node, begin: np.ndarray, end: np.ndarray, strides: np.ndarray) -> tuple[Any, ...]:
    """A StridedSlice as a NumPy index."""
    index: list[Any] = []
    for axis, (start, stop, step) in enumerate(zip(begin.tolist(), end.tolist(), strides.tolist(), strict=True)):
        if has_mask(node, "ellipsis", axis):
            index.append(...)
        elif has_mask(node, "new_axis", axis):
            index.append(None)
        elif has_mask(node, "shrink_axis", axis):
            index.append(start)
        else:
            start = None if has_mask(node, "begin", axis) else start
            index.append(slice(start, None if has_mask(node, "end", axis) else stop, step))
    return tuple(index)


def has_mask(node: Node, mask: str, axis: int) -> bool:
    return bool(node.attrs.get(f"{mask}_mask", 0) >> axis & 1)


RESHAPING_OPS = ("Reshape", "ExpandDims", "Squeeze", "Transpose", "StridedSlice")


def reshape(node: Node, tensor: Tensor, arguments: list[np.ndarray]) -> Tensor:
    """Apply one of `RESHAPING_OPS`, if it keeps every element in its place."""
    # NumPy works out the shape on a view of one element, which takes no memory.
    view = np.broadcast_to(False, tensor.shape)
    match node.op, arguments:
        case "Reshape", [shape]:
            view = view.reshape(shape)
        case "ExpandDims", [axis]:
            view = np.expand_dims(view, axis.item())
        case "Squeeze", []:
            view = view.squeeze(tuple(node.attrs.get("squeeze_dims", ())) or None)
        case "Transpose", [order]:
            long_axes = [axis % view.ndim for axis in order.tolist() if tensor.shape[axis] != 1]
            require(long_axes == sorted(long_axes), "swaps axes")
            view = view.transpose(order)
        case "StridedSlice", [begin, end, strides]:
            view = view[slice_index(node, begin, end, strides)]
            require((strides == 1).all() and view.size == math.prod(tensor.shape), "takes part of a tensor")
        case _:
            raise NotUnderstood
    return replace(tensor, shape=view.shape)


def has_shape(shape: tuple[int, ...], *expected: int) -> bool:
    """Whether the shapes are equal, leading axes of size 1 aside."""
    rank = max(len(shape), len(expected))
    return (1,) * (rank - len(shape)) + shape == (1,) * (rank - len(expected)) + expected
