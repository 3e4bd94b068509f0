"""The one in-memory form of every source, and batches of its graphs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.spec.keys import CONTEXT, READOUT_SEED, SIDES, STRUCTURE, is_node_set, name_of, piece_of
from torchgat.spec.recipe import Kind
from torchgat.spec.schema import Feature, Schema


@dataclass(frozen=True)
class Labels:
    """One label for each of the R rows of `piece`.

    "multiclass" values are int64 [R], positions in `names`, and -1 where not `known`. "multilabel" and "regression"
    values are float32 [R, K], a column for each name, and 0 where not `known`.
    """

    piece: str
    kind: Kind
    values: Tensor
    known: Tensor
    names: list[str]

    def take(self, rows: Tensor | np.ndarray) -> "Labels":
        return dataclasses.replace(self, values=self.values[rows], known=self.known[rows])


@dataclass(frozen=True)
class GraphData:
    """Graphs merged into one, as tensors under the flat keys. The context has a row for each graph."""

    name: str  # What messages call the source.
    tensors: dict[str, Tensor]  # "<piece>/<feature>"; every set has "#size", an edge set "#source" and "#target".
    ends: dict[str, tuple[str, str]]  # Each edge piece's source and target piece.
    labels: Labels | None = None
    ids: dict[str, np.ndarray] = field(default_factory=dict)  # The user's ids, as str objects, of pieces that have any.
    masks: dict[str, Tensor] = field(default_factory=dict)  # Any of train, val, test: [R], or [R, choices].
    times: dict[str, Tensor] = field(default_factory=dict)  # Of the rows as they were read, in pieces that have any.
    root: str | None = None  # The node piece of the roots, if each graph is a subgraph around one.
    is_mapped: bool = False  # Its tensors are files that all processes share, and steps take samples of them.
    # A ragged feature's tensor is [rows, 2]: where each row's items start, and how many they are. These are the items,
    # by that feature's key and then by the key of the model's input. So rows are selected without touching them.
    lists: dict[str, dict[str, Tensor]] = field(default_factory=dict)

    @cached_property
    def node_pieces(self) -> list[str]:
        return [piece_of(key) for key in self.tensors if is_node_set(key) and name_of(key) == "#size"]

    @property
    def num_graphs(self) -> int:
        return len(self.tensors[f"{self.node_pieces[0]}/#size"])

    def num_rows(self, piece: str) -> int:
        return int(self.starts[piece][-1])

    def features(self, piece: str) -> dict[str, Tensor]:
        """The features of `piece`, by their own names."""
        features = {}
        for key, value in self.tensors.items():
            if piece_of(key) == piece and name_of(key) not in STRUCTURE:
                features[name_of(key)] = value
        return features

    @cached_property
    def schema(self) -> Schema:
        features = {}
        for key, value in self.tensors.items():
            if name_of(key) not in STRUCTURE:
                features[key] = Feature(str(value.dtype).removeprefix("torch."), tuple(value.shape[1:]))
        return Schema.of(features, self.node_pieces, self.ends)

    @cached_property
    def starts(self) -> dict[str, Tensor]:
        """For each piece, every graph's first row and then the number of rows."""
        sizes = {piece: self.tensors[f"{piece}/#size"] for piece in (*self.node_pieces, *self.ends)}
        sizes[CONTEXT] = torch.ones(self.num_graphs, dtype=torch.int64)
        return {piece: torch.cat([size.new_zeros(1), size.cumsum(0)]) for piece, size in sizes.items()}

    def owners(self, piece: str) -> Tensor:
        """The graph that each row of `piece` is in."""
        return torch.repeat_interleave(self.starts[piece].diff())


class GraphRows(NamedTuple):
    """The rows that some graphs have in one piece."""

    rows: np.ndarray
    sizes: np.ndarray
    shifts: np.ndarray  # How far each graph's rows move up when they are taken out.


def rows_of_graphs(starts: Tensor, graphs: np.ndarray) -> GraphRows:
    """In NumPy, whose ops take a fifth as long as torch's on one step's few numbers."""
    bounds = starts.numpy()
    firsts = bounds[graphs]
    sizes = bounds[graphs + 1] - firsts
    shifts = firsts - (sizes.cumsum() - sizes)
    rows = shifts.repeat(sizes)
    rows += np.arange(len(rows))
    return GraphRows(rows, sizes, shifts)


