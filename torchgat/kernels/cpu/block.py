"""Runs the kernels of a whole hidden layer, by addresses within one tensor of room.

On a small batch, making and viewing a tensor for each step between the kernels would take longer than they do.
The caller vouches for the shapes, and for contiguous float32 on the CPU.
"""

import math
from typing import NamedTuple

from torch import Tensor

from torchgat.kernels.allocation import empty
from torchgat.kernels.block_operands import BlockEdges, BlockSettings, BlockTensors
from torchgat.kernels.cpu import dense
from torchgat.kernels.cpu.block_parts import ReluFrame, run_relu, sum_copies, transpose
from torchgat.kernels.cpu.dropout import dropout_fields
from torchgat.kernels.cpu.frame import BOTH, Frame
from torchgat.kernels.cpu.launch import kept_schedule, run_backward, run_forward
from torchgat.kernels.cpu.sweeps import OneSweep, one_sweep
from torchgat.kernels.cpu.tasks import Schedule
from torchgat.kernels.cpu.variant import Variant
from torchgat.kernels.operands import Operands, Options

_LINE_FLOATS = 16


class BlockPlan(NamedTuple):
    """How to go over some edges. The layers of one call of a model share it, if their shapes are alike."""

    edges: BlockEdges
    variant: Variant
    schedule: Schedule
    sharing: OneSweep


def plan_block(tensors: BlockTensors, edges: BlockEdges, edge_dropout: float) -> BlockPlan | None:
    """None for a graph that is large or has hubs. Refuses an index out of range."""
    rows = empty(tensors.x.shape[0], *tensors.score_weights.shape)  # Only its shape is read.
    senders, receivers = edges.ends.unbind()
    operands = Operands(
        rows, rows, None, senders, receivers, tensors.score_weights, tensors.edge_weight, None, edges.features
    )
    schedule = kept_schedule(operands, Options(0.0, edge_dropout, None))
    if schedule is None or schedule.spare_rows:
        return None
    variant = Variant.of(operands, edge_dropout)
    sharing = one_sweep(variant, operands, schedule)
    return None if sharing is None else BlockPlan(edges, variant, schedule, sharing)


class _Kept(NamedTuple):
    """What forward leaves for backward: the size of each part, or its address."""

    dropped: int
    query: int
    key: int
    pooled: int
    softmax: int
    edge_key: int


class _Scratch(NamedTuple):
    """The same for backward's own use. All but the first two have a copy for each thread or task."""

    d_sum: int
    d_query: int
    d_keys: int
    d_layers: int
    d_score_weights: int
    d_edge_keys: int
    d_degree_weights: int


