"""A whole layer on a small graph in one native call: the sort, the projections and the general kernel.

At this size a torch op costs more to start than to run. Backward computes the forward pass again, which is cheaper
than keeping it.
"""

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgat.kernels.cpu.dropout import dropout_fields
from torchgat.kernels.cpu.frame import BOTH, Frame, compile_kernel
from torchgat.kernels.cpu.general import general_backward_kernel, general_forward_kernel
from torchgat.kernels.cpu.memory import address_of, call_kernel, int64_at, keep_alive
from torchgat.kernels.cpu.products import ONE, clear, dot_heads, dot_heads_back, project, project_back, sum_rows
from torchgat.kernels.cpu.tasks import COLUMNS, END_EDGE, END_ROW, TASK_SIZE
from torchgat.kernels.layer_operands import FIRST_FLOAT, LayerSettings, LayerTensors
from torchgat.kernels.sorting import Endpoint, counting_sort, refuse_edge

# Beyond this many multiplications in one projection, torch's product is faster.
MAX_PRODUCT = 2**19
_LEAST_COUNTED_WIDTH = 32  # A row of fewer inputs costs as much, in the memory that it takes.

_FLOATS = LayerTensors._fields[FIRST_FLOAT:]
_GRADIENTS = tuple(f"d_{name}" for name in LayerTensors._fields)
_SIZES = ("num_edges", "num_senders", "num_receivers", "sender_width", "receiver_width")
_OTHERS = (
    "senders",
    "receivers",
    "sender_step",
    "receiver_step",
    "bad_edge",
    "value_is_key",
    "scores_from_values",
    "free_slots",
    "slot_bytes",
)
_KERNELS = ("forward_kernel", "backward_kernel", "gradients_kernel")
_OWN = (*_FLOATS, *_GRADIENTS[FIRST_FLOAT:], *_SIZES, *_OTHERS, *_KERNELS)


class _LayerFrame(ctypes.Structure):
    """It starts as a `Frame`, so the general kernels can take it for one."""

    _fields_ = [
        *Frame._fields_,
        *((name, ctypes.c_int64) for name in _OWN if not hasattr(Frame, name)),
        ("query_scale", ctypes.c_float),
    ]


def suits(tensors: LayerTensors, settings: LayerSettings) -> bool:
    """Whether the graph is one task and the products are small. A misfit shape is left for torch to name."""
    senders, _, x, receiver_x, query_weight, query_bias, key_weight, key_bias, value_weight, value_bias = tensors[:10]
    num_receivers, heads, channels, _, _, scores_from_values = settings
    width, (num_senders, sender_width) = heads * channels, x.shape
    receiver_width = sender_width if receiver_x is None else receiver_x.shape[1]
    product = max(num_senders, num_receivers) * max(sender_width, receiver_width, _LEAST_COUNTED_WIDTH) * width
    if senders.shape[0] > TASK_SIZE or product > MAX_PRODUCT:
        return False
    key_channels = 1 if scores_from_values else channels
    for bias, size in ((query_bias, heads * key_channels), (key_bias, heads * key_channels), (value_bias, width)):
        if bias is not None and bias.shape != (size,):
            return False
    if tensors.edge_features is not None:
        for matrix, size in ((tensors.edge_key, key_channels), (tensors.edge_value, channels)):
            if matrix is not None and matrix.shape != (tensors.edge_features.shape[1], heads, size):
                return False
    return (
        query_weight.shape == ((heads, channels) if scores_from_values else (width, receiver_width))
        and key_weight.shape == ((heads, channels) if scores_from_values else (width, sender_width))
        and (value_weight is None or value_weight.shape == (width, sender_width))
        and (tensors.score_weights is None or tensors.score_weights.shape == (heads, key_channels))
    )


def forward(tensors: LayerTensors, settings: LayerSettings) -> Tensor:
    """The pooled values [N, H * C]."""
    frame = _LayerFrame()
    pooled = tensors.x.new_empty((settings.num_receivers, settings.heads * settings.channels))
    frame.pooled = pooled.data_ptr()
    _run(frame, tensors, settings)
    return pooled