def select_graphs(data: GraphData, rows: Tensor | np.ndarray | Sequence[int]) -> GraphData:
    """The graphs numbered `rows`, in that order, merged."""
    graphs = np.asarray(rows.numpy() if isinstance(rows, Tensor) else rows, np.int64)
    if len(graphs) and not 0 <= graphs.min() <= graphs.max() < data.num_graphs:
        raise InputError(f"{data.name}: expected graph numbers from 0 to {data.num_graphs - 1}")

    kept = {piece: rows_of_graphs(starts, graphs) for piece, starts in data.starts.items()}
    tensors = {}
    for key, value in data.tensors.items():
        piece, name = piece_of(key), name_of(key)
        if name == "#size":
            tensors[key] = torch.from_numpy(kept[piece].sizes)
        elif name in SIDES:
            shifts = kept[data.ends[piece][SIDES.index(name)]].shifts
            tensors[key] = torch.from_numpy(value.numpy()[kept[piece].rows] - shifts.repeat(kept[piece].sizes))
        else:
            tensors[key] = value.index_select(0, torch.from_numpy(kept[piece].rows))

    ids = {piece: names[kept[piece].rows] for piece, names in data.ids.items()}
    selected = dataclasses.replace(data, tensors=tensors, ids=ids, masks={})
    if data.labels is None:
        return selected
    labelled = torch.from_numpy(kept[data.labels.piece].rows)
    masks = {split: mask[labelled] for split, mask in data.masks.items()}
    return dataclasses.replace(selected, labels=data.labels.take(labelled), masks=masks)


def ragged_inputs(data: GraphData) -> dict[str, Tensor]:
    """The ragged features as models take them: `KEY/lengths`, and the items of all rows in order."""
    inputs = {}
    for key, items in data.lists.items():
        starts, lengths = data.tensors[key].unbind(1)
        places = torch.arange(int(lengths.sum())) + (starts - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
        inputs[f"{key}/lengths"] = lengths
        inputs |= {name: values[places] for name, values in items.items()}
    return inputs


def root_rows(data: GraphData) -> Tensor:
    """Each graph's root among the rows of `data.root`: the node that `_readout/seed` names, or else the first."""
    if data.root is None:
        raise InputError(f"{data.name}: its graphs have no root; name the roots' node set")
    if READOUT_SEED in data.ends and data.ends[READOUT_SEED][0] == data.root:
        counts = data.tensors[f"{READOUT_SEED}/#size"]
        roots = data.tensors[f"{READOUT_SEED}/#source"]
    else:
        counts = data.tensors[f"{data.root}/#size"].clamp(max=1)
        roots = data.starts[data.root][:-1]
    faults = (counts != 1).nonzero()
    if len(faults):
        graph = int(faults[0])
        raise InputError(f"{data.name}: graph {graph} has {int(counts[graph])} roots in {data.root}; expected one")
    return roots


def as_arguments(data: GraphData) -> dict[str, Tensor]:
    """`x`, `edge_index`, `batch` and any `edge_attr`."""
    keys = data.schema.arguments
    if keys is None:
        raise InputError(
            f"{data.name}: expected one node set with one feature and one edge set with at most one, "
            f"found {', '.join(data.schema.flat_features)}"
        )
    (nodes,), (edges,) = data.node_pieces, data.ends
    arguments = {argument: data.tensors[key] for argument, key in keys.items()}
    arguments["edge_index"] = edge_index(data, edges)
    sizes = data.tensors[f"{nodes}/#size"].numpy()  # torch would wake its threads for this.
    arguments["batch"] = torch.from_numpy(np.arange(len(sizes), dtype=np.int64).repeat(sizes))
    return arguments


def edge_index(data: GraphData, piece: str) -> Tensor:
    """[2, E]. Ends that are still the two rows of one array, perhaps a mapped file, are not copied."""
    source, target = data.tensors[f"{piece}/#source"], data.tensors[f"{piece}/#target"]
    shared = source.untyped_storage().data_ptr() == target.untyped_storage().data_ptr()
    gap = int(target.storage_offset()) - int(source.storage_offset())
    if len(source) and shared and gap == len(source) and source.is_contiguous() and target.is_contiguous():
        return source.as_strided((2, gap), (gap, 1))
    return torch.stack([source, target])
