"""Calling the modules of one hidden layer as a `fused_block`, where they and the call suit that."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from torchgat.functional.dense import suits_dense_kernel
from torchgat.functional.dropout import draw_seed
from torchgat.functional.fused import projects_in_kernel
from torchgat.functional.fused_block import block_launcher, fused_block
from torchgat.functional.input_dropout import is_hashed
from torchgat.kernels.block_operands import BlockEdges, BlockSettings, BlockTensors
from torchgat.kernels.cpu.variant import MAX_INDEX
from torchgat.kernels.operands import Options
from torchgat.kernels.torch_internals import has_hooks, is_in_memory, own_parts
from torchgat.nn.activations import Activation, is_plain
from torchgat.nn.dense import Dense, linear_map
from torchgat.nn.dropout import Dropout
from torchgat.nn.gatv2_conv import GATv2Conv

if TYPE_CHECKING:
    from torchgat.kernels.cpu.block import BlockPlan


class BlockModules(NamedTuple):
    dropout: Dropout | None
    own: Dense
    conv: GATv2Conv
    activation: Activation
    degree: Dense | None


class BlockCall:
    """The blocks of one call of a model. Those over the same edges share their sort."""

    def __init__(self) -> None:
        self._plans: dict[tuple[object, ...], BlockPlan | None] = {}

    def __call__(self, modules: BlockModules, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None) -> Tensor | None:
        """None leaves the work to the modules, as it does the naming of a misfit shape or type."""
        dropout, conv, edges = modules.dropout, modules.conv, BlockEdges(edge_index, edge_attr)
        tensors = _tensors(modules, x) if _are_plain(modules) else None
        if tensors is None or not _suit_kernels(tensors, edges):
            return None
        rate = dropout.p if dropout is not None and dropout.training else 0.0
        edge_rate = conv.edge_dropout if conv.training else 0.0
        if rate > 0 and not is_hashed(x, 1):
            return None

        key = id(edge_index), id(edge_attr), x.shape[0], tensors.score_weights.shape, edge_rate
        if key not in self._plans:
            self._plans[key] = block_launcher().plan_block(tensors, edges, edge_rate)
        plan = self._plans[key]
        if plan is None or conv.negative_slope is None:
            return None
        seed = draw_seed(x.device) if rate > 0 else None
        options = Options(conv.negative_slope, edge_rate, draw_seed(x.device) if edge_rate > 0 else None)
        return fused_block(tensors, plan, BlockSettings(options, rate, seed))


def _are_plain(modules: BlockModules) -> bool:
    """Whether they compute the block's formula and no more, as far as they are not linear maps."""
    conv = modules.conv
    return (
        (conv.receiver_tag, conv.heads_merge_type) == ("target", "concat")
        and conv.edge_in_message
        and not (conv.add_self_loops or conv.input_dropout or has_hooks(conv))
        and is_plain(own_parts(conv)[1]["activation"], "linear")
        and is_plain(modules.activation, "relu")
        and (modules.dropout is None or not has_hooks(modules.dropout))
    )


def _tensors(modules: BlockModules, x: Tensor) -> BlockTensors | None:
    parameters, parts = own_parts(modules.conv)
    tensors: list[Tensor | None] = [x]
    for module in (modules.own, parts["query"], parts.get("sender")):
        weight, bias = linear_map(module) or (None, None)
        if bias is None:
            return None
        tensors += weight, bias
    if "attention" not in parameters:
        return None
    tensors.append(parameters["attention"])
    for optional in (parts.get("edge"), modules.degree):
        weight, bias = linear_map(optional) or (None, None)
        if optional is not None and (weight is None or bias is not None):
            return None
        tensors.append(weight)
    return BlockTensors._make(tensors)


def _suit_kernels(tensors: BlockTensors, edges: BlockEdges) -> bool:
    for tensor in (*tensors, edges.features):
        if tensor is not None and not _is_plain_floats(tensor):
            return False
    x, width, (ends, features) = tensors.x, tensors.score_weights.numel(), edges
    if not suits_dense_kernel(x, tensors.own_weight, None) or x.shape[0] > MAX_INDEX:
        return False
    for weight, bias in tensors.layers:
        if weight.shape != (width, x.shape[1]) or bias.shape != (width,):
            return False
    if tensors.degree_weight is not None and tensors.degree_weight.shape != (width, 1):
        return False
    if ends.dtype != torch.int64 or ends.shape[:-1] != (2,) or not is_in_memory(ends):
        return False
    if features is None or tensors.edge_weight is None:
        return features is tensors.edge_weight
    fits = features.shape[:-1] == ends.shape[1:] and tensors.edge_weight.shape == (width, features.shape[-1])
    return fits and projects_in_kernel(features) and not features.requires_grad


def _is_plain_floats(tensor: Tensor) -> bool:
    is_plain_type = tensor.dtype is torch.float32 and tensor.is_cpu and is_in_memory(tensor)
    return is_plain_type and tensor.is_contiguous() and not tensor.is_neg()
