"""The fused kernels as torch operators, with their gradients and their shapes for `torch.compile`."""

from typing import Any

import torch
from torch import Tensor

from torchgat.functional.reference import reference_attention
from torchgat.kernels.operands import Operands

_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor? value, Tensor senders, Tensor receivers, Tensor? score_weights, "
    "Tensor? edge_key, Tensor? edge_value, float negative_slope, float dropout, Tensor? seed"
)
_OPERAND_COUNT = len(Operands._fields)

# Not the `custom_op` decorator, which imports dynamo on its first call.
_library = torch.library.Library("torchgat", "DEF")
_library.define(f"attention({_ARGUMENTS}) -> (Tensor, Tensor)", tags=[torch.Tag.pt2_compliant_tag])
# One gradient per feature, empty for an absent one. A list would keep vmap from looping over the operator.
_library.define(
    f"attention_backward(Tensor d_pooled, Tensor pooled, Tensor softmax, {_ARGUMENTS})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)


def fused_attention(operands: Operands, negative_slope: float, dropout: float, seed: Tensor | None) -> Tensor:
    """`reference_attention` for float32 operands, with nothing stored per edge. Checks the indices itself."""
    pooled, _ = torch.ops.torchgat.attention.default(*operands, negative_slope, dropout, seed)
    return pooled


def _split(arguments: tuple[Any, ...]) -> tuple[Operands, float, float, Tensor | None]:
    negative_slope, dropout, seed = arguments[_OPERAND_COUNT:]
    return Operands(*arguments[:_OPERAND_COUNT]), negative_slope, dropout, seed


def _forward_on_cpu(*arguments: Any) -> tuple[Tensor, Tensor]:
    from torchgat.kernels.cpu import launch  # Loads numba.

    return launch.forward(*_split(arguments))


def _backward_on_cpu(d_pooled: Tensor, pooled: Tensor, softmax: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    from torchgat.kernels.cpu import launch

    return launch.backward(d_pooled, pooled, softmax, *_split(arguments))


def _forward_shapes(*arguments: Any) -> tuple[Tensor, Tensor]:
    operands = _split(arguments)[0]
    return operands.query.new_empty(operands.output_shape), operands.query.new_empty(operands.softmax_shape)


def _backward_shapes(d_pooled: Tensor, pooled: Tensor, softmax: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    features = _split(arguments)[0].features.values()
    return tuple(pooled.new_empty(0 if tensor is None else tensor.shape) for tensor in features)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    operands, ctx.negative_slope, ctx.dropout, seed = _split(inputs)
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*output, seed, *operands)


def _gradients(ctx: Any, d_pooled: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    pooled, softmax, seed, *tensors = ctx.saved_tensors
    operands, options = Operands(*tensors), (ctx.negative_slope, ctx.dropout, seed)
    if torch.is_grad_enabled():  # Backward was asked to build a graph, for a second derivative.
        gradients = _differentiable_gradients(d_pooled, operands, *options)
    else:
        results = torch.ops.torchgat.attention_backward.default(d_pooled, pooled, softmax, *operands, *options)
        pairs = zip(operands.features.items(), results, strict=True)
        gradients = {name: gradient for (name, tensor), gradient in pairs if tensor is not None}
    return *(gradients.get(name) for name in Operands._fields), None, None, None


def _differentiable_gradients(
    d_pooled: Tensor, operands: Operands, negative_slope: float, dropout: float, seed: Tensor | None
) -> dict[str, Tensor]:
    # Fresh views, or a tensor passed as both query and key would get the gradient of both, twice.
    views = {
        name: tensor.view_as(tensor)
        for name, tensor in operands.features.items()
        if tensor is not None and tensor.requires_grad
    }
    pooled = reference_attention(*operands._replace(**views), negative_slope, dropout, seed)
    results = torch.autograd.grad(pooled, list(views.values()), d_pooled, create_graph=True)
    return dict(zip(views, results, strict=True))


_library.impl("attention", _forward_on_cpu, "CPU")
_library.impl("attention_backward", _backward_on_cpu, "CPU")
torch.library.register_fake("torchgat::attention", _forward_shapes, lib=_library)
torch.library.register_fake("torchgat::attention_backward", _backward_shapes, lib=_library)
torch.library.register_autograd("torchgat::attention", _gradients, setup_context=_save, lib=_library)
