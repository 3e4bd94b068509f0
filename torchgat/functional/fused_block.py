"""A whole hidden layer of the standard preset as one step of autograd, for float32 on the CPU:

    dropped = dropout(x)
    result  = relu(own(dropped) + GATv2(dropped) + degree_weight * log(1 + the number of incoming edges))

It computes what the separate modules do, with the same masks. On a batch of small graphs, most of their time goes to
being separate.
"""

import functools
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchgat.functional.dropout import drop_weights
from torchgat.functional.fused import differentiable_gradients, needs_reference
from torchgat.functional.reference import on_reference
from torchgat.kernels.block_operands import BlockEdges, BlockSettings, BlockTensors
from torchgat.kernels.operands import Operands

if TYPE_CHECKING:
    from torchgat.kernels.cpu.block import BlockPlan


@functools.cache
def block_launcher() -> ModuleType:
    from torchgat.kernels.cpu import block  # Loads numba.

    return block


def fused_block(tensors: BlockTensors, plan: "BlockPlan", settings: BlockSettings) -> Tensor:
    """The caller vouches for the shapes, and for contiguous tensors. `plan` is the launcher's for them."""
    return _Block.apply(*tensors, block_launcher().Block(tensors, plan, settings))


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        tensors, ctx.block = BlockTensors._make(arguments[:-1]), arguments[-1]
        result, room = ctx.block.forward(tensors)
        # The edges too, so that autograd refuses a change to them.
        ctx.save_for_backward(result, room, *ctx.block.plan.edges, *tensors)
        return result

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
        result, room, ends, features, *saved = ctx.saved_tensors
        tensors = BlockTensors._make(saved)
        if needs_reference(d_result):
            reference = functools.partial(_reference, BlockEdges(ends, features), ctx.block.settings)
            return *differentiable_gradients(reference, tensors, d_result), None
        return *ctx.block.backward(d_result.resolve_neg().contiguous(), result, room, tensors), None


def _reference(edges: BlockEdges, settings: BlockSettings, *views: Any) -> Tensor:
    tensors = BlockTensors(*views)
    x, heads = tensors.x, tensors.score_weights.shape
    if settings.seed is not None:
        x = drop_weights(x.reshape(-1, 1), settings.dropout, settings.seed).view_as(x)
    own, query, key = (torch.nn.functional.linear(x, *layer).view(-1, *heads) for layer in tensors.layers)
    edge_key = None if tensors.edge_weight is None else tensors.edge_weight.t().reshape(-1, *heads)
    senders, receivers = edges.ends
    operands = Operands(query, key, None, senders, receivers, tensors.score_weights, edge_key, None, edges.features)
    total = (own + on_reference(operands, settings.options)).flatten(1)
    if tensors.degree_weight is not None:
        degrees = torch.bincount(receivers, minlength=len(x)).to(x.dtype)
        total = total + degrees.log1p().unsqueeze(1) * tensors.degree_weight.t()
    return total.relu()
