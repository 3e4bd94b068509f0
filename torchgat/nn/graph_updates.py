"""Modules that give a graph, as a flat dict, new states."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from torchgat.errors import InputError
from torchgat.nn.activations import as_activation
from torchgat.nn.layer import Layer


class NextStateFromConcat(Layer):
    """`transformation` of the concatenated `inputs`, each of which reads one tensor from the graph.

    As TF-GNN's NodeSetUpdate orders them: the old state, the convolutions sorted by edge set, the context.
    """

    def __init__(self, inputs: Sequence[nn.Module], transformation: nn.Module) -> None:
        super().__init__()
        self.inputs, self.transformation = nn.ModuleList(inputs), transformation

    def forward(self, graph: dict[str, Tensor]) -> Tensor:
        return self.transformation(torch.cat([read(graph) for read in self.inputs], -1))


class ResidualNextState(Layer):
    """`activation(residual_block(concatenated inputs) + first input)`. A first input of width 0 is not added."""

    def __init__(
        self, inputs: Sequence[nn.Module], residual_block: nn.Module, activation: str | nn.Module | None = None
    ) -> None:
        super().__init__()
        self.inputs, self.residual_block = nn.ModuleList(inputs), residual_block
        self.activation = as_activation(activation)

    def forward(self, graph: dict[str, Tensor]) -> Tensor:
        inputs = [read(graph) for read in self.inputs]
        state = self.residual_block(torch.cat(inputs, -1))
        if inputs[0].size(-1) not in [0, state.size(-1)]:
            raise InputError(f"residual_block: expected {inputs[0].size(-1)} outputs, found {state.size(-1)}")
        return self.activation(state + inputs[0] if inputs[0].size(-1) > 0 else state)


class GraphUpdate(Layer):
    """Sets each key of `updates` to its module's result. All of them see the graph as it was before."""

    def __init__(self, updates: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.keys, self.updates = list(updates), nn.ModuleList(updates.values())

    def forward(self, graph: dict[str, Tensor]) -> dict[str, Tensor]:
        updated = graph.copy()
        for position, update in enumerate(self.updates):
            updated[self.keys[position]] = update(graph)
        return updated


class GraphModel(Layer):
    """Runs `updates` in order, and then `readout` on the resulting graph."""

    def __init__(self, updates: Sequence[nn.Module], readout: nn.Module) -> None:
        super().__init__()
        self.updates, self.readout = nn.ModuleList(updates), readout

    def forward(self, graph: dict[str, Tensor]) -> Tensor:
        for update in self.updates:
            graph = update(graph)
        return self.readout(graph)
