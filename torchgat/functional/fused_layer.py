"""A layer's projections and its attention as one step of autograd, for float32 on the CPU.

It computes what the separate ops do. On a small graph most of their time goes to being separate, and on a large one
they fill and add up whole copies of the input's gradient.
"""

import functools
import itertools
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torchgat.functional.backend import requested_backend
from torchgat.functional.dense import dense_kernel, suits_dense_kernel
from torchgat.functional.fused import (
    cpu_launcher,
    differentiable_gradients,
    needs_reference,
    projects_in_kernel,
    records_gradients,
)
from torchgat.functional.indices import is_eager
from torchgat.functional.overrides import overrides
from torchgat.functional.projection import plain_linear
from torchgat.functional.reference import on_reference
from torchgat.kernels import allocation
from torchgat.kernels.cpu.variant import MAX_INDEX
from torchgat.kernels.layer_operands import FIRST_FLOAT, LayerSettings, LayerTensors
from torchgat.kernels.operands import Operands, check_operands
from torchgat.kernels.torch_internals import ChangeWatch, is_in_memory, is_intercepted, is_transformed

# A product with fewer columns is several times faster transposed.
MIN_PRODUCT_COLUMNS = 16
_PROJECTED = slice(FIRST_FLOAT, LayerTensors._fields.index("value_bias") + 1)


def layers_may_fuse() -> bool:
    """Whether nothing records, replaces or transforms the ops of this call."""
    return (
        is_eager()
        and overrides.attend is None
        and requested_backend() != "reference"
        and not (is_transformed() or is_intercepted() or torch.is_autocast_enabled("cpu"))
    )


def suits_fused_layer(tensors: LayerTensors) -> bool:
    for tensor in tensors[FIRST_FLOAT:]:
        if tensor is not None and not (tensor.dtype == torch.float32 and tensor.is_cpu and is_in_memory(tensor)):
            return False
    if tensors.edge_features is not None and not projects_in_kernel(tensors.edge_features):
        return False
    senders, x = tensors.senders, tensors.x
    return senders.is_cpu and is_in_memory(senders) and max(senders.shape[0], x.shape[0]) <= MAX_INDEX


def fused_layer(tensors: LayerTensors, settings: LayerSettings) -> Tensor:
    """The pooled values [N, H * C], for tensors that `suits_fused_layer`."""
    if is_small_layer(tensors, settings):
        return in_one_native_call(tensors, settings)
    if records_gradients():
        return _LargeLayer.apply(*tensors, settings).flatten(1)
    operands = _projected(tensors, settings, plain_linear)
    check_operands(operands)
    return cpu_launcher().forward(operands, settings.options, may_overwrite_query=True)[0].flatten(1)


def is_small_layer(tensors: LayerTensors, settings: LayerSettings) -> bool:
    return _small_layer().suits(tensors, settings)


def in_one_native_call(tensors: LayerTensors, settings: LayerSettings) -> Tensor:
    """`fused_layer` where `is_small_layer`."""
    if records_gradients():
        return _SmallLayer.apply(*tensors, settings)
    return _small_layer().forward(tensors, settings)


@functools.cache
def _small_layer() -> ModuleType:
    from torchgat.kernels.cpu import small_layer  # Loads numba.

    return small_layer


def _projected(tensors: LayerTensors, settings: LayerSettings, linear: Any) -> Operands:
    receiver_x = _receiver_rows(tensors, settings)
    receivers, senders = receiver_x.shape[0], tensors.x.shape[0]
    _, heads, channels, scale, _, scores_from_values = settings
    value: Any = None
    if tensors.value_weight is not None:
        value = linear(tensors.x, tensors.value_weight, tensors.value_bias).view(senders, heads, channels)
    if scores_from_values:
        query = (value[:receivers] * tensors.query_weight).sum(2) + tensors.query_bias
        key = (value * tensors.key_weight).sum(2) + tensors.key_bias
        return _operands(tensors, settings, query.unsqueeze(2), key.unsqueeze(2), value)
    query = linear(receiver_x, tensors.query_weight, tensors.query_bias)
    if scale != 1:
        query = query.mul_(scale)
    query = query.view(receivers, heads, channels)
    key = linear(tensors.x, tensors.key_weight, tensors.key_bias).view(senders, heads, channels)
    return _operands(tensors, settings, query, key, value)


def _operands(
    tensors: LayerTensors, settings: LayerSettings, query: Tensor, key: Tensor, value: Tensor | None
) -> Operands:
    if settings.options.value_is_key:
        value = key
    return Operands(query, key, value, tensors.senders, tensors.receivers, *tensors[-4:])


def _receiver_rows(tensors: LayerTensors, settings: LayerSettings) -> Tensor:
    if tensors.receiver_x is not None:
        return tensors.receiver_x
    if settings.num_receivers == tensors.x.shape[0]:
        return tensors.x
    return tensors.x[: settings.num_receivers]


class _SmallLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        tensors, ctx.settings = LayerTensors(*arguments[:-1]), arguments[-1]
        ctx.save_for_backward(*tensors)
        return _small_layer().forward(tensors, ctx.settings)

    @staticmethod
    def backward(ctx: Any, d_pooled: Tensor) -> tuple[Tensor | None, ...]:
        tensors = LayerTensors(*ctx.saved_tensors)
        if needs_reference(d_pooled):
            return *_reference_gradients(tensors, ctx.settings, d_pooled), None
        return *_small_layer().backward(d_pooled, tensors, ctx.settings, ctx.needs_input_grad), None


