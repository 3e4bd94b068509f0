"""Cutting the rows of a split into steps, and each step into a share for every process."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from torch import Tensor

from torchgat.data.graphs import GraphData, rows_of_graphs, select_graphs
from torchgat.data.pairs import Pairs

if TYPE_CHECKING:
    from torchgat.data.sampling import NeighborSampler

_GRAPHS_PER_STEP, _SEEDS_PER_STEP = 32, 512
_BURST_STEPS, _BURST_BYTES = 16, 2**21


@dataclass(frozen=True)
class Part:
    """Some of the data, for one call of a model."""

    graphs: GraphData
    num_rows: int  # Of the model's output.
    rows: Tensor  # Those of them that count,
    positions: Tensor  # and which of the source's rows these are.
    # If every step of a split has these same `graphs`: the sorted rows that any of those steps counts.
    scope: Tensor | None = None
    is_layerwise: bool = False  # It is too large to be computed at once.
    first_rows: int | None = None  # If `rows` are among that many first ones, with the others numbered by distance.
    pairs: Pairs | None = None  # For a model that scores pairs of nodes: the same number of them for each row.
    ids: dict[str, np.ndarray] | None = None  # The columns that name the rows that count, if they were read with it.


class Batch:
    """One process's share of a step.

    It is no tuple or dataclass, so that Lightning leaves it alone: the labels keep their precision, and the scorer
    moves only what the model needs.
    """

    def __init__(self, part: Part, labels: Tensor | None, weight: float) -> None:
        self.part = part
        self.labels = labels
        # Of each row's loss, so that the processes' mean gradient is that of the whole step's mean loss.
        self.weight = weight


class Cutter(Protocol):
    """Makes a `Part` from any choice of its units, which are numbered from 0."""

    rows_per_unit: Tensor
    units_per_step: int | None  # By default. None takes them all.

    def cut(self, units: Tensor, seed: int) -> Part: ...


class WholeGraph:
    """Steps that each compute the whole graph. A unit is one of the sorted `positions` among the rows of `piece`."""

    units_per_step: int | None = None

    def __init__(self, graphs: GraphData, piece: str, positions: Tensor, is_layerwise: bool = False) -> None:
        self.whole = Part(graphs, graphs.num_rows(piece), positions, positions, positions, is_layerwise)
        self.rows_per_unit = torch.ones_like(positions)

    def cut(self, units: Tensor, seed: int) -> Part:
        rows = self.whole.rows[units]
        return dataclasses.replace(self.whole, rows=rows, positions=rows)


class SomeGraphs:
    """Steps of whole graphs. A unit is a graph that holds any of the sorted `positions` among the rows of `piece`."""

    units_per_step: int | None = _GRAPHS_PER_STEP

    def __init__(self, graphs: GraphData, piece: str, positions: Tensor) -> None:
        self.graphs = dataclasses.replace(graphs, labels=None, ids={})
        self.starts = graphs.starts[piece]
        self.counts = torch.zeros(graphs.num_rows(piece), dtype=torch.bool).index_fill(0, positions, True)
        rows_per_graph = torch.searchsorted(positions, self.starts).diff()
        self.graph_of_unit = rows_per_graph.nonzero().squeeze(1)
        self.rows_per_unit = rows_per_graph[self.graph_of_unit]

    def cut(self, units: Tensor, seed: int) -> Part:
        chosen = self.graph_of_unit.numpy()[units.numpy()]
        graphs = select_graphs(self.graphs, chosen)
        vars(graphs).update(schema=self.graphs.schema, node_pieces=self.graphs.node_pieces)  # Cached, and the same.
        return self.part_of(chosen, graphs)

    def part_of(self, chosen: np.ndarray, graphs: GraphData) -> Part:
        """`graphs` are those with the numbers `chosen`."""
        positions = rows_of_graphs(self.starts, chosen).rows
        rows = self.counts.numpy()[positions].nonzero()[0]
        return Part(graphs, len(positions), torch.from_numpy(rows), torch.from_numpy(positions[rows]))


class SampledNodes:
    """Steps on sampled neighbourhoods. A unit is one of the `positions` among the nodes of `piece`."""

    units_per_step: int | None = _SEEDS_PER_STEP

    def __init__(self, sampler: "NeighborSampler", piece: str, positions: Tensor) -> None:
        self.sampler = sampler
        self.piece = piece
        self.positions = positions
        self.rows_per_unit = torch.ones_like(positions)

    def cut(self, units: Tensor, seed: int) -> Part:
        seeds = self.positions[units]
        sample = self.sampler.sample(self.piece, seeds, epoch=seed)
        # Where each seed has a subgraph of its own, the model gives a row for each subgraph.
        num_rows = len(seeds) if self.sampler.disjoint else sample.num_rows(self.piece)
        first_rows = None if self.sampler.disjoint else len(seeds)
        return Part(sample, num_rows, torch.arange(len(seeds)), seeds, first_rows=first_rows)


@dataclass(frozen=True)
class Share:
    """Which of the processes this one is."""

    rank: int = 0
    world_size: int = 1


class Batches:
    """One process's passes over a split. `batch_size` units make a step, however many processes share it.

    No unit is repeated to even out the shares.
    """

    def __init__(self, cutter: Cutter, labels: Tensor | None, batch_size: int, share: Share) -> None:
        self.cutter = cutter
        self.labels = labels
        self.batch_size = batch_size
        self.share = share
        self.has_other_steps = False  # Than those of the run that is resumed.
        self._seed: int | None = None
        self._first_step = 0

    def shuffle(self, seed: int, first_step: int = 0) -> None:
        """Have the next pass follow `seed`, which must be alike in every process, in its order and its samples."""
        self._seed, self._first_step = seed, first_step

    def state_dict(self) -> dict[str, int]:
        """What decides the units of each step, besides the seed. Lightning keeps it in checkpoints."""
        return {"units": len(self.cutter.rows_per_unit), "batch_size": self.batch_size}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.has_other_steps = state != self.state_dict()

    def __len__(self) -> int:
        return -(-len(self.cutter.rows_per_unit) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        batches = self._one_by_one()
        return _in_bursts(batches) if type(self.cutter) is SomeGraphs else batches

    def _one_by_one(self) -> Iterator[Batch]:
        order = self._order().numpy()
        for start in range(self._first_step * self.batch_size, len(order), self.batch_size):
            step = order[start : start + self.batch_size]
            yield self._batch(step, self.cutter.cut(torch.from_numpy(self._own_units(step)), self._seed or 0))

    def _order(self) -> Tensor:
        count = len(self.cutter.rows_per_unit)
        if self._seed is None or len(self) == 1:
            return torch.arange(count)
        return torch.randperm(count, generator=torch.Generator().manual_seed(self._seed))

    def _own_units(self, step: np.ndarray) -> np.ndarray:
        # A process left without a share must still take the step, or the others would wait for its gradient.
        if self.share.rank >= len(step):
            return step[:1]
        return np.array_split(step, self.share.world_size)[self.share.rank]

    def _batch(self, step: np.ndarray, part: Part) -> Batch:
        if self.share.rank >= len(step):
            part = dataclasses.replace(part, rows=part.rows[:0], positions=part.positions[:0], ids=_no_rows(part.ids))
        labels = None if self.labels is None else self.labels[part.positions]
        return Batch(part, labels, self.share.world_size / int(self.cutter.rows_per_unit.numpy()[step].sum()))


def _in_bursts(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Cut small batches several at a time. Between two steps the code has left the CPU's caches, and runs slowly."""
    burst, size = [], 0
    for batch in batches:
        burst.append(batch)
        size += sum(tensor.nbytes for tensor in batch.part.graphs.tensors.values())
        if size >= _BURST_BYTES or len(burst) == _BURST_STEPS:
            yield from burst
            burst, size = [], 0
    yield from burst


def _no_rows(ids: dict[str, np.ndarray] | None) -> dict[str, np.ndarray] | None:
    return None if ids is None else {name: column[:0] for name, column in ids.items()}
