"""What decides between a kernel and plain torch, whatever the op."""

import os

import torch

from torchgat.errors import InputError


def requested_backend() -> str:
    """The user's choice, "fused" or "reference", or "" to leave it to each op."""
    backend = os.environ.get("TORCHGAT_BACKEND", "")
    if backend not in ("", "fused", "reference"):
        raise InputError(f"TORCHGAT_BACKEND: expected 'fused' or 'reference', found {backend!r}")
    return backend


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode gradients are at work, for which the kernels have no rules."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
