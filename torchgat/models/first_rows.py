"""A model's output for its first nodes alone, with each step computed only for the rows that later steps read.

The result is exact for any order of the nodes. It is cheap when they are numbered by their distance from the first
ones, as a sampled batch's are: the last layer then computes the seeds, the one before it their neighbours, and so on.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from torchgat import nn
from torchgat.models.description import OUTPUT
from torchgat.models.interface import named_outputs
from torchgat.models.row_steps import BATCH_NORMS, RowSteps, conv_arguments, gathers_at_pairs
from torchgat.nn.convolution import first_rows

_ALL = 2**63 - 1


class _Hop(NamedTuple):
    """The call of one attention layer."""

    layer: torch.nn.Module
    num_senders: int
    num_receivers: int
    edges: slice | Tensor


class FirstRows:
    """Calls `model` for the first rows of its output. A step that `RowSteps` does not know is computed whole."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model
        self._norms = [part for part in model.modules() if isinstance(part, BATCH_NORMS)]
        self._by_modes: dict[tuple[bool, ...], RowSteps] = {}

    @property
    def is_cheaper(self) -> bool:
        """Whether the last step needs less than all rows. If not, call the model itself."""
        steps = self._steps()
        return steps.result in steps.partial

    def __call__(self, inputs: Mapping[str, Tensor], count: int) -> dict[str, Tensor]:
        """The first `count` rows of what `Interface.call` gives, for prepared inputs and a model that `is_cheaper`."""
        known = self._steps()
        *steps, output = known.steps
        (last,) = output.all_input_nodes
        call = _Call(known, inputs)
        call.needed[last] = count
        for step in reversed(steps):
            call.pass_back_needs(step)
        for step in steps:
            call.compute(step)
        result: Any = fx.node.map_arg(output.args[0], lambda step: first_rows(call.values[step], count))
        return dict(result) if isinstance(result, Mapping) else {OUTPUT: result}

    def at_pairs(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """All that a model of pairs gives, with its nodes computed only up to the last one that a pair names."""
        known = self._steps()
        *steps, output = known.steps
        call = _Call(known, inputs)
        for step in reversed(steps):
            if gathers_at_pairs(step):
                call.pass_back_highest_index(step)
            else:
                call.pass_back_needs(step)
        for step in steps:
            call.compute(step)
        return named_outputs(fx.node.map_arg(output.args[0], call.values.__getitem__))

    def _steps(self) -> RowSteps:
        modes = tuple(norm.training for norm in self._norms)
        if modes not in self._by_modes:
            self._by_modes[modes] = RowSteps(self.model)
        return self._by_modes[modes]


class _Call:
    """One call's steps: backwards to find how many rows of each are needed, then forwards to compute them."""

    def __init__(self, steps: RowSteps, inputs: Mapping[str, Tensor]) -> None:
        self.steps = steps
        self.inputs = inputs
        self.needed: dict[fx.Node, int] = {}
        self.hops: dict[fx.Node, list[_Hop]] = {}
        self.values: dict[fx.Node, Any] = {}

    def pass_back_needs(self, step: fx.Node) -> None:
        count = self.needed.get(step, _ALL) if step in self.steps.partial else _ALL
        self.needed[step] = count
        if count == _ALL or not self.steps.is_convolution(step):
            for value in step.all_input_nodes:
                self._need(value, count)
            return
        module, arguments = self.steps.module(step), conv_arguments(step)
        self.hops[step] = _hops(module, self._whole(arguments["edge_index"]), count, "receiver_x" not in arguments)
        needs = {"x": self.hops[step][0].num_senders, "receiver_x": count}
        for name, value in arguments.items():
            self._need(value, needs.get(name, _ALL))

    def pass_back_highest_index(self, gather: fx.Node) -> None:
        rows, indices = gather.all_input_nodes
        self.needed[gather] = _ALL
        self._need(rows, int(self._whole(indices).max()) + 1)

    def compute(self, step: fx.Node) -> None:
        if step in self.values:
            return
        if step in self.hops:
            self.values[step] = self._convolve(step)
        elif self.needed[step] == _ALL:
            self._whole(step)
        else:
            count = self.needed[step]
            self.values[step] = self.steps.apply(step, self.inputs, lambda value: first_rows(self.values[value], count))

    def _need(self, step: fx.Node, count: int) -> None:
        self.needed[step] = max(self.needed.get(step, 0), count)

    def _whole(self, step: fx.Node) -> Any:
        if step not in self.values:
            self.values[step] = self.steps.apply(step, self.inputs, self._whole)
        return self.values[step]

    def _convolve(self, step: fx.Node) -> Tensor:
        given = {name: self.values[value] for name, value in conv_arguments(step).items()}
        x, edge_index, edge_attr = given["x"], given["edge_index"], given.get("edge_attr")
        more = {"receiver_x": given["receiver_x"]} if "receiver_x" in given else {}
        for layer, num_senders, num_receivers, edges in self.hops[step]:
            features = None if edge_attr is None else edge_attr[edges]
            x = layer(first_rows(x, num_senders), edge_index[:, edges], features, num_receivers=num_receivers, **more)
        return x


def _hops(module: Any, edge_index: Tensor, count: int, one_node_set: bool) -> list[_Hop]:
    """The calls that give the first `count` rows of `module`, in their order."""
    hops: list[_Hop] = []
    for layer in reversed(module.layers if isinstance(module, nn.GAT) else [module]):
        conv: Any = layer.conv if isinstance(module, nn.GAT) else layer
        senders, receivers = edge_index.flip(0) if conv.receiver_tag == "source" else edge_index
        is_kept = receivers < count
        kept = int(is_kept.count_nonzero())
        edges = slice(kept) if is_kept[:kept].all() else is_kept.nonzero().squeeze(1)
        num_senders = count if one_node_set else 0
        if kept and conv.in_channels is not None:
            num_senders = max(num_senders, int(senders[edges].max()) + 1)
        hops.insert(0, _Hop(layer, num_senders, count, edges))
        count = num_senders
    return hops
