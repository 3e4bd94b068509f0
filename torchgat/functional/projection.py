"""The dense products around attention, arranged for large graphs on the CPU. Captured graphs get the plain form."""

from typing import Any

import torch
from torch import Tensor

from torchgat.functional.backend import is_plain_cpu_float, requested_backend
from torchgat.functional.dense import MIN_ROWS, fused_linear, suits_dense_kernel
from torchgat.functional.indices import is_eager
from torchgat.kernels import allocation

MIN_BLOCK_PRODUCT_ELEMENTS = 2**14
MAX_BLOCK_PRODUCT_HEADS = 16


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, which for many rows is faster, with a large result in huge pages."""
    if not torch.jit.is_scripting() and _has_many_plain_rows(x, weight, bias):
        return plain_linear(x, weight, bias)
    return torch.nn.functional.linear(x, weight, bias)


@torch.jit.unused
def plain_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`linear` for a matrix of plain floats on the CPU, which it does not check."""
    if suits_dense_kernel(x, weight, bias):
        return fused_linear(x, weight, bias)
    if x.shape[0] * weight.shape[0] * x.itemsize < allocation.MIN_ADVISED_BYTES:
        return torch.nn.functional.linear(x, weight, bias)
    result = allocation.empty(x.size(0), weight.size(0))
    return result.addmm_(x, weight.t(), beta=0) if bias is None else result.copy_(bias).addmm_(x, weight.t())


def scaled_linear(x: Tensor, weight: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """`scale * linear(...)`, which for more rows than inputs is cheaper done on the weights."""
    return linear(x, weight * scale, None if bias is None else bias * scale)


def add_bias(rows: Tensor, bias: Tensor) -> Tensor:
    """`rows + bias` for a bias in the shape of one row, with a large result in huge pages."""
    if not torch.jit.is_scripting() and _is_large(rows, bias):
        return _sum_in_huge_pages(rows, bias)
    return rows + bias


def head_dots(
    values: Tensor, first: Tensor, second: Tensor, x: Tensor | None = None, weight: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """values [N, H, C] times each of two weights [H, C], summed over C -> two of [N, H].

    Where `values` is `linear(x, weight)`, passing those lets a narrower `x` stand in for it.
    """
    if not torch.jit.is_scripting() and _suits_block_product(values, first, second):
        # One product with a block-diagonal matrix, in place of six passes over `values` forward and backward.
        heads = values.size(1)
        blocks = torch.eye(heads, dtype=values.dtype, device=values.device).unsqueeze(2)
        matrix = torch.cat([blocks * first, blocks * second]).flatten(1)
        if x is not None and weight is not None and weight.size(1) < weight.size(0) < x.size(0):
            dots = linear(x, matrix @ weight)
        else:
            dots = linear(values.flatten(1), matrix)
        return dots[:, :heads], dots[:, heads:]
    return (values * first).sum(2), (values * second).sum(2)


@torch.jit.unused
def _has_many_plain_rows(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return (
        is_eager()
        and x.dim() == 2
        and x.shape[0] >= MIN_ROWS
        and is_plain_cpu_float(x)
        and is_plain_cpu_float(weight)
        and (bias is None or is_plain_cpu_float(bias))
        and not torch.is_autocast_enabled("cpu")
        and requested_backend() != "reference"
    )


@torch.jit.unused
def _suits_block_product(values: Tensor, first: Tensor, second: Tensor) -> bool:
    return (
        is_eager()
        and values.numel() >= MIN_BLOCK_PRODUCT_ELEMENTS
        and is_plain_cpu_float(values)
        and values.size(1) <= MAX_BLOCK_PRODUCT_HEADS
        and first.dtype == second.dtype == values.dtype
        and not torch.is_autocast_enabled("cpu")
    )


@torch.jit.unused
def _is_large(rows: Tensor, bias: Tensor) -> bool:
    return (
        is_eager()
        and rows.nbytes >= allocation.MIN_ADVISED_BYTES
        and is_plain_cpu_float(rows)
        and is_plain_cpu_float(bias)
    )


@torch.jit.unused
def _sum_in_huge_pages(rows: Tensor, bias: Tensor) -> Tensor:
    return _AddBias.apply(rows, bias)


class _AddBias(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, bias: Tensor) -> Tensor:
        return torch.add(rows, bias, out=allocation.empty(*rows.shape))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, gradient.sum(0)
