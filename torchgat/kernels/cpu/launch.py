"""Tensors in, tensors out: sorts the edges, and runs the kernels on torch's threads.

The caller vouches for the operands' shapes, and that they are float32 on the CPU. The sort checks the indices.
"""

import ctypes
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgat.kernels.allocation import empty, zeros
from torchgat.kernels.cpu.backward import backward_kernel
from torchgat.kernels.cpu.dropout import dropout_fields
from torchgat.kernels.cpu.forward import forward_kernel
from torchgat.kernels.cpu.frame import BOTH, RECEIVERS, SENDERS, Frame
from torchgat.kernels.cpu.general import general_backward_kernel, general_forward_kernel
from torchgat.kernels.cpu.sweeps import OneSweep, one_sweep
from torchgat.kernels.cpu.tasks import Schedule
from torchgat.kernels.cpu.threads import run_on_threads
from torchgat.kernels.cpu.variant import Variant
from torchgat.kernels.operands import Operands, Options

MIN_THREADED_SUM = 2**15
# More are sorted again in backward, so that no layer holds memory per edge in between.
MAX_KEPT_EDGES = 2**18


def kept_schedule(operands: Operands, options: Options) -> Schedule | None:
    """What `forward` and `backward` would each make, if it is small enough for the caller to keep between them."""
    return _receiver_schedule(operands, options) if operands.senders.shape[0] <= MAX_KEPT_EDGES else None


def _receiver_schedule(operands: Operands, options: Options) -> Schedule:
    with_positions = options.dropout > 0 or operands.edge_key is not None or operands.edge_value is not None
    return Schedule(operands, with_positions, by_sender=False)


def forward(
    operands: Operands, options: Options, schedule: Schedule | None = None, may_overwrite_query: bool = False
) -> tuple[Tensor, Tensor]:
    """The pooled values, and the softmax statistics that `backward` needs.

    A query that is contiguous and in the result's shape can hold the result, as each row is read before it is written.
    """
    call = _Call(operands, options)
    variant, frame = call.variant, call.frame
    schedule = schedule or _receiver_schedule(operands, options)
    receivers, heads, _ = operands.query.shape
    if may_overwrite_query and not schedule.spare_rows:
        pooled = operands.query
    else:
        pooled = empty(receivers + schedule.spare_rows, heads, variant.value_channels)
    softmax = empty(receivers + schedule.spare_rows, 2, heads)
    frame.pooled, frame.softmax = pooled.data_ptr(), softmax.data_ptr()
    run_forward(frame, variant, schedule)
    if schedule.spare_rows:
        schedule.merge_softmax(pooled, softmax, options.relu)
    return pooled, softmax


def backward(
    d_pooled: Tensor,
    pooled: Tensor,
    softmax: Tensor,
    operands: Operands,
    options: Options,
    of_edge_features: bool,
    schedule: Schedule | None = None,
) -> tuple[Tensor | None, ...]:
    """The gradient of each of `operands.features` that is there; of the edge features only if asked for."""
    call = _Call(operands, options)
    frame = call.frame
    frame.d_pooled, frame.pooled, frame.softmax = call.address(d_pooled), call.address(pooled), call.address(softmax)
    schedule = schedule or _receiver_schedule(operands, options)
    sharing = one_sweep(call.variant, operands, schedule)
    if sharing is not None:
        return _sweep_once(call, sharing, schedule, of_edge_features, options.value_is_key)

    if call.variant.is_specialised:
        frame.mean_d_weight = call.address(empty(*operands.query.shape[:2]))
        if options.relu:
            frame.d_unclamped = call.address(empty(*pooled.shape))
    d_query, *others = _sweep_receivers(call, RECEIVERS, schedule, of_edge_features)
    del schedule
    frame.d_pooled = frame.d_unclamped or frame.d_pooled
    return d_query, *_sweep_senders(call), *others


class _Call:
    """The frame of one forward or backward pass, and the tensors that it points to."""

    def __init__(self, operands: Operands, options: Options) -> None:
        self.operands = operands
        self.tensors: list[Tensor] = []
        self.variant = variant = Variant.of(operands, options.dropout)
        self.frame = frame = Frame(*map(self.address, operands.features))
        frame.groups = operands.query.shape[1] // variant.group_heads
        frame.key_channels, frame.value_channels = variant.key_channels, variant.value_channels
        frame.negative_slope = options.negative_slope
        frame.lowest_output = 0 if options.relu else math.nan
        if operands.edge_features is not None:
            frame.edge_width = operands.edge_features.shape[1]
        seed = [0, 0] if options.seed is None else options.seed.tolist()
        frame.edge_seed, frame.head_seed, frame.drop_below, frame.keep_scale = dropout_fields(options.dropout, seed)

    def address(self, tensor: Tensor | None) -> int:
        """Where the numbers of `tensor` lie in order, for as long as this call lives."""
        if tensor is None:
            return 0
        if not tensor.is_contiguous() or tensor.is_neg():
            tensor = empty(*tensor.shape).copy_(tensor.detach())
        self.tensors.append(tensor)
        return tensor.data_ptr()