class Block:
    """One call of a layer. Autograd holds its tensors, and hands them in again."""

    def __init__(self, tensors: BlockTensors, plan: BlockPlan, settings: BlockSettings) -> None:
        self.plan, self.settings = plan, settings
        (self.rows, self.inputs), (self.heads, channels) = tensors.x.shape, tensors.score_weights.shape
        self.width = self.heads * channels
        self.edge_width = plan.variant.edge_width
        states = self.rows * self.width
        dropped = 0 if settings.seed is None else self.rows * self.inputs
        self.sizes = _Kept(dropped, states, states, states, 2 * self.rows * self.heads, self.edge_width * self.width)
        self.mask = _mask(settings.dropout, settings.seed)
        self.edge_mask = _mask(settings.options.dropout, settings.options.seed)
        self.tasks = dense.task_count(self.rows)

    def forward(self, tensors: BlockTensors) -> tuple[Tensor, Tensor]:
        """The result, and the room that `backward` needs."""
        result, room = empty(self.rows, self.width), _room(self.sizes)
        kept = _Kept(*_addresses(room, self.sizes))
        self._run_dense(self._dense_frame(tensors, kept), tensors, result.data_ptr(), kept.query, kept.key)
        if tensors.edge_weight is not None:
            transpose(kept.edge_key, tensors.edge_weight.data_ptr(), self.width, self.edge_width)
        run_forward(self._attention_frame(tensors, kept, self.plan.variant), self.plan.variant, self.plan.schedule)
        run_relu(self._relu_frame(tensors, kept, result), self.tasks)
        return result, room

    def backward(self, d_result: Tensor, result: Tensor, room: Tensor, tensors: BlockTensors) -> BlockTensors:
        """The gradient of each of `tensors`."""
        states, task_count = self.sizes.pooled, self.plan.schedule.task_count
        variant, copies = self.plan.sharing
        sizes = _Scratch(
            d_sum=states,
            d_query=states,
            d_keys=copies * states,
            d_layers=self.tasks * 3 * (self.inputs + 1) * self.width,
            d_score_weights=task_count * self.width,
            d_edge_keys=task_count * self.sizes.edge_key,
            d_degree_weights=self.tasks * self.width,
        )
        scratch_room, d_x = _room(sizes), empty(self.rows, self.inputs)
        kept, scratch = _Kept(*_addresses(room, self.sizes)), _Scratch(*_addresses(scratch_room, sizes))
        _clear(scratch.d_score_weights, scratch.d_degree_weights + 4 * sizes.d_degree_weights)

        relu = self._relu_frame(tensors, kept, result)
        relu.d_result, relu.d_sum, relu.d_degree_weights = d_result.data_ptr(), scratch.d_sum, scratch.d_degree_weights
        run_relu(relu, self.tasks)

        frame = self._attention_frame(tensors, kept, variant)
        frame.d_pooled, frame.d_query = scratch.d_sum, scratch.d_query
        frame.d_key = frame.d_value = scratch.d_keys
        frame.d_score_weights, frame.d_edge_key = scratch.d_score_weights, scratch.d_edge_keys
        frame.sender_count, frame.copies = self.rows, copies
        run_backward(frame, variant, BOTH, self.plan.schedule)
        if copies > 1:
            sum_copies(scratch.d_keys, scratch.d_keys, states, copies, states)

        products = self._dense_frame(tensors, kept)
        products.d_x, products.d_layers = d_x.data_ptr(), scratch.d_layers
        self._run_dense(products, tensors, scratch.d_sum, scratch.d_query, scratch.d_keys)
        return BlockTensors._make([d_x, *self._weight_gradients(tensors, scratch)])

    def _weight_gradients(self, tensors: BlockTensors, scratch: _Scratch) -> list[Tensor | None]:
        width, task_count = self.width, self.plan.schedule.task_count
        gradients: list[Tensor | None] = []
        first, step = scratch.d_layers, 3 * (self.inputs + 1) * width
        for shape in [(width, self.inputs), (width,)] * 3:
            gradients.append(_summed(first, self.tasks, step, *shape))
            first += 4 * math.prod(shape)
        d_score_weights = _summed(scratch.d_score_weights, task_count, width, self.heads, width // self.heads)
        d_edge_weight = d_degree_weight = None
        if tensors.edge_weight is not None:
            d_edge_weight, size = empty(width, self.edge_width), self.sizes.edge_key
            sum_copies(scratch.d_edge_keys, scratch.d_edge_keys, size, task_count, size)
            transpose(d_edge_weight.data_ptr(), scratch.d_edge_keys, self.edge_width, width)
        if tensors.degree_weight is not None:
            d_degree_weight = _summed(scratch.d_degree_weights, self.tasks, width, width, 1)
        return [*gradients, d_score_weights, d_edge_weight, d_degree_weight]

    def _relu_frame(self, tensors: BlockTensors, kept: _Kept, result: Tensor) -> ReluFrame:
        degree_weight = 0 if tensors.degree_weight is None else tensors.degree_weight.data_ptr()
        starts, *_ = self.plan.schedule.addresses
        return ReluFrame(result.data_ptr(), kept.pooled, degree_weight, starts, self.rows, self.width)

    def _dense_frame(self, tensors: BlockTensors, kept: _Kept) -> dense.DenseFrame:
        frame = dense.DenseFrame(tensors.x.data_ptr(), rows=self.rows, inputs=self.inputs, outputs=self.width)
        if self.settings.seed is not None:
            frame.undropped, frame.x = frame.x, kept.dropped
            frame.position_seed, frame.head_seed, frame.drop_below, frame.scale = self.mask
        return frame

    def _run_dense(self, frame: dense.DenseFrame, tensors: BlockTensors, *rows: int) -> None:
        table: list[int] = []
        for (weight, bias), address in zip(tensors.layers, rows, strict=True):
            table += weight.data_ptr(), bias.data_ptr(), address
        dense.run(frame, table, self.tasks)

    def _attention_frame(self, tensors: BlockTensors, kept: _Kept, variant: Variant) -> Frame:
        frame = Frame(kept.query, kept.key, pooled=kept.pooled, softmax=kept.softmax, lowest_output=math.nan)
        frame.score_weights = tensors.score_weights.data_ptr()
        frame.negative_slope = self.settings.options.negative_slope
        frame.groups = self.heads // variant.group_heads
        frame.key_channels = frame.value_channels = variant.key_channels
        frame.edge_seed, frame.head_seed, frame.drop_below, frame.keep_scale = self.edge_mask
        features = self.plan.edges.features
        if features is not None:
            frame.edge_key, frame.edge_features, frame.edge_width = kept.edge_key, features.data_ptr(), self.edge_width
        return frame


def _mask(rate: float, seed: Tensor | None) -> tuple[int, int, int, float]:
    return dropout_fields(rate, [0, 0] if seed is None else seed.tolist())


def _room(sizes: tuple[int, ...]) -> Tensor:
    return empty(sum(sizes) + len(sizes) * _LINE_FLOATS)


def _addresses(room: Tensor, sizes: tuple[int, ...]) -> list[int]:
    """Each part starts a cache line, so that threads which share out a row's heads do not share a line."""
    addresses, address = [], room.data_ptr()
    for size in sizes:
        addresses.append(address)
        address += 4 * (size + -size % _LINE_FLOATS)
    return addresses


def _clear(begin: int, end: int) -> None:
    sum_copies(begin, begin, (end - begin) // 4, 0, 0)


def _summed(first: int, copies: int, step: int, *shape: int) -> Tensor:
    total = empty(*shape)
    sum_copies(total.data_ptr(), first, math.prod(shape), copies, step)
    return total
