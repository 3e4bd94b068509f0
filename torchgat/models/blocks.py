"""Finding the hidden layers of the standard preset among a model's steps, and calling each as one `fused_block`.

The model itself stays as it is stored and exported. A layer that does not suit a call is computed step by step.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from torchgat import nn
from torchgat.functional.fused_layer import layers_may_fuse
from torchgat.kernels.torch_internals import has_hooks
from torchgat.models.interface import named_outputs
from torchgat.models.row_steps import RowSteps, conv_arguments, function_name
from torchgat.nn.block import BlockCall, BlockModules

# A block runs where its last step stood. Only these may stand among its steps, as they draw no random numbers.
_WITHOUT_MASKS = ("checked_input", "graph_input", "reverse_edges", "stack")


class _Block(NamedTuple):
    """One layer's modules, the steps that it reads, and its own, of which others read only the last."""

    modules: BlockModules
    x: fx.Node
    edge_index: fx.Node
    edge_attr: fx.Node | None
    steps: list[fx.Node]


class FusedBlocks:
    """Calls `model` in training. Its steps and their modules must not be replaced from now on."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.steps = RowSteps(model)
        self.blocks: dict[fx.Node, _Block] = {}  # By their last step.
        for step in self.steps.steps:
            block = _block_ending_in(self.steps, step)
            if block is not None and _stands_alone(self.steps, block):
                self.blocks[step] = block
        inner = {step for block in self.blocks.values() for step in block.steps[:-1]}
        self.outer = [step for step in self.steps.steps[:-1] if step not in inner]

    def suits(self, inputs: Mapping[str, Tensor]) -> bool:
        """If not, call the model itself."""
        if not self.blocks or not torch.is_grad_enabled() or has_hooks(self.steps.model):
            return False
        return layers_may_fuse() and all(tensor.is_cpu for tensor in inputs.values())

    def __call__(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """What `Interface.call` gives."""
        values: dict[Any, Any] = {None: None}
        call = BlockCall()
        for step in self.outer:
            block, left = self.blocks.get(step), [step]
            if block is not None:
                values[step] = call(block.modules, values[block.x], values[block.edge_index], values[block.edge_attr])
                left = block.steps if values[step] is None else []
            for each in left:
                values[each] = self.steps.apply(each, inputs, values.__getitem__)
        return named_outputs(fx.node.map_arg(self.steps.steps[-1].args[0], values.__getitem__))


def _block_ending_in(steps: RowSteps, activation: fx.Node) -> _Block | None:
    if type(steps.module(activation)) is not nn.Activation:
        return None
    sums, terms = _sums_and_terms(activation.all_input_nodes[0])
    kinds = [type(steps.module(term)) for term in terms]
    if kinds not in ([nn.Dense, nn.GATv2Conv], [nn.Dense, nn.GATv2Conv, nn.Dense]):
        return None
    own, conv, *degree = terms
    arguments, (x,) = conv_arguments(conv), own.all_input_nodes
    if arguments["x"] is not x or not arguments.keys() <= {"x", "edge_index", "edge_attr"}:
        return None
    edge_index, found = arguments["edge_index"], [*terms, *sums, activation]
    if degree:
        (count,) = degree[0].all_input_nodes
        if function_name(count) != "log_degree" or count.args != (edge_index, x):
            return None
        found.append(count)
    dropout = None
    if type(steps.module(x)) is nn.Dropout:
        found.append(x)
        dropout, (x,) = steps.module(x), x.all_input_nodes
    parts = dropout, *map(steps.module, (own, conv, activation)), steps.module(degree[0]) if degree else None
    return _Block(BlockModules._make(parts), x, edge_index, arguments.get("edge_attr"), sorted(found))


def _sums_and_terms(step: fx.Node) -> tuple[list[fx.Node], list[fx.Node]]:
    """The steps that add up `step` from left to right, and what they add."""
    if function_name(step) != "add" or step.kwargs or not len(step.args) == len(step.all_input_nodes) == 2:
        return [], [step]
    left, right = step.all_input_nodes
    sums, terms = _sums_and_terms(left)
    return [*sums, step], [*terms, right]


def _stands_alone(steps: RowSteps, block: _Block) -> bool:
    """Whether no other step reads its inner ones, or would draw its random numbers at another time."""
    if any(user not in block.steps for step in block.steps[:-1] for user in step.users):
        return False
    between = steps.steps[steps.steps.index(block.steps[0]) : steps.steps.index(block.steps[-1])]
    return all(step in block.steps or function_name(step) in _WITHOUT_MASKS for step in between)
