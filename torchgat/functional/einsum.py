"""Einstein summation."""

import torch
from torch import Tensor

from torchgat.errors import InputError


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """`tf.einsum`. "...ik,ki->...i" scores features [E, H, C] with a kernel [C, H], one number per head."""
    try:
        return torch.einsum(equation, *operands)
    except (RuntimeError, ValueError) as error:
        shapes = [list(operand.shape) for operand in operands]
        raise InputError(f"einsum: {equation!r} does not fit operands of shapes {shapes}: {error}") from error
