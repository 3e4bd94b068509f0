"""The one in-memory form of every source, and batches of its graphs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgat.errors import InputError

CONTEXT = "context"
# The sets of a source that does not name its own.
NODES, EDGES = "nodes/nodes", "edges/edges"
# TF-GNN's auxiliary sets: an edge from each root to a node that stands for the prediction.
READOUT, READOUT_SEED = "nodes/_readout", "edges/_readout/seed"


@dataclass(frozen=True)
class Labels:
    """One label for each of the R rows of `piece`, a node set or the context.

    "multiclass" values are int64 [R], positions in `names`, and -1 where not `known`. "multilabel" and "regression"
    values are float32 [R, K], a column for each name, and 0 where not `known`.
    """

    piece: str
    kind: str
    values: Tensor
    known: Tensor
    names: list[str]


@dataclass(frozen=True)
class GraphData:
    """Graphs merged into one. A piece is "nodes/<set>", "edges/<set>" or "context", which has a row per graph."""

    name: str  # What messages call the source.
    tensors: dict[str, Tensor]  # "<piece>/<feature>"; every set has "#size", an edge set "#source" and "#target".
    ends: dict[str, tuple[str, str]]  # Each edge piece's source and target piece.
    labels: Labels | None = None
    ids: dict[str, np.ndarray] = field(default_factory=dict)  # The user's ids, as str objects, of pieces that have any.
    masks: dict[str, Tensor] = field(default_factory=dict)  # Any of train, val, test: [R], or [R, choices].
    encoding: dict[str, Any] = field(default_factory=dict)  # Plain JSON.
    root: str | None = None  # The node piece of the roots, if each graph is a subgraph around one.

    @property
    def node_pieces(self) -> list[str]:
        return [piece_of(key) for key in self.tensors if key.startswith("nodes/") and key.endswith("/#size")]

    @property
    def num_graphs(self) -> int:
        return len(self.tensors[f"{self.node_pieces[0]}/#size"])

    def num_rows(self, piece: str) -> int:
        return int(self.starts[piece][-1])

    def features(self, piece: str) -> dict[str, Tensor]:
        """The features of `piece`, by their own names."""
        named = {key.rpartition("/")[2]: value for key, value in self.tensors.items() if piece_of(key) == piece}
        return {name: value for name, value in named.items() if name not in ("#size", "#source", "#target")}

    @cached_property
    def starts(self) -> dict[str, Tensor]:
        """For each piece, every graph's first row and then the number of rows."""
        sizes = {piece: self.tensors[f"{piece}/#size"] for piece in (*self.node_pieces, *self.ends)}
        sizes[CONTEXT] = torch.ones(self.num_graphs, dtype=torch.int64)
        return {piece: torch.cat([size.new_zeros(1), size.cumsum(0)]) for piece, size in sizes.items()}


def piece_of(key: str) -> str:
    return key.rpartition("/")[0]


def select_graphs(data: GraphData, rows: Tensor | Sequence[int]) -> GraphData:
    """The graphs numbered `rows`, in that order, merged."""
    rows = torch.as_tensor(rows, dtype=torch.int64)
    if len(rows) and not 0 <= int(rows.min()) <= int(rows.max()) < data.num_graphs:
        raise InputError(f"{data.name}: expected graph numbers from 0 to {data.num_graphs - 1}")
    sizes, shifts, kept = {}, {}, {}
    for piece, starts in data.starts.items():
        size = sizes[piece] = starts[rows + 1] - starts[rows]
        shifts[piece] = starts[rows] - (size.cumsum(0) - size)
        kept[piece] = torch.arange(int(size.sum())) + shifts[piece].repeat_interleave(size)
    tensors = {
        key: sizes[piece_of(key)] if key.endswith("/#size") else value[kept[piece_of(key)]]
        for key, value in data.tensors.items()
    }
    for piece, ends in data.ends.items():
        for side, end in zip(("#source", "#target"), ends, strict=True):
            tensors[f"{piece}/{side}"] -= shifts[end].repeat_interleave(sizes[piece])
    ids = {piece: names[kept[piece].numpy()] for piece, names in data.ids.items()}
    if data.labels is None:
        return dataclasses.replace(data, tensors=tensors, ids=ids, masks={})
    labelled = kept[data.labels.piece]
    labels = dataclasses.replace(data.labels, values=data.labels.values[labelled], known=data.labels.known[labelled])
    masks = {split: mask[labelled] for split, mask in data.masks.items()}
    return dataclasses.replace(data, tensors=tensors, ids=ids, labels=labels, masks=masks)


