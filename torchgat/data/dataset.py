"""The data of a run: a source's graphs as the model takes them, with the recipe that made them."""

import dataclasses
from functools import cached_property

from torch import Tensor

from torchgat.data import mistakes
from torchgat.data.config import DataConfig
from torchgat.data.edits import edited, lacks_reverse
from torchgat.data.encode import encode, encode_columns, fit_recipe
from torchgat.data.expectation import Expectation
from torchgat.data.graphs import GraphData, Labels
from torchgat.data.heads import Heads
from torchgat.data.label_copies import without_label_copies
from torchgat.data.links import with_links_as_labels
from torchgat.data.sources import open_source
from torchgat.data.sources.base import Source, Stream
from torchgat.data.splits import Splits, choose_splits
from torchgat.errors import InputError
from torchgat.spec.keys import piece_of
from torchgat.spec.recipe import Census, Recipe

_EDGES_TRIED_FOR_REVERSES = 10_000


class Dataset:
    """Reads the data that `config` names, for a model that `expected` describes.

    Without `with_labels`, they are read only if they are needed to tell what the model's outputs mean.

    Data may come from a `stream`, and be too large to hold. So take what the graphs are like from `sample`, which has
    the first ones, and their sizes and labels from `outline`. For data in memory, both are just its `graphs`.
    """

    def __init__(
        self, config: DataConfig, expected: Expectation, with_labels: bool = True, source: Source | None = None
    ) -> None:
        if config.batch_size is not None and config.batch_size < 1:
            raise InputError(f"data.batch_size: expected a whole number from 1, found {config.batch_size}")
        source = source or open_source(config, expected.recipe)
        expected.check_flags(config, source.kind)
        raw = without_label_copies(source.read(), config, expected)
        expected.check_data(raw)
        if source.predicts_links:
            raw = with_links_as_labels(raw, config, expected.recipe.target)
        recipe = fit_recipe(raw, config, expected)
        unedited = encode_columns(raw, recipe)
        sample = edited(unedited, recipe.edits, raw.two_way)
        graphs = sample if raw.stream is None else _with_sets_of(sample, raw.stream.outline)

        if with_labels and expected.label_fault:
            raise InputError(expected.label_fault)
        target = recipe.target.replace(kind=recipe.target.kind or config.task)
        if raw.labels is not None and (with_labels or not target.names):
            labels = raw.labels.read(target.kind, list(target.names) or None)
            labels = expected.aligned(labels, source.kind, graphs.name)
            graphs = dataclasses.replace(graphs, labels=labels)
            target = target.replace(
                piece=labels.piece, kind=labels.kind, names=tuple(labels.names), keys=raw.labels.keys
            )

        self.head_labels: dict[str, Labels] = {}  # For a converted model with heads, by the names of its outputs.
        if recipe.served.heads:
            heads = Heads(raw, recipe.served.heads, graphs.labels, target)
            heads.read_labels(expected.run_labels, with_labels, config.task)
            self.head_labels, target = heads.labels, heads.target
            graphs = dataclasses.replace(graphs, labels=heads.first_labels)
            recipe = recipe.replace(served=recipe.served.replace(heads=tuple(heads.heads)))

        self.config: DataConfig = config
        self.stream: Stream | None = raw.stream
        self.outline: GraphData = graphs
        self.sample: GraphData = graphs if raw.stream is None else sample
        self.recipe: Recipe = recipe.replace(target=target)  # Its splits are still those of the model's own data.
        # The labels of edges are those of the rows that were read. Other tasks need not keep these.
        self.unedited: GraphData = unedited if self.recipe.scores_pairs else graphs
        if config.pairs is not None and (with_labels or not self.recipe.scores_pairs):
            raise InputError("data.pairs: is for predict, with a model that was trained on links or on labels of edges")
        self._rows_read = {piece: raw.outline.num_rows(piece) for piece in raw.graphs.starts}
        if expected.is_new:
            mistakes.warn_of_id_features(raw)
        if expected.is_new and self.recipe.scores_pairs:
            mistakes.warn_of_time_features(raw, target.piece)

    @property
    def name(self) -> str:
        return self.outline.name

    @cached_property
    def graphs(self) -> GraphData:
        """All of them. A stream is read whole for this."""
        if self.stream is None:
            return self.outline
        graphs = encode(self.stream.whole(), self.recipe)
        return dataclasses.replace(graphs, labels=self.outline.labels, masks=self.outline.masks)

    def named(self, piece: str) -> GraphData:
        """The outline, with at least the ids that name the rows of `piece`."""
        if self.stream is None:
            return self.unedited
        return dataclasses.replace(self.outline, ids=self.stream.ids(piece))

    @property
    def labels(self) -> Labels:
        if self.outline.labels is None:
            raise InputError(f"{self.name}: has no labels, or they were not found; name them with data.label")
        return self.outline.labels

    @cached_property
    def splits(self) -> Splits:
        """Made on first use, since predicting needs none."""
        return choose_splits(self.named(self.labels.piece), self.labels, self.config, self.recipe.splits)

    def split(self, name: str) -> Tensor:
        """The labelled rows of "train", "val" or "test"."""
        if not len(self.splits.rows[name]):
            raise InputError(f"{self.name}: its {name} split is empty; see data.val_fraction and data.test_fraction")
        return self.splits.rows[name]

    def score_all_rows(self) -> None:
        """Make every labelled row one of validation and of testing."""
        rows = self.labels.known.nonzero().squeeze(1)
        self.splits = dataclasses.replace(self.splits, rows={"val": rows, "test": rows})

    @cached_property
    def training_recipe(self) -> Recipe:
        """What a model that is trained on this data has to remember."""
        return self.recipe.replace(splits=self.splits.record, census=self._census())

    def _census(self) -> Census:
        graphs, labels = self.sample, self.labels
        one_way = []
        for piece in graphs.ends:
            if lacks_reverse(graphs, piece, _EDGES_TRIED_FOR_REVERSES).any():
                one_way.append(piece)
        classes: list[int] = []
        if labels.kind == "multiclass":
            classes = labels.values[labels.known].bincount(minlength=len(labels.names)).tolist()
        elif labels.kind == "multilabel":
            classes = labels.values.count_nonzero(0).tolist()
        sizes = {split: len(rows) for split, rows in self.splits.rows.items()}
        return Census(self._rows_read, tuple(one_way), tuple(classes), sizes)


def _with_sets_of(sample: GraphData, outline: GraphData) -> GraphData:
    """`outline` without the auxiliary sets that the edits took from `sample`."""
    tensors = {key: sizes for key, sizes in outline.tensors.items() if piece_of(key) in sample.starts}
    ends = {piece: pair for piece, pair in outline.ends.items() if piece in sample.ends}
    return dataclasses.replace(outline, tensors=tensors, ends=ends)
