"""The data of a run."""

import dataclasses
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from torchgat.data.features import joined_features
from torchgat.data.graphs import CONTEXT, Labels
from torchgat.errors import InputError
from torchgat.models.describe import annotations_of
from torchgat.nn.layer import check_positive
from torchgat.train.batches import Batch, Batches, Cutter, SampledNodes, SomeGraphs, WholeGraph
from torchgat.train.feeding import (
    LABELS,
    PREPROCESSING,
    check_ends,
    gathers_at_source,
    model_inputs,
    prepared,
    takes_own_features,
)
from torchgat.train.outputs import GRAPHS, probe_output
from torchgat.train.receptive_field import hops_of
from torchgat.train.sources import DEFAULT_DATA_ROOT, source_of
from torchgat.train.stored_encoding import joined_names, read_for_model
from torchgat.train.stored_splits import SPLIT_DEFAULTS, Splits, choose_splits

_GRAPHS_PER_STEP, _SEEDS_PER_STEP = 32, 512


class GraphDataModule(LightningDataModule):
    """The graphs to learn from: one of dataset, nodes with edges, npz and records.

    Args:
        dataset: A class of torch_geometric.datasets (KarateClub), a class and a name (Amazon/Photo), or one of
            Cora, CiteSeer and PubMed.
        root: The folder where PyG finds or downloads the dataset. It must be writable.
        options: More arguments for the dataset's class.
        nodes: A CSV, TSV or Parquet table of nodes, or one for each node set by its name.
        edges: A table of edges, or one for each edge set by its name.
        graphs: A table with a row for each graph, if there are several.
        columns: What the tables' columns are: id, source, target, graph, split, features, categorical, ignore.
        undirected: Add the reverse of each edge of the tables.
        scale: Standardise the tables' number columns. On, unless the model was trained on other kinds of data.
        npz: A graph.npz, or a folder of .npy files to map into memory.
        ends: The source and target node set of each of its edge sets.
        records: TF-GNN's TFRecords: a path, glob or name@N, a list of those, or such for train, val and test.
        schema: Their graph_schema.pbtxt.
        root_set: The node set of the root, if each record is a subgraph sampled around one.
        label: The column, key or feature that holds the labels.
        task: The kind of label, where it cannot be told from the values.
        normalize_features: Divide each node's features by their absolute sum.
        add_self_loops: Give the graph exactly one loop per node.
        receiver_tag: The end of an edge that gathers from the other, in a new model and in sampling. By default a
            trained model's own; else the target, and where graphs have roots the source.
        batch_size: Graphs (32) or sampled nodes (512) in a step, over all processes together.
        fan_out: Train on sampled neighbourhoods: edges per node for each hop, for all edge sets or by their names.
        split_index: Which split to use, where the data has several, or which fold to test on; 0 by default.
        folds: Cross-validate: ignore the data's own splits, and cut its labelled rows into this many.
        val_fraction: Share of the labelled rows drawn for validation if the data has no such split; 0.2 by default.
        test_fraction: Share of the labelled rows drawn for testing if the data has no such split; 0.2 by default.
        split_seed: Seed of those draws; 0 by default.
        model: A trained model, for which the data is prepared as its own was.
        new_labels: Do not hold the labels to those of that model.
    """

    def __init__(
        self,
        dataset: str | None = None,
        *,
        root: str = DEFAULT_DATA_ROOT,
        options: dict[str, Any] | None = None,
        nodes: dict[str, Any] | str | None = None,
        edges: dict[str, Any] | str | None = None,
        graphs: str | None = None,
        columns: dict[str, Any] | None = None,
        undirected: bool | None = None,
        scale: bool | None = None,
        npz: str | None = None,
        ends: dict[str, list[str]] | None = None,
        records: dict[str, list[str] | str] | list[str] | str | None = None,
        schema: str | None = None,
        root_set: str | None = None,
        label: list[str] | str | None = None,
        task: Literal["multiclass", "multilabel", "regression"] | None = None,
        normalize_features: bool = False,
        add_self_loops: bool = False,
        receiver_tag: Literal["target", "source"] | None = None,
        batch_size: int | None = None,
        fan_out: dict[str, list[int]] | list[int] | None = None,
        split_index: int | None = None,
        folds: int | None = None,
        val_fraction: float | None = None,
        test_fraction: float | None = None,
        split_seed: int | None = None,
        model: torch.nn.Module | None = None,
        new_labels: bool = False,
    ) -> None:
        flags = dict(locals())
        super().__init__()
        if batch_size is not None:
            check_positive(**{"data.batch_size": batch_size})
        self._model, self.batch_size, self.fan_out = model, batch_size, fan_out
        self._samplers: dict[bool, Any] = {}
        facts = {} if model is None else annotations_of(model)
        trained, source = facts.get(PREPROCESSING, {}), source_of(flags)
        # Read here and not in `setup`, because the model is shaped by the data before that.
        raw = read_for_model(flags, model, new_labels)
        joined = trained.get("joined", model is None or not takes_own_features(model, raw))
        self.graphs = prepared(joined_features(raw) if joined else raw, normalize_features, add_self_loops)
        check_ends(self.graphs, trained.get("ends") or facts.get("graph", {}).get("ends", {}))
        self.name = raw.name
        backwards = bool(raw.root) if model is None else gathers_at_source(model)
        self.receiver_tag = receiver_tag or trained.get("receiver_tag") or ("source" if backwards else "target")

        # Without labels, these say what the model was trained to predict, if that is known.
        self.kind: str | None = task or trained.get("task")
        self.piece: str = trained.get("piece", "")
        self.label_names: list[str] = facts.get(LABELS, [])
        self._split_flags, self._stored_splits = {name: flags[name] for name in SPLIT_DEFAULTS}, trained.get("splits")
        self._preprocessing: dict[str, Any] = {
            "normalize_features": normalize_features,
            "add_self_loops": add_self_loops,
        }
        if (labels := self.graphs.labels) is None:
            return
        if model is not None and not new_labels:
            labels = self._as_the_model_has_them(labels, trained.get("task"), source)
            self.graphs = dataclasses.replace(self.graphs, labels=labels)
        self.kind, self.piece, self.label_names = labels.kind, labels.piece, labels.names
        self._preprocessing |= {"source": source, "encoding": raw.encoding, "joined": joined, "ends": self.graphs.ends}
        self._preprocessing |= {"task": self.kind, "piece": self.piece, "receiver_tag": self.receiver_tag}
        self._preprocessing |= {"joined_features": joined_names(raw) if joined else {}}

    @cached_property
    def splits(self) -> Splits:
        """Made on first use, since `predict` needs none."""
        if self.graphs.labels is None:
            return Splits({}, [], False, {})
        return choose_splits(self.graphs, self._split_flags, self._stored_splits)

    @property
    def preprocessing(self) -> dict[str, Any]:
        """What a model that is trained on this data has to remember."""
        return self._preprocessing | {"splits": self.splits.record}

    @cached_property
    def inputs(self) -> dict[str, Tensor]:
        """All graphs, as the model takes them."""
        return model_inputs(self._model, self.graphs)

    @property
    def labels(self) -> Tensor:
        if self.graphs.labels is None:
            raise InputError(f"{self.name}: has no labels, or they were not found; name them with data.label")
        return self.graphs.labels.values

    def split(self, name: str) -> Tensor:
        """The labelled rows of "train", "val" or "test"."""
        if not len(self.labels) or not len(self.splits.rows[name]):
            raise InputError(f"{self.name}: its {name} split is empty; see data.val_fraction and data.test_fraction")
        return self.splits.rows[name]

    def score_all_rows(self) -> None:
        assert self.graphs.labels is not None
        rows = self.graphs.labels.known.nonzero().squeeze(1)
        self.splits = self.splits._replace(rows={"val": rows, "test": rows}, drawn=[])

    def train_dataloader(self) -> Batches:
        task: Any = self.trainer and self.trainer.lightning_module
        return self._batches(self.split("train"), shuffle=task.epoch_seed)

    def val_dataloader(self) -> Batches:
        return self._batches(self.split("val"))

    def test_dataloader(self) -> Batches:
        return self._batches(self.split("test"))

    def predict_dataloader(self) -> Batches:
        return self._batches(torch.arange(self.graphs.num_rows(self.piece)))

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        assert self.trainer is not None
        if not self.trainer.lightning_module.is_layerwise:
            return super().transfer_batch_to_device(batch, device, dataloader_idx)
        return batch._replace(labels=None if batch.labels is None else batch.labels.to(device))  # Not the whole graph.

    def _batches(self, positions: Tensor, shuffle: Callable[[], int] | None = None) -> Batches:
        assert self.trainer is not None
        task: Any = self.trainer.lightning_module
        cutter: Cutter
        if self.fan_out is not None and not task.is_layerwise:
            disjoint = GRAPHS in task.output.rows
            sample = self._sampler(disjoint).sample
            cutter, size = SampledNodes(sample, task.inputs_of, self.piece, positions, disjoint), _SEEDS_PER_STEP
        elif self.piece == CONTEXT or (self.graphs.num_graphs > 1 and not task.is_layerwise):
            cutter, size = SomeGraphs(self.graphs, task.inputs_of, self.piece, positions), _GRAPHS_PER_STEP
        else:
            hops = None if task.is_layerwise else hops_of(task.model)
            cutter = WholeGraph(task.inputs_of(self.graphs), self.graphs.num_rows(self.piece), positions, hops)
            size = len(positions)
        if shuffle or not isinstance(cutter, WholeGraph):
            size = self.batch_size or size
        labels = None if self.graphs.labels is None else self.labels
        return Batches(cutter, labels, max(size, 1), shuffle, self.trainer.global_rank, self.trainer.world_size)

    def _sampler(self, disjoint: bool) -> Any:
        from torchgat.data.sampling import NeighborSampler

        assert self.fan_out is not None
        if disjoint not in self._samplers:  # Each holds an index of all edges.
            options: dict[str, Any] = {"receiver_tag": self.receiver_tag, "disjoint": disjoint}
            self._samplers[disjoint] = NeighborSampler(self.graphs, self.fan_out, **options)
        return self._samplers[disjoint]

    def _as_the_model_has_them(self, labels: Labels, kind: str | None, source: str) -> Labels:
        """Classes in the model's order, with those that the data happens to lack."""
        assert self._model is not None
        advice = "to train on other labels, set model.new_head"
        if kind not in (None, labels.kind):
            raise InputError(f"{self.name}: its labels are {labels.kind}, but the model's were {kind}; {advice}")
        names = self.label_names
        if labels.kind != "multiclass":
            return labels
        if not names and source != "dataset" and all(name.isdecimal() for name in labels.names):
            names = [str(number) for number in range(max(probe_output(self._model).width, 2))]
        elif not names and not all(name.isdecimal() for name in labels.names):
            order = ", ".join(labels.names[:20])
            warnings.warn(f"the model does not name its classes, so they are taken to be {order}", stacklevel=2)
        if not names or names == labels.names:
            return labels
        if unknown := [name for name in labels.names if name not in names]:
            raise InputError(f"{self.name}: has the class {unknown[0]!r}, which the model does not know; {advice}")
        places = torch.tensor([*map(names.index, labels.names), -1])
        return dataclasses.replace(labels, values=places[labels.values], names=names)
