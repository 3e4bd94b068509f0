"""Cutting the rows of a split into steps, and each step into a share for every process."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchgat.data.graphs import CONTEXT, GraphData, root_rows, select_graphs
from torchgat.train.receptive_field import receptive_field

Inputs = Callable[[GraphData], dict[str, Tensor]]


class Part(NamedTuple):
    """Some of the data, as a model takes it."""

    inputs: dict[str, Tensor]
    num_rows: int  # Of the model's output.
    rows: Tensor  # Those of them that count,
    positions: Tensor  # and which of the source's rows these are.
    roots: Tensor | None = None  # Where a model that scores every node has each graph's root.


class Batch(NamedTuple):
    part: Part
    labels: Tensor | None
    weight: float  # Of each row's loss, so that the processes' mean gradient is that of the whole step's mean loss.


class WholeGraph:
    """Steps that each compute the whole graph, or all within `hops`. A unit is one of the output rows `positions`."""

    def __init__(self, inputs: dict[str, Tensor], num_rows: int, positions: Tensor, hops: int | None) -> None:
        self.inputs, self.num_rows, self.rows, self.positions = inputs, num_rows, positions, positions
        if hops is not None:
            self.inputs, self.rows = receptive_field(inputs, positions, hops)
            self.num_rows = len(self.inputs["x"])
        self.rows_per_unit = torch.ones_like(positions)

    def cut(self, units: Tensor, seed: int) -> Part:
        return Part(self.inputs, self.num_rows, self.rows[units], self.positions[units])


class SomeGraphs:
    """Steps of whole graphs. A unit is a graph that holds any of the `positions` among the rows of `piece`."""

    def __init__(self, data: GraphData, inputs: Inputs, piece: str, positions: Tensor) -> None:
        self.data, self.inputs = dataclasses.replace(data, labels=None, ids={}), inputs
        self.starts, self.rooted = data.starts[piece], piece == CONTEXT and data.root is not None
        self.counts = torch.zeros(data.num_rows(piece), dtype=torch.bool).index_fill(0, positions, True)
        owners = torch.searchsorted(self.starts, positions, right=True) - 1
        self.graphs, self.rows_per_unit = owners.unique(return_counts=True)

    def cut(self, units: Tensor, seed: int) -> Part:
        graphs = self.graphs[units]
        bounds = zip(self.starts[graphs].tolist(), self.starts[graphs + 1].tolist(), strict=True)
        positions = torch.cat([torch.arange(*pair) for pair in bounds])
        rows, merged = self.counts[positions].nonzero().squeeze(1), select_graphs(self.data, graphs)
        roots = root_rows(merged) if self.rooted else None
        return Part(self.inputs(merged), len(positions), rows, positions[rows], roots)


class SampledNodes:
    """Steps on sampled neighbourhoods. A unit is one of the `positions` among the nodes of `piece`.

    With `disjoint`, each has a subgraph of its own, and the model a row for each subgraph.
    """

    def __init__(
        self, sample: Callable[..., GraphData], inputs: Inputs, piece: str, positions: Tensor, disjoint: bool
    ) -> None:
        self.sample, self.inputs, self.piece, self.positions, self.disjoint = sample, inputs, piece, positions, disjoint
        self.rows_per_unit = torch.ones_like(positions)

    def cut(self, units: Tensor, seed: int) -> Part:
        seeds = self.positions[units]
        sample = self.sample(self.piece, seeds, epoch=seed)
        num_rows = len(seeds) if self.disjoint else sample.num_rows(self.piece)
        return Part(self.inputs(sample), num_rows, torch.arange(len(seeds)), seeds)


Cutter = WholeGraph | SomeGraphs | SampledNodes


@dataclasses.dataclass
class Batches:
    """One process's passes over a split. `batch_size` units make a step, however many processes share it.

    No unit is repeated to even out the shares. `shuffle` gives the seed of the pass, alike in every process.
    """

    cutter: Cutter
    labels: Tensor | None
    batch_size: int
    shuffle: Callable[[], int] | None = None
    rank: int = 0
    world_size: int = 1

    def __len__(self) -> int:
        return -(-len(self.cutter.rows_per_unit) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        count = len(self.cutter.rows_per_unit)
        seed = self.shuffle() if self.shuffle else 0
        order = torch.arange(count)
        if self.shuffle and len(self) > 1:
            order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
        for step in order.split(self.batch_size):
            share = step.tensor_split(self.world_size)[self.rank]
            # A process left without a share must still take the step, or the others would wait for its gradient.
            part = self.cutter.cut(share if len(share) else step[:1], seed)
            if not len(share):
                part = part._replace(rows=part.rows[:0], positions=part.positions[:0])
            labels = None if self.labels is None else self.labels[part.positions]
            yield Batch(part, labels, self.world_size / int(self.cutter.rows_per_unit[step].sum()))
