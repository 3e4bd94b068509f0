"""The way to the kernel for dense layers, and its gradients."""

import functools
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torchgat.functional.backend import is_plain_cpu_float

# The kernel's tiles are shaped for these registers.
_HAS_KERNEL = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
# With fewer rows, a call from Python costs more than it saves. Larger weights do not stay in the cache.
MIN_ROWS, MIN_ROWS_PER_OUTPUT = 512, 4
MAX_WEIGHTS = 2**17


def suits_dense_kernel(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """For plain floats on the CPU, which it does not check. A misfit shape is left for torch to name."""
    if not _HAS_KERNEL or x.dim() != 2 or weight.dim() != 2:
        return False
    (rows, width), (outputs, inputs) = x.shape, weight.shape
    fits = width == inputs and (bias is None or bias.shape == (outputs,))
    return fits and rows >= max(MIN_ROWS, MIN_ROWS_PER_OUTPUT * outputs) and 0 < inputs * outputs <= MAX_WEIGHTS


@functools.cache
def dense_kernel() -> ModuleType:
    from torchgat.kernels.cpu import dense  # Loads numba.

    return dense


def fused_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`torch.nn.functional.linear` for tensors that `suits_dense_kernel`."""
    if torch.is_grad_enabled():
        return _Linear.apply(x, weight, bias)
    return dense_kernel().forward(x, [(weight, bias)])[0]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # As torch does, it keeps only what a wanted gradient reads.
        of_x, of_weight, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if of_weight else None, weight if of_x else None)
        return dense_kernel().forward(x, [(weight, bias)])[0]

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        of_x, of_weight, of_bias = ctx.needs_input_grad
        if of_weight and not torch.is_grad_enabled() and is_plain_cpu_float(d_result):
            d_x, ((d_weight, d_bias),) = dense_kernel().backward([d_result], x, [weight] if of_x else None)
            return d_x, d_weight, d_bias if of_bias else None
        return (
            d_result.mm(weight) if of_x else None,
            d_result.t().mm(x) if of_weight else None,
            d_result.sum(0) if of_bias else None,
        )
