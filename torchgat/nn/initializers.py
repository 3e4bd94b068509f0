"""Keras's weight initializers."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from torchgat.errors import InputError

# A name, or {"name": ..., **its arguments}.
Initializer = str | Mapping[str, Any]

# The spread of a unit normal cut at two deviations.
_TRUNCATED_STDDEV = 0.87962566103423978


@torch.no_grad()
def initialize(weight: Tensor, initializer: Initializer) -> None:
    """Fill `weight`, which is in Keras's layout: [..., inputs, outputs]."""
    arguments = {"name": initializer} if isinstance(initializer, str) else dict(initializer)
    name = arguments.pop("name", None)
    if name not in INITIALIZERS:
        raise InputError(f"initializer: expected one of {', '.join(INITIALIZERS)}, found {name!r}")
    if not weight.is_meta and weight.numel():
        INITIALIZERS[name](weight, **arguments)


def _truncated_normal(weight: Tensor, mean: float = 0.0, stddev: float = 0.05) -> Tensor:
    return torch.nn.init.trunc_normal_(weight).mul_(stddev).add_(mean)


def _variance_scaling(
    weight: Tensor, scale: float = 1.0, mode: str = "fan_in", distribution: str = "truncated_normal"
) -> Tensor:
    shape = weight.shape if weight.dim() > 1 else (weight.numel(),) * 2
    fan_in, fan_out = (size * math.prod(shape[:-2]) for size in shape[-2:])
    stddev = math.sqrt(scale / {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[mode])
    if distribution == "uniform":
        return weight.uniform_(-math.sqrt(3) * stddev, math.sqrt(3) * stddev)
    if distribution == "untruncated_normal":
        return weight.normal_(0, stddev)
    return _truncated_normal(weight, 0, stddev / _TRUNCATED_STDDEV)


def _orthogonal(weight: Tensor, gain: float = 1.0) -> Tensor:
    matrix = weight.new_empty(weight.numel() // weight.size(-1), weight.size(-1))
    return weight.copy_(torch.nn.init.orthogonal_(matrix, gain).view(weight.shape))


_FAMILIES = {"glorot": (1.0, "fan_avg"), "he": (2.0, "fan_in"), "lecun": (1.0, "fan_in")}

INITIALIZERS: dict[str, Callable[..., Tensor]] = {
    "zeros": Tensor.zero_,
    "ones": lambda weight: weight.fill_(1),
    "constant": lambda weight, value=0.0: weight.fill_(value),
    "identity": lambda weight, gain=1.0: weight.copy_(gain * torch.eye(weight.size(0), weight.size(1))),
    "orthogonal": _orthogonal,
    "random_normal": lambda weight, mean=0.0, stddev=0.05: weight.normal_(mean, stddev),
    "random_uniform": lambda weight, minval=-0.05, maxval=0.05: weight.uniform_(minval, maxval),
    "truncated_normal": _truncated_normal,
    "variance_scaling": _variance_scaling,
    **{
        f"{family}_{kind}": functools.partial(_variance_scaling, scale=scale, mode=mode, distribution=kind)
        for family, (scale, mode) in _FAMILIES.items()
        for kind in ("uniform", "normal")
    },
}
