"""What every source is, and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from torch import Tensor

from torchgat.data.config import DataConfig
from torchgat.data.graphs import GraphData, Labels
from torchgat.errors import InputError
from torchgat.spec.cells import Cells, Holds
from torchgat.spec.columns import AnyColumn
from torchgat.spec.reading import Reading, as_names
from torchgat.spec.recipe import Kind, Recipe
from torchgat.spec.schema import Schema


@dataclass(frozen=True)
class RawColumn:
    """A feature that has yet to be encoded."""

    cells: Cells
    holds: Holds
    is_stated: bool = False  # The user has listed it as a feature or as categories.
    separator: str = "|"  # Between tags.


@dataclass(frozen=True)
class RawLabels:
    """Labels that a source has found. `read` takes their kind and names, where those are settled already."""

    keys: tuple[str, ...]  # By which the source finds them again.
    read: Callable[[Kind | None, list[str] | None], Labels]
    on_pairs: bool = False  # Each is that of two nodes.


@dataclass(frozen=True)
class LabelFeatures:
    """The features of which a converted model makes its labels. Graphs that lack one have stand-ins for its values."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    found: dict[str, np.ndarray] = field(default_factory=dict)  # For each feature that is there, which graphs have it.


@dataclass(frozen=True)
class RawGraphs:
    """A source's content, before any recipe."""

    graphs: GraphData  # The structure, ids, masks, and the features that are tensors as they come.
    reading: Reading
    labels: RawLabels | None = None
    columns: dict[str, dict[str, RawColumn]] = field(default_factory=dict)  # The other features, by piece and name.
    two_way: dict[str, Tensor] = field(default_factory=dict)  # By edge set, the edges that it calls undirected.
    edge_masks: dict[str, dict[str, Tensor]] = field(default_factory=dict)  # For links: each edge set's own splits.
    is_nameless: bool = False  # No model knows its features by name, so they are always joined.
    # For a converted model with preprocessing: its text, and its ragged features as KEY/values and KEY/row_splits.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    label_features: LabelFeatures = LabelFeatures()
    stream: "Stream | None" = None  # If so, these are only its first graphs, but the `labels` are those of all.

    @property
    def outline(self) -> GraphData:
        """It has at least the sizes and masks of all graphs."""
        return self.graphs if self.stream is None else self.stream.outline

    def chunks(self) -> Iterator["RawGraphs"]:
        """All graphs, some at a time. Those in memory are one chunk."""
        return iter([self]) if self.stream is None else self.stream.chunks()

    @property
    def is_undirected(self) -> bool:
        return len(self.two_way) == len(self.graphs.ends) > 0 and all(marks.all() for marks in self.two_way.values())

    def schema(self, columns: Mapping[str, Sequence[AnyColumn]]) -> Schema:
        """Its sets and tensors, and the features that `columns` read."""
        features = {piece: dict(named) for piece, named in self.graphs.schema.features.items()}
        for piece, of_piece in columns.items():
            for column in of_piece:
                features.setdefault(piece, {}).setdefault(column.name, column.raw_feature())
        return Schema(features, self.graphs.ends)


class Stream(ABC):
    """Graphs that are too many to hold. They are numbered from 0, and read when they are needed."""

    outline: GraphData  # Of all graphs, but with no tensors other than "#size".
    buffer: int  # How many records `order` may keep waiting for their turn.

    @abstractmethod
    def chunks(self) -> Iterator[RawGraphs]:
        """All graphs in their order, a few at a time."""

    @abstractmethod
    def whole(self) -> RawGraphs: ...

    @abstractmethod
    def read(self, groups: Sequence[np.ndarray], encode: Callable[[RawGraphs], GraphData]) -> Iterator[GraphData]:
        """The graphs of each group of numbers in turn, merged and encoded."""

    @abstractmethod
    def ids(self, piece: str) -> dict[str, np.ndarray]:
        """The `naming_ids` of all graphs."""

    @property
    @abstractmethod
    def is_sequential(self) -> bool:
        """Whether `read` takes little memory only for graphs in their own order, or in one that `order` gives."""

    @abstractmethod
    def order(self, graphs: np.ndarray, readers: np.ndarray, seed: int | None) -> np.ndarray:
        """Positions in the sorted `graphs`, shuffled if there is a `seed`. `readers` says who will read each place."""


class Source(ABC):
    """One kind of user's data. It reads what `config` names, in the way that `recipe` remembers, and knows no model."""

    kind: ClassVar[str]  # As recipes store it.

    def __init__(self, config: DataConfig, recipe: Recipe) -> None:
        self.config = config
        self.recipe = recipe

    @abstractmethod
    def read(self) -> RawGraphs: ...

    @property
    def made_the_recipe(self) -> bool:
        return self.recipe.reading.source == self.kind

    @property
    def predicts_links(self) -> bool:
        """If so, `config.label` names an edge set, and no labels are needed."""
        return (self.recipe.target.kind or self.config.task) == "links"

    @property
    def may_label_pairs(self) -> bool:
        """To a model of nodes or graphs, a column of the edges is a feature whatever its name."""
        return self.recipe == Recipe() or self.recipe.scores_pairs or self._names_new_labels

    @property
    def label_keys(self) -> tuple[str, ...]:
        """Where to look for the labels. Without any, each source has its usual names."""
        if self.predicts_links:
            return ()
        stored = self.recipe.target.keys
        if stored and self.made_the_recipe:
            return stored
        if self.config.label or self.recipe.reading.source:
            return as_names(self.config.label)
        return stored

    @property
    def _names_new_labels(self) -> bool:
        """As for the new head of a model that `fit` has built."""
        return bool(self.config.label and self.recipe.edits.joined and not self.recipe.target.piece)

    @property
    def label_key(self) -> str | None:
        """The same, for a source that takes only one."""
        keys = self.label_keys
        if len(keys) > 1:
            raise InputError(f"label: expected one name, whose array may have several columns, found {list(keys)}")
        return keys[0] if keys else None

    @property
    def needs_labels(self) -> bool:
        """Data for a trained model may lack them, but a name that is given for new ones must be right."""
        return bool(self.config.label) and self.recipe.target.kind is None and not self.predicts_links
