"""Spellings of torch ops that every ONNX runtime computes correctly."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# An operand with one label per axis. An axis under "..." is labelled by its distance from the ellipsis's end.
Term = tuple[Tensor, list[str]]


def einsum_without_einsum(equation: str, tensors: Sequence[Tensor]) -> Tensor:
    """`torch.einsum` as transposes, products and sums: several importers lack ONNX's Einsum."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = [_without_repeats(t, _labels(text, t.dim())) for text, t in zip(inputs.split(","), tensors, strict=True)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in set(inputs) if c.isalpha() and inputs.count(c) == 1))
    elided = max(sum(label.isdigit() for label in labels) for _, labels in terms)
    wanted = _labels(output, elided + len(output.replace("...", "")))
    term = terms.pop(0)
    while terms:
        other = terms.pop(0)
        term = _contract(term, other, {*wanted, *(label for _, labels in terms for label in labels)})
    return _arranged(_summed(term, set(wanted)), wanted)


def _labels(text: str, rank: int) -> list[str]:
    before, dots, after = text.partition("...")
    elided = rank - len(before) - len(after) if dots else 0
    return [*before, *map(str, range(elided, 0, -1)), *after]


def _without_repeats(tensor: Tensor, labels: list[str]) -> Term:
    """Take the diagonal wherever a label repeats."""
    for axis in reversed(range(len(labels))):
        first = labels.index(labels[axis])
        if first != axis:
            steps = torch.arange(tensor.size(axis))
            row, column = (steps.reshape([-1] + [1] * (tensor.dim() - 1 - a)) for a in (first, axis))
            tensor = torch.where(row == column, tensor, 0).sum(axis)
            labels = labels[:axis] + labels[axis + 1 :]
    return tensor, labels


def _contract(left: Term, right: Term, kept: set[str]) -> Term:
    left, right = _summed(left, kept | set(right[1])), _summed(right, kept | set(left[1]))
    rows = [label for label in left[1] if label not in right[1]]
    columns = [label for label in right[1] if label not in left[1]]
    batch = [label for label in left[1] if label in right[1] and label in kept]
    inner = [label for label in left[1] if label in right[1] and label not in kept]
    if not (rows and columns and inner):
        labels = batch + rows + columns + inner
        return _summed((_arranged(left, labels) * _arranged(right, labels), labels), kept)
    # A matrix product, since multiplying first would hold rows x columns x inner numbers.
    a, b = _arranged(left, batch + rows + inner), _arranged(right, batch + inner + columns)
    row_sizes, column_sizes = a.shape[len(batch) : -len(inner)], b.shape[-len(columns) :]
    depth = math.prod(a.shape[-len(inner) :])
    a = a.reshape(*a.shape[: len(batch)], math.prod(row_sizes), depth)
    product = a @ b.reshape(*b.shape[: len(batch)], depth, math.prod(column_sizes))
    return product.reshape(*product.shape[:-2], *row_sizes, *column_sizes), batch + rows + columns


def _summed(term: Term, kept: set[str]) -> Term:
    tensor, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return tensor.sum(axes) if axes else tensor, [label for label in labels if label in kept]


def _arranged(term: Term, order: list[str]) -> Tensor:
    """The term with its axes in `order`, and of size 1 where it lacks a label."""
    tensor, labels = term
    axes = [labels.index(label) for label in order if label in labels]
    if axes != sorted(axes):  # A copy, as reshaping a permuted view would tie the graph to whether a size is 1.
        tensor = tensor.permute(axes).clone(memory_format=torch.contiguous_format)
    for axis, label in enumerate(order):
        if label not in labels:
            tensor = tensor.unsqueeze(axis)
    return tensor


class PortableSpellings(TorchFunctionMode):
    """Respells calls as a model is captured, which spares a second pass over its graph."""

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func is torch.einsum and isinstance(args[0], str):
            return einsum_without_einsum(args[0], args[1] if isinstance(args[1], list | tuple) else args[1:])
        return func(*args, **kwargs or {})
