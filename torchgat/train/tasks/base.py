"""What every kind of task is."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from torchgat.data.dataset import Dataset
from torchgat.data.graphs import GraphData, Labels
from torchgat.data.pairs import Pairs
from torchgat.data.row_ids import id_columns
from torchgat.errors import InputError
from torchgat.models.outputs import GRAPHS, Output
from torchgat.models.program import Program, Value
from torchgat.models.receptive_field import Reach
from torchgat.models.zoo import Body
from torchgat.spec.keys import CONTEXT, READOUT
from torchgat.train.batches import Batches, Cutter, Part, Share, SomeGraphs
from torchgat.train.streaming import StreamedBatches, StreamedGraphs

if TYPE_CHECKING:
    from torchgat.data.sampling import NeighborSampler


class Task(ABC):
    """Predicting a label for each row of `piece` of `data`: how a model ends, and how the rows are cut into steps.

    What kind of label that is, and so the loss, is the business of an `Objective`.
    """

    def __init__(self, data: Dataset, piece: str) -> None:
        self.data = data
        self.piece = piece

    @classmethod
    @abstractmethod
    def serves(cls, data: Dataset, piece: str, output: Output | None) -> bool:
        """Whether this is the task of labels on `piece`, for a new model or one with this `output`."""

    @abstractmethod
    def head(self, body: Body, pooling: str) -> Value:
        """The output of a new model: `width` scores for each row."""

    @abstractmethod
    def cutter(self, positions: Tensor, is_fitting: bool) -> Cutter:
        """For the rows `positions`. Outside of fitting, scores are exact where they can be."""

    def cutter_of_few(self, positions: Tensor, reach: Reach | None) -> Cutter:
        """For scoring a few of the rows `positions` at a time, with a model that looks as far as `reach`."""
        return self.cutter(positions, is_fitting=False)

    def read_out(self, program: Program, scores: Value, output: Output, pooling: str) -> Value:
        """The same as `head`, from the `scores` of a trained model's new last layer. Its old one had `output`."""
        return scores

    def rows_of(self, scores: Tensor, part: Part, output: Output) -> Tensor:
        """A row for each row of `piece` in `part`, from the `scores` of a model with this `output`."""
        return scores

    def ids(self) -> dict[str, np.ndarray]:
        """The columns that name each row in a table of predictions."""
        return id_columns(self.data.named(self.piece), self.piece)

    def check_output(self, output: Output) -> None:
        """Raise why a model with this `output` cannot score these rows."""
        pieces = scored_pieces(self.data, output)
        if not pieces and not self.piece:
            raise InputError("its output has a row for neither each node nor each graph")
        if pieces and self.piece not in pieces:
            found = " or ".join(pieces).replace(CONTEXT, GRAPHS)
            advice = "see model.new_head"
            if output.is_per_graph and self.data.config.records:
                advice = "if each graph's first node is its root, name that node set with data.root_set"
            elif output.is_per_graph:
                advice = "to train it on sampled roots, set data.fan_out"
            raise InputError(
                f"it scores {found}, but the labels are those of {self.piece.replace(CONTEXT, GRAPHS)}; {advice}"
            )

    @property
    def validates_on_samples(self) -> bool:
        """While it is fitted."""
        return self.data.config.fan_out is not None

    @property
    def no_pairs(self) -> Pairs | None:
        """For a model that scores pairs of nodes, none of them, so that it can be called on the graph alone."""
        return None

    @property
    def graphs(self) -> GraphData:
        """All of them, in memory. See `Dataset` for what does not read a whole stream."""
        return self.data.graphs

    @property
    def labels(self) -> Labels:
        return self.data.labels

    @property
    def targets(self) -> Tensor:
        """What the objective compares each row's scores with."""
        return self.labels.values

    @property
    def width(self) -> int:
        return len(self.labels.names)

    def split(self, name: str) -> Tensor:
        """The labelled rows of "train", "val" or "test"."""
        return self.data.split(name)

    def batches(self, split: str | None, is_fitting: bool, share: Share) -> Batches:
        """The steps of a split with their labels or, for None, of all rows without any."""
        if split is None:
            positions, labels = torch.arange(self.data.outline.num_rows(self.piece)), None
        else:
            positions, labels = self.split(split), self.targets
        cutter = self.cutter(positions, is_fitting)
        size = cutter.units_per_step
        if size is not None or split == "train":  # Scoring the whole graph in parts would only repeat the work.
            size = self.data.config.batch_size or size
        size = size or max(len(positions), 1)
        if isinstance(cutter, StreamedGraphs):
            return StreamedBatches(cutter, labels, size, share, self.data.config.num_workers or 0)
        return Batches(cutter, labels, size, share)

    def some_graphs(self, positions: Tensor) -> SomeGraphs:
        """The cutter of a task whose steps take whole graphs, which may thus come from a stream."""
        if self.data.stream is None:
            return SomeGraphs(self.graphs, self.piece, positions)
        return StreamedGraphs(self.data, self.data.stream, self.piece, positions)

    def new_sampler(self, disjoint: bool) -> "NeighborSampler":
        """It holds an index of all edges, so keep it."""
        from torchgat.data.sampling import NeighborSampler  # Loads numba and PyG.

        fan_out, receiver_tag = self.data.config.fan_out, self.data.recipe.receiver_tag
        assert fan_out is not None and receiver_tag is not None
        return NeighborSampler(self.graphs, fan_out, receiver_tag=receiver_tag, disjoint=disjoint)


def scored_node_sets(graphs: GraphData, output: Output) -> list[str]:
    """The node sets for whose nodes `output` has a row each. A model of one set calls it "nodes"."""
    return [piece for piece in graphs.node_pieces if piece != READOUT and output.rows & {piece, "nodes"}]


def scored_pieces(data: Dataset, output: Output) -> list[str]:
    """The pieces that a model with this `output` can score, the likeliest first; none if its inputs do not tell."""
    graphs = data.outline
    if output.is_per_graph:
        # With fan_out it is a model of roots, which is given a subgraph for each node.
        return [CONTEXT] if data.config.fan_out is None else list(graphs.node_pieces)
    node_sets = scored_node_sets(graphs, output)
    if graphs.root in node_sets:
        return [CONTEXT, *node_sets]
    if node_sets or READOUT not in graphs.node_pieces:
        return node_sets
    if (graphs.tensors[f"{READOUT}/#size"] == 1).all():
        return [CONTEXT, READOUT]
    return [READOUT]