def run_forward(frame: Frame, variant: Variant, schedule: Schedule) -> None:
    _run(forward_kernel(variant) if variant.is_specialised else general_forward_kernel(), frame, schedule)


def run_backward(frame: Frame, variant: Variant, sweep: int, schedule: Schedule) -> None:
    frame.sweep = sweep
    _run(backward_kernel(variant, sweep) if variant.is_specialised else general_backward_kernel(), frame, schedule)


def _run(kernel: Any, frame: Frame, schedule: Schedule) -> None:
    next_task = ctypes.c_int64()
    frame.starts, frame.neighbors, frame.positions, frame.tasks = schedule.addresses
    frame.task_count, frame.next_task = schedule.task_count, ctypes.addressof(next_task)
    run_on_threads(kernel, ctypes.byref(frame), schedule.threads)


def _sweep_once(
    call: _Call, sharing: OneSweep, schedule: Schedule, of_edge_features: bool, value_is_key: bool
) -> tuple[Tensor | None, ...]:
    """All gradients, in the order of `Operands.features`."""
    operands, frame = call.operands, call.frame
    call.variant, frame.copies = sharing
    frame.groups, frame.sender_count = operands.query.shape[1] // sharing.variant.group_heads, operands.key.shape[0]
    d_keys = empty(sharing.copies, *operands.key.shape)
    d_values = None if operands.value is None or value_is_key else empty(sharing.copies, *operands.value.shape)
    frame.d_key = d_keys.data_ptr()
    frame.d_value = frame.d_key if d_values is None else d_values.data_ptr()
    d_query, *others = _sweep_receivers(call, BOTH, schedule, of_edge_features)
    return d_query, _sum_of_copies(d_keys), None if d_values is None else _sum_of_copies(d_values), *others


def _sum_of_copies(copies: Tensor) -> Tensor:
    return copies.squeeze_(0) if copies.shape[0] == 1 else copies.sum(0)


def _sweep_receivers(call: _Call, sweep: int, schedule: Schedule, of_edge_features: bool) -> list[Tensor | None]:
    """The gradients of the query, the score weights, both edge terms and the edge features."""
    operands, frame = call.operands, call.frame
    features = operands.edge_features
    d_query = schedule.with_spare_rows(operands.query)
    d_score_weights = _one_per_task(operands.score_weights, schedule)
    d_features = None
    if features is None:
        d_edge_key, d_edge_value = _like(operands.edge_key), _like(operands.edge_value)
    else:
        d_edge_key = _one_per_task(operands.edge_key, schedule)
        d_edge_value = _one_per_task(operands.edge_value, schedule)
        if of_edge_features:
            d_features = zeros(len(features), frame.groups, frame.edge_width)
    frame.d_query, frame.d_score_weights = d_query.data_ptr(), call.address(d_score_weights)
    frame.d_edge_key, frame.d_edge_value = call.address(d_edge_key), call.address(d_edge_value)
    frame.d_edge_features = call.address(d_features)

    run_backward(frame, call.variant, sweep, schedule)

    schedule.merge_sums(d_query)
    if features is not None:
        d_edge_key, d_edge_value = _summed(d_edge_key, 0), _summed(d_edge_value, 0)
    return [d_query, _summed(d_score_weights, 0), d_edge_key, d_edge_value, _summed(d_features, 1)]


def _sweep_senders(call: _Call) -> tuple[Tensor, Tensor | None]:
    """The gradients of the key and the value."""
    operands = call.operands
    schedule = Schedule(operands, call.variant.needs_positions, by_sender=True)
    d_key = schedule.with_spare_rows(operands.key)
    d_value = None if operands.value is None else schedule.with_spare_rows(operands.value)
    call.frame.d_key, call.frame.d_value = d_key.data_ptr(), call.address(d_value)
    run_backward(call.frame, call.variant, SENDERS, schedule)
    schedule.merge_sums(d_key)
    if d_value is not None:
        schedule.merge_sums(d_value)
    return d_key, d_value


def _like(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else empty(*tensor.shape)


def _one_per_task(weights: Tensor | None, schedule: Schedule) -> Tensor | None:
    return None if weights is None else zeros(schedule.task_count, *weights.shape)


def _summed(copies: Tensor | None, axis: int) -> Tensor | None:
    if copies is None:
        return None
    if copies.shape[axis] == 1:
        return copies.squeeze_(axis)
    if copies.numel() < MIN_THREADED_SUM:
        return copies.sum(axis)
    # In NumPy, because the order of torch's sum would depend on the number of threads.
    with np.errstate(all="ignore"):
        return torch.from_numpy(np.add.reduce(copies.numpy(), axis, np.float64).astype(np.float32))
