"""Dropout of node features, which costs more than the attention itself on inputs such as bags of words.

torch draws its CPU mask one number at a time. Here the mask of a large input is a hash of a seed and each
element's position. It is thus never stored, and a mostly zero input gets the same mask from its non-zeros alone.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.functional.backend import is_plain_cpu_float, requested_backend
from torchgat.functional.dropout import draw_seed, drop_weights
from torchgat.kernels import allocation

MIN_HASHED_ELEMENTS = 2**15
MAX_HASHED_ELEMENTS = 2**32
MAX_SPARSE_DENSITY = 0.125
SAMPLED_ROWS = 32

_library = torch.library.Library("torchgat", "FRAGMENT")
_library.define("drop(Tensor x, float rate, Tensor seed) -> Tensor")
_library.define(
    "dropped_product(Tensor factor, Tensor places, Tensor values, int rows, bool transposed, float rate, Tensor seed)"
    " -> Tensor"
)


def drop_features(x: Tensor, rate: float) -> Tensor:
    """`torch.nn.functional.dropout` in training, with a faster mask where there is one."""
    if not torch.jit.is_scripting() and is_hashed(x, 1):
        seed = draw_seed(x.device)
        if requested_backend() == "reference":
            return drop_weights(x.reshape(-1, 1), rate, seed).view(x.shape)
        return _dropped(x, rate, seed)
    return torch.nn.functional.dropout(x, rate)


@torch.jit.unused
def _dropped(x: Tensor, rate: float, seed: Tensor) -> Tensor:
    return _Drop.apply(x, rate, seed)


class _Drop(torch.autograd.Function):
    """The operator `drop` without its dispatch, which takes longer than a small batch's mask."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, seed: Tensor) -> Tensor:
        ctx.options = rate, seed
        return _drop(x, rate, seed)

    @staticmethod
    def backward(ctx: Any, d_dropped: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or not is_plain_cpu_float(d_dropped):
            return _drop_gradient(ctx, d_dropped)
        return _drop(d_dropped, *ctx.options), None, None


@torch.jit.unused
def is_sparse_input(x: Tensor, masks: int) -> bool:
    """Whether `project_sparse` suits `x`. It gives no gradient for `x`, whose zeros would have one too."""
    if not is_hashed(x, masks) or x.dim() != 2 or (x.requires_grad and torch.is_grad_enabled()):
        return False
    if requested_backend() == "reference" or torch.is_autocast_enabled("cpu"):
        return False
    sample = x.detach().numpy()[:: max(1, x.size(0) // SAMPLED_ROWS)]
    return bool(np.count_nonzero(sample != 0) <= MAX_SPARSE_DENSITY * sample.size)


@torch.jit.unused
def project_sparse(x: Tensor, weights: list[Tensor], rate: float, masks: int) -> list[Tensor]:
    """`drop_features(x) @ weight.T` for each weight [masks * C, F], all under the same mask.

    With several masks, x [N, F] is dropped as [N, masks, F], and each copy meets its own C rows of a weight.
    """
    flat = x.detach().reshape(-1).numpy()
    places = np.flatnonzero(flat != 0)
    entries = torch.from_numpy(places), torch.from_numpy(flat[places])
    seed = draw_seed(x.device)
    factors = [weight.t().reshape(x.size(1), masks, -1) for weight in weights]
    product = torch.ops.torchgat.dropped_product.default
    return [product(factor, *entries, x.size(0), False, rate, seed).flatten(1) for factor in factors]


@torch.jit.unused
def is_hashed(x: Tensor, masks: int) -> bool:
    """Whether the mask of `x` is a hash, and not torch's."""
    return is_plain_cpu_float(x) and MIN_HASHED_ELEMENTS <= x.numel() * masks <= MAX_HASHED_ELEMENTS


def _drop(x: Tensor, rate: float, seed: Tensor) -> Tensor:
    from torchgat.kernels.cpu import features  # Loads numba.

    if x.dtype != torch.float32:
        raise InputError(f"x: expected float32, found {x.dtype}")
    dropped = allocation.empty(*x.shape)
    features.drop(x.resolve_neg().contiguous(), rate, seed.tolist(), dropped)
    return dropped


def _dropped_product(
    factor: Tensor, places: Tensor, values: Tensor, rows: int, transposed: bool, rate: float, seed: Tensor
) -> Tensor:
    from torchgat.kernels.cpu import features

    result = factor.new_zeros(rows, *factor.shape[1:])
    given, made = factor.detach().contiguous().numpy(), result.numpy()
    per_node, per_feature = (given, made) if transposed else (made, given)
    features.add_product(places.numpy(), values.numpy(), rate, seed.tolist(), per_node, per_feature, transposed)
    return result


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.input_rows, ctx.options = len(inputs[0]), inputs[1:]


# Both ops are linear, so each is its own gradient, to any order.
def _drop_gradient(ctx: Any, d_dropped: Tensor) -> tuple[Tensor | None, ...]:
    return torch.ops.torchgat.drop.default(d_dropped, *ctx.options), None, None


def _product_gradient(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
    places, values, _, transposed, rate, seed = ctx.options
    product = torch.ops.torchgat.dropped_product.default
    return product(d_result, places, values, ctx.input_rows, not transposed, rate, seed), *[None] * 6


_library.impl("drop", _drop, "CPU")
_library.impl("dropped_product", _dropped_product, "CPU")
torch.library.register_autograd("torchgat::drop", _drop_gradient, setup_context=_save, lib=_library)
torch.library.register_autograd("torchgat::dropped_product", _product_gradient, setup_context=_save, lib=_library)