def backward(
    d_pooled: Tensor, tensors: LayerTensors, settings: LayerSettings, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """The gradient of each of `tensors` that is `wanted`."""
    frame = _LayerFrame()
    d_pooled = d_pooled.resolve_neg().contiguous()
    frame.d_pooled = d_pooled.data_ptr()
    frame.backward_kernel, frame.gradients_kernel = _address(general_backward_kernel), _address(_compiled_gradients)
    gradients: list[Tensor | None] = [None] * len(tensors)
    for place, tensor in enumerate(tensors):
        if tensor is not None and wanted[place]:
            gradient = gradients[place] = torch.empty_like(tensor, memory_format=torch.contiguous_format)
            setattr(frame, _GRADIENTS[place], gradient.data_ptr())
    _run(frame, tensors, settings)
    return gradients


def _run(frame: _LayerFrame, tensors: LayerTensors, settings: LayerSettings) -> None:
    copies = []
    for name, tensor in zip(_FLOATS, tensors[FIRST_FLOAT:], strict=True):
        if tensor is not None:
            if not tensor.is_contiguous() or tensor.is_neg():
                tensor = tensor.resolve_neg().contiguous()
                copies.append(tensor)
            setattr(frame, name, tensor.data_ptr())
    senders, receivers, x, receiver_x = tensors[:4]
    frame.senders, frame.receivers = senders.data_ptr(), receivers.data_ptr()
    frame.sender_step, frame.receiver_step = senders.stride(0), receivers.stride(0)
    frame.num_edges, (frame.num_senders, frame.sender_width) = senders.shape[0], x.shape
    if receiver_x is not None:
        frame.receiver_width = receiver_x.shape[1]
    if tensors.edge_features is not None:
        frame.edge_width = tensors.edge_features.shape[1]
    frame.num_receivers, frame.groups, frame.value_channels, frame.query_scale, options, frame.scores_from_values = (
        settings
    )
    frame.negative_slope, dropout, seed, relu, frame.value_is_key = options
    frame.lowest_output, frame.keep_scale = 0 if relu else math.nan, 1
    if seed is not None:
        frame.edge_seed, frame.head_seed, frame.drop_below, frame.keep_scale = dropout_fields(dropout, seed.tolist())
    frame.forward_kernel = _address(general_forward_kernel)
    _compiled()(ctypes.byref(frame))
    if frame.bad_edge >= 0:
        rows = Endpoint("edge_index (receivers)", receivers.numpy(), settings.num_receivers)
        refuse_edge(frame.bad_edge, rows, Endpoint("edge_index (senders)", senders.numpy(), len(x)))


@functools.cache
def _address(kernel: Any) -> int:
    return int(kernel().owner.address)


@functools.cache
def _compiled() -> Any:
    return compile_kernel(_layer, frame=_LayerFrame)


@functools.cache
def _compiled_gradients() -> Any:
    """A kernel of its own, so that serving does not wait for its compilation."""
    return compile_kernel(_gradients, frame=_LayerFrame)


def _layer(f: Any) -> None:
    edges, senders, receivers = f.num_edges, f.num_senders, f.num_receivers
    rows, others = np.empty(edges, np.int64), np.empty(edges, np.int64)
    for edge in range(edges):
        rows[edge] = int64_at(f.receivers, edge * f.receiver_step)
        others[edge] = int64_at(f.senders, edge * f.sender_step)
    starts = np.zeros(receivers + 2, np.int64)
    neighbors, positions = np.empty(edges, np.int32), np.empty(edges, np.int32)
    f.bad_edge = counting_sort(rows, others, senders, starts, neighbors, positions)
    if f.bad_edge >= 0:
        return
    task = np.zeros(COLUMNS + 1, np.int64)  # After it comes the count of tasks that were claimed.
    task[END_ROW], task[END_EDGE] = receivers, edges
    f.starts, f.neighbors, f.positions = address_of(starts), address_of(neighbors), address_of(positions)
    f.tasks, f.task_count, f.next_task = address_of(task), 1, address_of(task) + 8 * COLUMNS

    # Every array between the inputs and the result gets one slot of the same size.
    heads, channels = f.groups, f.value_channels
    f.key_channels, width = 1 if f.scores_from_values else channels, heads * channels
    slot = max(2 * receivers, senders, f.edge_width, 1) * width
    slots = np.zeros(11 * slot + (edges * heads * f.edge_width if f.d_edge_features else 0), np.float32)
    start, step = address_of(slots), 4 * slot
    f.query, f.key, f.softmax = start, start + step, start + 2 * step
    if f.value_weight:
        f.value = start + 3 * step
        project(f.value, f.x, f.value_weight, f.value_bias, senders, f.sender_width, width, ONE)
    elif f.value_is_key:
        f.value = f.key
    if f.scores_from_values:
        dot_heads(f.query, f.value, f.query_weight, f.query_bias, receivers, heads, channels)
        dot_heads(f.key, f.value, f.key_weight, f.key_bias, senders, heads, channels)
    else:
        receiver_x, receiver_width = (f.receiver_x, f.receiver_width) if f.receiver_width else (f.x, f.sender_width)
        project(f.query, receiver_x, f.query_weight, f.query_bias, receivers, receiver_width, width, f.query_scale)
        project(f.key, f.x, f.key_weight, f.key_bias, senders, f.sender_width, width, ONE)
    if f.backward_kernel:
        f.pooled = start + 4 * step
    call_kernel(f.forward_kernel, f)
    if f.backward_kernel:
        task[COLUMNS] = 0
        f.free_slots, f.slot_bytes = start + 5 * step, step
        call_kernel(f.gradients_kernel, f)
    keep_alive((starts, neighbors, positions, task, slots))


def _gradients(f: Any) -> None:
    """The free slots hold zeros. They also take what the general kernel writes and nobody wants."""
    start, step = f.free_slots, f.slot_bytes
    receiver_x, receiver_width = (f.receiver_x, f.receiver_width) if f.receiver_width else (f.x, f.sender_width)
    senders, receivers, heads, channels = f.num_senders, f.num_receivers, f.groups, f.value_channels
    width, key_width = heads * channels, heads * f.key_channels
    clear(f.d_score_weights, key_width)
    clear(f.d_edge_key, f.edge_width * key_width)
    clear(f.d_edge_value, f.edge_width * width)
    f.d_query, f.d_key = start, start + step
    f.d_value = start + 2 * step if f.value_weight else f.d_key
    f.d_score_weights = f.d_score_weights or start + 3 * step
    f.d_edge_key = f.d_edge_key or start + 4 * step
    f.d_edge_value = f.d_edge_value or start + 5 * step
    d_features = f.d_edge_features
    if d_features:
        f.d_edge_features = start + 6 * step
    f.sweep = BOTH
    call_kernel(f.backward_kernel, f)

    clear(f.d_x, senders * f.sender_width)
    clear(f.d_receiver_x, receivers * receiver_width)
    if f.scores_from_values:
        gradients = f.d_value, f.d_query_weight, f.d_query_bias
        dot_heads_back(f.d_query, f.value, f.query_weight, gradients, receivers, heads, channels)
        gradients = f.d_value, f.d_key_weight, f.d_key_bias
        dot_heads_back(f.d_key, f.value, f.key_weight, gradients, senders, heads, channels)
    else:
        d_receiver_x = f.d_receiver_x if f.receiver_width else f.d_x
        gradients = d_receiver_x, f.d_query_weight, f.d_query_bias
        project_back(f.d_query, receiver_x, f.query_weight, gradients, receivers, receiver_width, width, f.query_scale)
        gradients = f.d_x, f.d_key_weight, f.d_key_bias
        project_back(f.d_key, f.x, f.key_weight, gradients, senders, f.sender_width, width, ONE)
    if f.value_weight:
        gradients = f.d_x, f.d_value_weight, f.d_value_bias
        project_back(f.d_value, f.x, f.value_weight, gradients, senders, f.sender_width, width, ONE)
    for edge in range(f.num_edges if d_features else 0):
        copies = f.d_edge_features + 4 * edge * f.groups * f.edge_width
        sum_rows(d_features + 4 * edge * f.edge_width, copies, f.groups, f.edge_width, ONE)
