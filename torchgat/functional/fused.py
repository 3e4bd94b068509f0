"""The way to the fused kernels, and their gradients."""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torchgat.functional import operators
from torchgat.functional.reference import on_reference
from torchgat.kernels.cpu import variant as cpu_variant
from torchgat.kernels.cuda import support as cuda_support
from torchgat.kernels.operands import Operands, Options
from torchgat.kernels.torch_internals import ChangeWatch, is_in_memory, is_intercepted

_EDGE_FEATURES = Operands._fields.index("edge_features")


def has_kernel(operands: Operands) -> bool:
    """Whether the operands are float32 on one device, which has a kernel for their sizes."""
    on_cpu = operands.query.is_cpu
    for tensor in operands.features:
        if tensor is not None and (tensor.dtype != torch.float32 or tensor.is_cpu != on_cpu):
            return False
    if on_cpu:
        return operands.senders.is_cpu and operands.receivers.is_cpu and cpu_variant.has_kernel(operands)
    return operands.query.is_cuda and cuda_support.has_kernel(operands)


def projects_in_kernel(edge_features: Tensor) -> bool:
    most = cpu_variant.MAX_EDGE_FEATURES if edge_features.is_cpu else cuda_support.MAX_EDGE_FEATURES
    return 0 < edge_features.shape[1] <= most


def fused_attention(operands: Operands, options: Options) -> Tensor:
    """The reference for checked float32 operands, with nothing stored per edge. Checks the indices itself."""
    if torch.compiler.is_compiling():
        pooled = operators.forward(operands, options._replace(relu=False))[0]
        return pooled.relu() if options.relu else pooled
    if records_gradients():
        return _EagerAttention.apply(*operands, options)
    return _launcher(*operands).forward(operands, options)[0]


def records_gradients() -> bool:
    return torch.is_grad_enabled() and not torch.is_inference_mode_enabled()


def _launcher(*tensors: Tensor | None) -> ModuleType:
    """The CPU kernels themselves where nobody would miss the operator, whose dispatch a small graph feels."""
    for tensor in tensors:
        if tensor is not None and not (tensor.is_cpu and is_in_memory(tensor)):
            return operators
    return operators if is_intercepted() else cpu_launcher()


@functools.cache
def cpu_launcher() -> ModuleType:
    from torchgat.kernels.cpu import launch  # Loads numba.

    return launch


class _EagerAttention(torch.autograd.Function):
    """Backward reads the result. If the caller has changed that in place, it is computed again."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        operands, ctx.options = Operands(*arguments[:-1]), arguments[-1]
        launcher, ctx.schedule = _launcher(*operands), None
        if launcher is operators:
            pooled, softmax = operators.forward(operands, ctx.options)
        else:
            ctx.schedule = launcher.kept_schedule(operands, ctx.options)
            pooled, softmax = launcher.forward(operands, ctx.options, ctx.schedule)
        ctx.result = ChangeWatch(pooled)
        ctx.save_for_backward(pooled.data, softmax, *operands)  # Through `data`, autograd sees no change to refuse.
        return pooled

    @staticmethod
    def backward(ctx: Any, d_pooled: Tensor) -> tuple[Tensor | None, ...]:
        pooled, softmax, *tensors = ctx.saved_tensors
        operands = Operands(*tensors)
        if ctx.result.saw_change():
            with torch.no_grad():
                pooled, softmax = _launcher(*operands).forward(operands, ctx.options)
        return *_gradients(ctx, d_pooled, pooled, softmax, operands), None


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    operands, ctx.options = operators.split(inputs)
    ctx.schedule = None
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*output, ctx.options.seed, *operands)


def _operator_backward(ctx: Any, d_pooled: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    pooled, softmax, seed, *tensors = ctx.saved_tensors
    ctx.options = ctx.options._replace(seed=seed)
    return *_gradients(ctx, d_pooled, pooled, softmax, Operands(*tensors)), None, None, None


def _gradients(
    ctx: Any, d_pooled: Tensor, pooled: Tensor, softmax: Tensor, operands: Operands
) -> Sequence[Tensor | None]:
    """One for each operand."""
    if torch.is_grad_enabled():  # Backward was asked to build a graph, for a second derivative.
        return differentiable_gradients(lambda *views: on_reference(Operands(*views), ctx.options), operands, d_pooled)
    launcher = _launcher(d_pooled, pooled, *operands)
    of_edge_features = ctx.needs_input_grad[_EDGE_FEATURES]
    kept = () if launcher is operators else (ctx.schedule,)
    gradients = launcher.backward(d_pooled, pooled, softmax, operands, ctx.options, of_edge_features, *kept)
    d_query, d_key, d_value, *others = gradients
    return d_query, d_key, d_value, None, None, *others


def needs_reference(d_result: Tensor) -> bool:
    """Whether backward is to build a graph, for a second derivative, or gets a batch of gradients."""
    return torch.is_grad_enabled() or not is_in_memory(d_result)


def differentiable_gradients(
    function: Callable[..., Tensor], tensors: Sequence[Tensor | None], d_result: Tensor
) -> list[Tensor | None]:
    """The gradient of `function(*tensors)` for each tensor that wants one, by torch's own rules."""
    builds_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views, or a tensor passed as both query and key would get the gradient of both, twice.
        views = {}
        for place, tensor in enumerate(tensors):
            if tensor is not None and tensor.requires_grad:
                views[place] = tensor.view_as(tensor)
        result = function(*(views.get(place, tensor) for place, tensor in enumerate(tensors)))
    gradients = torch.autograd.grad(
        result, list(views.values()), d_result, create_graph=builds_graph, allow_unused=True
    )
    by_place = dict(zip(views, gradients, strict=True))
    return [by_place.get(place) for place in range(len(tensors))]


torch.library.register_autograd("torchgat::attention", _operator_backward, setup_context=_save, lib=operators.library)
