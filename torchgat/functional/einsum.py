"""Einstein summation."""

import torch
from torch import Tensor

from torchgat.errors import InputError


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """`tf.einsum`. "...ik,ki->...i" scores features [E, H, C] with a kernel [C, H], one number per head."""
    try:
        _check_as_tensorflow_does(equation, operands)
        return torch.einsum(equation, *operands)
    except (RuntimeError, ValueError) as error:
        shapes = [list(operand.shape) for operand in operands]
        raise InputError(f"einsum: {equation!r} does not fit operands of shapes {shapes}: {error}") from error


def _check_as_tensorflow_does(equation: str, operands: tuple[Tensor, ...]) -> None:
    """torch would broadcast a labelled axis of size 1, and sum away an ellipsis that the result leaves out."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    for term, operand in zip(inputs.split(","), operands, strict=False):
        before, dots, after = term.partition("...")
        if dots and arrow and "..." not in output and operand.dim() > len(before + after):
            raise ValueError("the result needs an ellipsis too")
        labelled = [*zip(before, operand.shape, strict=False), *zip(after[::-1], operand.shape[::-1], strict=False)]
        for label, size in labelled:
            if sizes.setdefault(label, size) != size:
                raise ValueError(f"{label!r} stands for both {sizes[label]} and {size}")
