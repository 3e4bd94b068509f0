"""What we ask of torch that has no public name. Look here first when a new release of torch breaks something."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

_PLAIN_TYPES = (Tensor, nn.Parameter)


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode gradients are at work, for which the kernels have no rules."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def is_intercepted() -> bool:
    """Whether a dispatch mode is to see every operator, as when tensors are faked or operations counted."""
    return torch._C._len_torch_dispatch_stack() > 0


def is_in_memory(tensor: Tensor) -> bool:
    """Whether `tensor` is its own numbers, and not a subclass or a batch under `vmap`."""
    return type(tensor) in _PLAIN_TYPES and torch._C._has_storage(tensor)


def has_hooks(module: nn.Module) -> bool:
    """Whether a call of `module` is more than its class's `forward`: by its hooks, all modules', or a replacement."""
    own = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return bool(own or nn.modules.module._has_any_global_hook() or "forward" in module.__dict__)


def own_parts(module: nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """A module's parameters and its submodules by name. Reading each as an attribute takes ten times as long."""
    return module._parameters, module._modules


class ChangeWatch:
    """Tells whether a tensor or a view of it was changed in place, and does not keep its memory alive."""

    _NOTHING = torch.empty(0, dtype=torch.float32, device="cpu")

    def __init__(self, tensor: Tensor) -> None:
        self._alias = tensor.detach()
        self._alias.data = self._NOTHING  # It goes on sharing the count of changes.
        self._count = self._alias._version

    def saw_change(self) -> bool:
        return self._alias._version != self._count


def native_library() -> str:
    """The file of torch's extension module, through which the libraries that it links to are found."""
    return str(torch._C.__file__)


def without_compiler(module: nn.Module) -> nn.Module:
    """The module that `torch.compile` has wrapped, or any other one itself."""
    compiler = sys.modules.get("torch._dynamo.eval_frame")  # Importing it takes a second.
    if compiler is not None and isinstance(module, compiler.OptimizedModule):
        return module._orig_mod
    return module
