"""What the tasks on pairs of nodes share: which edges carry messages, and how pairs are cut into steps."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from torchgat.data.dataset import Dataset
from torchgat.data.edits import edited
from torchgat.data.graphs import GraphData, select_graphs
from torchgat.data.pairs import Pairs, pairs_of, seeds_of_pairs, with_only_edges
from torchgat.data.sources.tables.pairs import read_pairs
from torchgat.errors import InputError
from torchgat.models.outputs import Output
from torchgat.models.program import Program, Value
from torchgat.spec.keys import PAIRS, set_name
from torchgat.train.batches import Batches, Cutter, Part, Share, SomeGraphs
from torchgat.train.tasks.base import Task

if TYPE_CHECKING:
    from torchgat.data.sampling import NeighborSampler

_SAMPLED_PER_STEP = 512
_SCORED_PER_STEP = 1 << 16


class PairTask(Task):
    """Predicting something of two nodes. The rows of `piece` are those that were read, before any reverse is added."""

    @cached_property
    def pairs(self) -> Pairs:
        """A pair for each row of `piece`."""
        return _own_pairs(self.data)

    @cached_property
    def asked(self) -> Pairs:
        return asked_pairs(self.data)

    @property
    def validates_on_samples(self) -> bool:
        """Each step would compute the neighbourhoods of most nodes again."""
        return False

    @property
    def no_pairs(self) -> Pairs:
        return self.pairs.take(torch.arange(0))

    def ids(self) -> dict[str, np.ndarray]:
        return self.asked.ids(self.graphs)

    def check_output(self, output: Output) -> None:
        if PAIRS not in output.rows:
            raise InputError(
                f"it scores no pairs of nodes, but the labels are those of {set_name(self.piece)}; train a new model"
            )

    def read_out(self, program: Program, scores: Value, output: Output, pooling: str) -> Value:
        if PAIRS not in output.rows or self.labels.kind == "links":
            raise InputError(
                "model.new_head: cannot change between nodes, labels on edges and links; train a new model"
            )
        return scores

    def batches(self, split: str | None, is_fitting: bool, share: Share) -> Batches:
        if split is not None:
            return super().batches(split, split == "train", share)
        cutter = self.steps(Messages(self.data, self.graphs, False), self.asked, torch.arange(len(self.asked)))
        return Batches(cutter, None, self.data.config.batch_size or cutter.units_per_step or 1, share)

    def messages(self, kept: Mapping[str, Tensor], is_training: bool) -> "Messages":
        """The graph with only the `kept` edges. The edits come after, so no reverse or degree tells of the others."""
        graphs = self.graphs
        if kept:
            graphs = edited(with_only_edges(self.data.unedited, kept), self.data.recipe.edits)
        return Messages(self.data, graphs, is_training)

    def steps(self, messages: "Messages", pairs: Pairs, positions: Tensor) -> Cutter:
        """For the `positions` among `pairs`."""
        if self.graphs.num_graphs > 1 and not messages.is_sampled:
            return _PairsOfSomeGraphs(messages.graphs, pairs, positions)
        return _SomePairs(messages, pairs, positions)


def asked_pairs(data: Dataset) -> Pairs:
    """Those to predict: the table of `data.pairs`, or else the data's own."""
    if data.config.pairs is None:
        return _own_pairs(data)
    return read_pairs(data.config, data.recipe, data.graphs, _own_pairs(data))


def _own_pairs(data: Dataset) -> Pairs:
    target = data.recipe.target
    pairs = pairs_of(data.unedited, target.piece)
    if target.kind == "links":  # One that is yet to come has no features.
        return dataclasses.replace(pairs, features=None)
    return pairs


class Messages:
    """The graph over which a model attends while it scores some pairs. Training may take samples of it."""

    def __init__(self, data: Dataset, graphs: GraphData, is_training: bool) -> None:
        self.data = data
        self.graphs = dataclasses.replace(graphs, labels=None)
        self.is_training = is_training
        self.is_large = data.config.fan_out is not None
        self.is_sampled = self.is_large and is_training

    def rows_per_step(self, pairs_per_row: int = 1) -> int | None:
        """Outside of training the nodes are computed once, so small steps cost nothing and bound the memory."""
        if not self.is_training:
            return _SCORED_PER_STEP // pairs_per_row
        return _SAMPLED_PER_STEP if self.is_sampled else None

    def part(self, pairs: Pairs, positions: Tensor, seed: int) -> Part:
        """For the rows `positions`, each of which has the same number of consecutive `pairs`."""
        rows = torch.arange(len(positions))
        if not self.is_sampled:
            return Part(self.graphs, len(rows), rows, positions, is_layerwise=self.is_large, pairs=pairs)
        seeds, sources, targets = seeds_of_pairs(pairs.ends, pairs.index[0], pairs.index[1])
        pairs = dataclasses.replace(pairs, index=torch.stack([sources, targets]))
        sample = self._sampler.sample_around(seeds, seed)
        return Part(sample, len(rows), rows, positions, first_rows=max(map(len, seeds.values())), pairs=pairs)

    @cached_property
    def _sampler(self) -> "NeighborSampler":
        from torchgat.data.sampling import NeighborSampler  # Loads numba and PyG.

        fan_out, receiver_tag = self.data.config.fan_out, self.data.recipe.receiver_tag
        assert fan_out is not None and receiver_tag is not None
        return NeighborSampler(self.graphs, fan_out, receiver_tag=receiver_tag)


class _SomePairs:
    """A unit is one of the `positions` among `pairs`."""

    def __init__(self, messages: Messages, pairs: Pairs, positions: Tensor) -> None:
        self.messages = messages
        self.pairs = pairs
        self.positions = positions
        self.rows_per_unit = torch.ones_like(positions)
        self.units_per_step = messages.rows_per_step()

    def cut(self, units: Tensor, seed: int) -> Part:
        positions = self.positions[units]
        return self.messages.part(self.pairs.take(positions), positions, seed)


class _PairsOfSomeGraphs:
    """Steps of whole graphs. A unit is a graph that holds any of the `positions` among `pairs`."""

    units_per_step: int | None = SomeGraphs.units_per_step

    def __init__(self, graphs: GraphData, pairs: Pairs, positions: Tensor) -> None:
        self.graphs = dataclasses.replace(graphs, ids={})
        self.pairs = pairs
        owners, order = graphs.owners(pairs.ends[0])[pairs.index[0, positions]].sort(stable=True)
        self.graph_of_unit, self.rows_per_unit = owners.unique(return_counts=True)
        self.positions_of_unit = positions[order].split(self.rows_per_unit.tolist())

    def cut(self, units: Tensor, seed: int) -> Part:
        chosen = self.graph_of_unit[units]
        graphs = select_graphs(self.graphs, chosen)
        positions = torch.cat([self.positions_of_unit[unit] for unit in units.tolist()])
        pairs = self.pairs.take(positions)
        shifts = torch.stack([self.graphs.starts[end][chosen] - graphs.starts[end][:-1] for end in pairs.ends])
        pairs = dataclasses.replace(pairs, index=pairs.index - shifts.repeat_interleave(self.rows_per_unit[units], 1))
        return Part(graphs, len(positions), torch.arange(len(positions)), positions, pairs=pairs)