def merge_graphs(parts: Sequence[GraphData]) -> GraphData:
    """The graphs of all `parts`, which have the same keys and encoding, one after another."""
    first = parts[0]
    if len(parts) == 1:
        return first
    columns = {key: [part.tensors[key] for part in parts] for key in first.tensors}
    for piece, ends in first.ends.items():
        for key, end in zip((f"{piece}/#source", f"{piece}/#target"), ends, strict=True):
            offsets = np.cumsum([0] + [part.num_rows(end) for part in parts[:-1]]).tolist()
            columns[key] = [indices + offset for indices, offset in zip(columns[key], offsets, strict=True)]
    labels = first.labels
    if labels is not None:
        every = [part.labels for part in parts if part.labels is not None]
        values, known = torch.cat([each.values for each in every]), torch.cat([each.known for each in every])
        labels = dataclasses.replace(labels, values=values, known=known)
    return dataclasses.replace(
        first,
        tensors={key: torch.cat(column) for key, column in columns.items()},
        labels=labels,
        ids={piece: np.concatenate([part.ids[piece] for part in parts]) for piece in first.ids},
        masks={split: torch.cat([part.masks[split] for part in parts]) for split in first.masks},
    )


def root_rows(data: GraphData) -> Tensor:
    """Each graph's root among the rows of `data.root`: the node that `_readout/seed` names, or else the first."""
    if data.root is None:
        raise InputError(f"{data.name}: its graphs have no root; name the roots' node set")
    seeded = READOUT_SEED in data.ends and data.ends[READOUT_SEED][0] == data.root
    sizes = data.tensors[f"{READOUT_SEED if seeded else data.root}/#size"]
    if len(faults := (sizes != 1 if seeded else sizes == 0).nonzero()):
        graph = int(faults[0])
        raise InputError(f"{data.name}: graph {graph} has {int(sizes[graph])} roots in {data.root}; expected one")
    return data.tensors[f"{READOUT_SEED}/#source"] if seeded else data.starts[data.root][:-1]


def is_homogeneous(data: GraphData) -> bool:
    """Whether a model takes it as arguments: one node set with one feature, one edge set with at most one."""
    if len(data.node_pieces) != 1 or len(data.ends) != 1 or data.features(CONTEXT):
        return False
    return len(data.features(data.node_pieces[0])) == 1 and len(data.features(*data.ends)) <= 1


def as_arguments(data: GraphData) -> dict[str, Tensor]:
    """`x`, `edge_index`, `batch` and any `edge_attr`."""
    if not is_homogeneous(data):
        raise InputError(
            f"{data.name}: expected one node set with one feature and one edge set with at most one, "
            f"found {', '.join(key for key in data.tensors if '#' not in key)}"
        )
    (nodes,), (edges,) = data.node_pieces, data.ends
    arguments = dict(zip(("x", "edge_attr"), [*data.features(nodes).values(), *data.features(edges).values()]))  # noqa: B905
    arguments["edge_index"] = edge_index(data, edges)
    arguments["batch"] = torch.repeat_interleave(data.tensors[f"{nodes}/#size"])
    return arguments


def edge_index(data: GraphData, piece: str) -> Tensor:
    """[2, E]. Ends that are still the two rows of one array, perhaps a mapped file, are not copied."""
    source, target = data.tensors[f"{piece}/#source"], data.tensors[f"{piece}/#target"]
    shared = source.untyped_storage().data_ptr() == target.untyped_storage().data_ptr()
    gap = int(target.storage_offset()) - int(source.storage_offset())
    if len(source) and shared and gap == len(source) and source.is_contiguous() and target.is_contiguous():
        return source.as_strided((2, gap), (gap, 1))
    return torch.stack([source, target])
