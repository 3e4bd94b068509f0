"""The fused kernels as torch operators, for whatever must see each op: `torch.compile`, dispatch modes, `vmap`.

Anyone may call an operator, so each checks its arguments. `fused.py` gives them their gradients.
"""

from typing import Any

import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.kernels.cpu import variant as cpu_variant
from torchgat.kernels.cuda import launch as cuda_launch
from torchgat.kernels.operands import FEATURES, Operands, Options, check_operands, check_shape

_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor? value, Tensor senders, Tensor receivers, Tensor? score_weights, "
    "Tensor? edge_key, Tensor? edge_value, Tensor? edge_features, float negative_slope, float dropout, Tensor? seed"
)
# Checking the indices waits for the device, which is an error while a CUDA graph is captured.
_TAGS = [torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe]

# Not the `custom_op` decorator, which imports dynamo on its first call.
library = torch.library.Library("torchgat", "DEF")
library.define(f"attention({_ARGUMENTS}) -> (Tensor, Tensor)", tags=_TAGS)
# One gradient per feature, empty for an absent one. A list would keep vmap from looping over the operator.
library.define(
    f"attention_backward(Tensor d_pooled, Tensor pooled, Tensor softmax, bool of_edge_features, {_ARGUMENTS})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    tags=_TAGS,
)


def forward(operands: Operands, options: Options) -> tuple[Tensor, Tensor]:
    """`kernels.cpu.launch.forward` on any device, through torch's dispatcher."""
    pooled, softmax = torch.ops.torchgat.attention.default(*operands, *options[:3])
    return pooled.relu_() if options.relu else pooled, softmax


def backward(
    d_pooled: Tensor, pooled: Tensor, softmax: Tensor, operands: Operands, options: Options, of_edge_features: bool
) -> tuple[Tensor | None, ...]:
    """`kernels.cpu.launch.backward`, likewise."""
    if options.relu:
        d_pooled = d_pooled.masked_fill(pooled <= 0, 0)
    operator = torch.ops.torchgat.attention_backward.default
    results = operator(d_pooled, pooled, softmax, of_edge_features, *operands, *options[:3])
    pairs = zip(_differentiated(operands, of_edge_features), results, strict=True)
    return tuple(None if feature is None else gradient for feature, gradient in pairs)


def split(arguments: tuple[Any, ...]) -> tuple[Operands, Options]:
    count = len(Operands._fields)
    return Operands(*arguments[:count]), Options(*arguments[count:])


def _differentiated(operands: Operands, of_edge_features: bool) -> tuple[Tensor | None, ...]:
    return operands.features if of_edge_features else operands._replace(edge_features=None).features


def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    operands, options = split(arguments)
    if operands.query.is_cuda:
        return cuda_launch.forward(operands, options)
    from torchgat.kernels.cpu import launch  # Loads numba.

    _check_for_cpu(operands, options)
    return launch.forward(operands, options)


def _backward(
    d_pooled: Tensor, pooled: Tensor, softmax: Tensor, of_edge_features: bool, *arguments: Any
) -> tuple[Tensor, ...]:
    operands, options = split(arguments)
    if pooled.is_cuda:
        gradients = cuda_launch.backward(d_pooled, pooled, softmax, operands, options, of_edge_features)
    else:
        from torchgat.kernels.cpu import launch

        _check_for_cpu(operands, options)
        for name, tensor, shape in (
            ("d_pooled", d_pooled, operands.output_shape),
            ("pooled", pooled, operands.output_shape),
            ("softmax", softmax, operands.softmax_shape),
        ):
            check_shape(name, tensor, *shape)
            _check_cpu_float(name, tensor)
        gradients = launch.backward(d_pooled, pooled, softmax, operands, options, of_edge_features)
    return tuple(pooled.new_empty(0) if gradient is None else gradient for gradient in gradients)


def _check_for_cpu(operands: Operands, options: Options) -> None:
    check_operands(operands)
    if not cpu_variant.has_kernel(operands):
        raise InputError(f"query: no fused kernel for {list(operands.query.shape)} -> {operands.output_shape}")
    for name, tensor in zip(FEATURES, operands.features, strict=True):
        _check_cpu_float(name, tensor)
    if options.dropout > 0 and (options.seed is None or options.seed.shape != (2,)):
        raise InputError("seed: dropout needs a tensor of two integers")


def _check_cpu_float(name: str, tensor: Tensor | None) -> None:
    if tensor is not None and (tensor.dtype != torch.float32 or not tensor.is_cpu):
        raise InputError(f"{name}: expected float32 on the CPU, found {tensor.dtype} on {tensor.device}")


def _forward_shapes(*arguments: Any) -> tuple[Tensor, Tensor]:
    operands = split(arguments)[0]
    return operands.query.new_empty(operands.output_shape), operands.query.new_empty(operands.softmax_shape)


def _backward_shapes(
    d_pooled: Tensor, pooled: Tensor, softmax: Tensor, of_edge_features: bool, *arguments: Any
) -> tuple[Tensor, ...]:
    features = _differentiated(split(arguments)[0], of_edge_features)
    return tuple(pooled.new_empty(0 if tensor is None else tensor.shape) for tensor in features)


for _device in ("CPU", "CUDA"):
    library.impl("attention", _forward, _device)
    library.impl("attention_backward", _backward, _device)
torch.library.register_fake("torchgat::attention", _forward_shapes, lib=library)
torch.library.register_fake("torchgat::attention_backward", _backward_shapes, lib=library)
