"""Steps whose graphs are read from a stream when their turn comes."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from torchgat.data.dataset import Dataset
from torchgat.data.encode import encode
from torchgat.data.graphs import GraphData
from torchgat.data.row_ids import id_columns
from torchgat.data.sources.base import Stream
from torchgat.errors import TorchGATError
from torchgat.train.batches import Batch, Batches, Part, Share, SomeGraphs


class StreamedGraphs(SomeGraphs):
    """It holds no graph. Each part brings the ids of its rows, so that those of all rows need not be held either."""

    def __init__(self, data: Dataset, stream: Stream, piece: str, positions: Tensor) -> None:
        super().__init__(data.outline, piece, positions)
        self.stream = stream
        self.piece = piece
        self.encode = functools.partial(encode, recipe=data.recipe)

    def cut(self, units: Tensor, seed: int) -> Part:
        return next(self.parts([units.numpy()]))

    def parts(self, steps: Sequence[np.ndarray]) -> Iterator[Part]:
        """One for the units of each step."""
        groups = [self.graph_of_unit.numpy()[units] for units in steps]
        for chosen, graphs in zip(groups, self.stream.read(groups, self.encode), strict=True):
            yield self._named(self.part_of(chosen, graphs), chosen, graphs)

    def _named(self, part: Part, chosen: np.ndarray, graphs: GraphData) -> Part:
        ids = {name: column[part.rows.numpy()] for name, column in id_columns(graphs, self.piece, chosen).items()}
        return dataclasses.replace(part, graphs=dataclasses.replace(graphs, ids={}), ids=ids)


class StreamedBatches(Batches):
    """Every process works out the same order of a whole pass, and reads only its own share of each step.

    So all take the same number of steps, each row counts once, and a pass follows from its seed alone. With
    `num_workers`, that many processes take turns at this one's steps.
    """

    cutter: StreamedGraphs

    def __init__(
        self, cutter: StreamedGraphs, labels: Tensor | None, batch_size: int, share: Share, num_workers: int
    ) -> None:
        super().__init__(cutter, labels, batch_size, share)
        self.num_workers = num_workers

    def state_dict(self) -> dict[str, int]:
        state, stream = super().state_dict(), self.cutter.stream
        if stream.is_sequential:
            state |= {"processes": self.share.world_size, "workers": max(self.num_workers, 1), "buffer": stream.buffer}
        return state

    def __iter__(self) -> Iterator[Batch]:
        # With a generator of its own, the loader leaves alone the random numbers that dropout will get.
        loader = DataLoader(_Steps(self), None, num_workers=self.num_workers, generator=torch.Generator())
        for batch in loader:
            if isinstance(batch, TorchGATError):
                raise batch
            yield batch

    def steps_of(self, worker: int, num_workers: int) -> Iterator[Batch]:
        order = self._order().numpy()
        starts = range((self._first_step + worker) * self.batch_size, len(order), num_workers * self.batch_size)
        steps = [order[start : start + self.batch_size] for start in starts]
        if steps:
            parts = self.cutter.parts([self._own_units(step) for step in steps])
            for step, part in zip(steps, parts, strict=True):
                yield self._batch(step, part)

    def _order(self) -> Tensor:
        """Where any graph can be read at any time, it is the order of the same graphs in memory."""
        stream = self.cutter.stream
        if not stream.is_sequential or self.labels is None:  # Predictions are written in the source's order.
            return super()._order()
        return torch.from_numpy(stream.order(self.cutter.graph_of_unit.numpy(), self._readers(), self._seed))

    def _readers(self) -> np.ndarray:
        """For each place in the order, a number for the process and the worker that read it."""
        count, num_workers = len(self.cutter.rows_per_unit), max(self.num_workers, 1)
        full_steps, rest = divmod(count, self.batch_size)
        ranks = np.append(np.tile(self._ranks(self.batch_size), full_steps), self._ranks(rest))
        return ranks * num_workers + np.arange(count) // self.batch_size % num_workers

    def _ranks(self, count: int) -> np.ndarray:
        """Whose share each of the `count` units of a step is."""
        shares = np.array_split(np.arange(count), self.share.world_size)
        return np.repeat(np.arange(len(shares)), list(map(len, shares)))


class _Steps(IterableDataset[Batch | TorchGATError]):
    """A fault of the data is handed over as a step, or the loader would wrap its message in a worker's traceback."""

    def __init__(self, batches: StreamedBatches) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[Batch | TorchGATError]:
        worker = get_worker_info()
        turn = (0, 1) if worker is None else (worker.id, worker.num_workers)
        try:
            yield from self.batches.steps_of(*turn)
        except TorchGATError as error:
            yield error
