"""The data of a run."""

from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from torchgat.data.datasets import open_dataset
from torchgat.data.labelled import labelled_graph
from torchgat.data.preprocessing import preprocess
from torchgat.data.splits import SPLITS, split_rows
from torchgat.errors import InputError


class Batch(NamedTuple):
    """A model's inputs, the rows of its output that count, and their labels."""

    inputs: dict[str, Tensor]
    rows: Tensor
    labels: Tensor


class GraphDataModule(LightningDataModule):
    """The graph to learn from.

    Args:
        dataset: A class of torch_geometric.datasets (KarateClub), a class and a name (Amazon/Photo), or one of
            Cora, CiteSeer and PubMed.
        root: The folder where PyG finds or downloads the dataset. It must be writable.
        options: More arguments for the dataset's class.
        normalize_features: Divide each node's features by their absolute sum.
        add_self_loops: Give the graph exactly one loop per node.
        split_index: Which split to use, where the dataset has several.
        val_fraction: Share of the labelled nodes drawn for validation, if the dataset has no such split.
        test_fraction: Share of the labelled nodes drawn for testing, if the dataset has no such split.
        split_seed: Seed of those draws.
    """

    def __init__(
        self,
        dataset: str | None = None,
        *,
        root: str = "data",
        options: dict[str, Any] | None = None,
        normalize_features: bool = False,
        add_self_loops: bool = False,
        split_index: int = 0,
        val_fraction: float = 0.2,
        test_fraction: float = 0.2,
        split_seed: int = 0,
    ) -> None:
        super().__init__()
        if dataset is None:
            raise InputError("data.dataset: missing; give --data.dataset NAME, or a config such as --config cora")
        # Read here and not in `setup`, because the model's sizes are linked from this object before that.
        graph = labelled_graph(open_dataset(dataset, root, options), dataset)
        self.name = dataset
        self.preprocessing = {"normalize_features": normalize_features, "add_self_loops": add_self_loops}
        self.inputs, self.labels = preprocess(graph.inputs, **self.preprocessing), graph.labels
        fractions = {"val": val_fraction, "test": test_fraction}
        self.rows = split_rows(self.labels >= 0, graph.masks, fractions, split_seed, split_index)
        self.drawn_splits = [split for split in SPLITS if split not in graph.masks]
        self.num_features = self.inputs["x"].size(-1)
        self.num_classes = int(self.labels.max()) + 1

    def train_dataloader(self) -> DataLoader:
        return self._split_loader("train")

    def val_dataloader(self) -> DataLoader:
        return self._split_loader("val")

    def test_dataloader(self) -> DataLoader:
        return self._split_loader("test")

    def predict_dataloader(self) -> DataLoader:
        return self._loader(torch.arange(len(self.labels)))

    def _split_loader(self, split: str) -> DataLoader:
        if not len(self.rows[split]):
            raise InputError(f"{self.name}: its {split} split is empty; see data.val_fraction and data.test_fraction")
        return self._loader(self.rows[split])

    def _loader(self, rows: Tensor) -> DataLoader:
        batches: Any = [Batch(self.inputs, rows, self.labels[rows])]
        # With its own generator, starting a pass leaves the random numbers of training alone.
        return DataLoader(batches, batch_size=None, generator=torch.Generator())