class _LargeLayer(torch.autograd.Function):
    """It saves its result as `fused._EagerAttention` does."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        tensors, ctx.settings = LayerTensors(*arguments[:-1]), arguments[-1]
        operands = _projected(tensors, ctx.settings, plain_linear)
        check_operands(operands)
        launcher, options = cpu_launcher(), ctx.settings.options
        ctx.schedule = launcher.kept_schedule(operands, options)
        pooled, softmax = launcher.forward(operands, options, ctx.schedule)
        ctx.result = ChangeWatch(pooled)
        ctx.save_for_backward(pooled.data, softmax, operands.query, operands.key, operands.value, *tensors)
        return pooled

    @staticmethod
    def backward(ctx: Any, d_pooled: Tensor) -> tuple[Tensor | None, ...]:
        pooled, softmax, query, key, value, *saved = ctx.saved_tensors
        tensors, settings = LayerTensors(*saved), ctx.settings
        if needs_reference(d_pooled):
            return *_reference_gradients(tensors, settings, d_pooled), None
        operands, launcher = _operands(tensors, settings, query, key, value), cpu_launcher()
        if ctx.result.saw_change():
            pooled, softmax = launcher.forward(operands, settings.options)
        wanted = LayerTensors(*ctx.needs_input_grad[:-1])
        gradients = launcher.backward(
            d_pooled, pooled, softmax, operands, settings.options, wanted.edge_features, ctx.schedule
        )
        return None, None, *_through_projections(tensors, settings, wanted, *gradients[:3]), *gradients[3:], None


def _reference_gradients(tensors: LayerTensors, settings: LayerSettings, d_pooled: Tensor) -> list[Tensor | None]:
    def reference(*views: Any) -> Tensor:
        operands = _projected(LayerTensors(*views), settings, torch.nn.functional.linear)
        return on_reference(operands, settings.options).view(d_pooled.shape)

    return differentiable_gradients(reference, tensors, d_pooled)


def _through_projections(
    tensors: LayerTensors, settings: LayerSettings, wanted: Any, d_query: Tensor, d_key: Tensor, d_value: Tensor | None
) -> list[Tensor | None]:
    """The gradients of both inputs, and then of each weight and bias."""
    if d_value is not None and tensors.value_weight is None:
        d_key, d_value = d_key.add_(d_value), None
    d_query, d_key = d_query.flatten(1), d_key.flatten(1)
    if settings.query_scale != 1:
        d_query = d_query.mul_(settings.query_scale)
    if d_value is not None:
        d_value = d_value.flatten(1)

    if _suits_one_pass(tensors, settings, wanted):
        d_results, weights = [d_query, d_key], [tensors.query_weight, tensors.key_weight]
        if d_value is not None and tensors.value_weight is not None:
            d_results, weights = [*d_results, d_value], [*weights, tensors.value_weight]
        d_x, d_layers = dense_kernel().backward(d_results, tensors.x, weights if wanted.x else None)
        found = [d_x, None, *itertools.chain(*d_layers), None, None]
        return [gradient if is_wanted else None for gradient, is_wanted in zip(found, wanted[_PROJECTED], strict=False)]

    d_x = d_receiver_x = None
    if wanted.x:
        d_x = _product(d_key, tensors.key_weight)
        if d_value is not None and tensors.value_weight is not None:
            _add_product(d_x, d_value, tensors.value_weight)
        if tensors.receiver_x is None:
            _add_product(d_x, d_query, tensors.query_weight)
    if wanted.receiver_x:
        d_receiver_x = _product(d_query, tensors.query_weight)

    gradients = [d_x, d_receiver_x]
    for d_rows, inputs, of_weight, of_bias in (
        (d_query, _receiver_rows(tensors, settings), wanted.query_weight, wanted.query_bias),
        (d_key, tensors.x, wanted.key_weight, wanted.key_bias),
        (d_value, tensors.x, wanted.value_weight, wanted.value_bias),
    ):
        gradients.append(_weight_gradient(d_rows, inputs) if d_rows is not None and of_weight else None)
        gradients.append(d_rows.sum(0) if d_rows is not None and of_bias else None)
    return gradients


def _suits_one_pass(tensors: LayerTensors, settings: LayerSettings, wanted: Any) -> bool:
    """Whether all projections read the same rows, so that one call of the dense kernel makes their gradients."""
    has_same_rows = tensors.receiver_x is None and settings.num_receivers == tensors.x.shape[0]
    return has_same_rows and wanted.key_weight and suits_dense_kernel(tensors.x, tensors.key_weight, None)


def _weight_gradient(d_rows: Tensor, inputs: Tensor) -> Tensor:
    if inputs.shape[1] < MIN_PRODUCT_COLUMNS:
        return inputs.t().mm(d_rows).t()
    return d_rows.t().mm(inputs)


def _product(rows: Tensor, weight: Tensor) -> Tensor:
    if rows.nbytes < allocation.MIN_ADVISED_BYTES:
        return rows.mm(weight)
    return allocation.empty(rows.shape[0], weight.shape[1]).addmm_(rows, weight, beta=0)


def _add_product(total: Tensor, rows: Tensor, weight: Tensor) -> None:
    """Add to as many first rows of `total` as `rows` has."""
    if rows.shape[0] < total.shape[0]:
        total = total[: rows.shape[0]]
    total.addmm_(rows, weight)
