"""PyG's `Data` and `HeteroData`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from torchgat.data.checks import check_finite, check_structure
from torchgat.data.graphs import GraphData
from torchgat.data.labels import make_labels
from torchgat.data.sources.base import RawGraphs, RawLabels, Source
from torchgat.errors import InputError, UnsupportedError
from torchgat.spec.keys import CONTEXT, EDGES, NODES, SPLITS, name_of, piece_of
from torchgat.spec.reading import Reading

# A `Data`, or one type's part of a `HeteroData`. PyG gives them no common class.
Store = Any
# For each piece, its store in each graph.
Stores = dict[str, list[Store]]


class PyGSource(Source):
    """The dataset of `torch_geometric.datasets` that `config.dataset` names."""

    kind = "dataset"

    def read(self) -> RawGraphs:
        from torchgat.data.sources.pyg_datasets import open_splits

        name = self.config.dataset or ""
        parts = open_splits(name, self.config.root, self.config.options)
        graphs = [graph for part in parts.values() for graph in part]
        raw = read_pyg(name, graphs, self.label_key, self.needs_labels, self.may_label_pairs)
        if len(parts) == 1 or raw.labels is None:
            return raw
        (key,) = raw.labels.keys
        piece = piece_of(key) if raw.labels.on_pairs else key
        part_of_graph = torch.repeat_interleave(torch.tensor([len(part) for part in parts.values()]))
        part_of_row = part_of_graph[raw.graphs.owners(piece)]
        masks = {split: part_of_row == number for number, split in enumerate(parts)}
        return dataclasses.replace(raw, graphs=dataclasses.replace(raw.graphs, masks=masks))


def read_pyg(
    name: str, graphs: Sequence[Data | HeteroData], label: str | None, needs_labels: bool, may_label_pairs: bool = True
) -> RawGraphs:
    """Nodes bring `x` or else `pos`, and edges `edge_attr` or else `edge_weight`.

    `label` names the set with `y`, or an attribute of edges. Without any `y`, that is `edge_label`.
    """
    if not graphs:
        raise InputError(f"{name}: holds no graphs")
    if not isinstance(graphs[0], Data | HeteroData):
        raise UnsupportedError(f"{name}: holds {type(graphs[0]).__name__}, not Data or HeteroData")
    node_types, edge_types, ends = pyg_sets(graphs[0])
    stores = {piece: [pyg_store(graph, key) for graph in graphs] for piece, key in (node_types | edge_types).items()}
    data = _merged(name, stores, ends)
    edge_masks = {piece: _edge_masks(name, stores[piece]) for piece in ends}
    raw = RawGraphs(data, Reading(PyGSource.kind), edge_masks=edge_masks, is_nameless=True)

    stores[CONTEXT] = [graph.stores[0] for graph in graphs]  # What belongs to no one type.
    key = _label_of_edges(data, stores, label) if may_label_pairs else None
    if key is not None:
        return _with_edge_labels(raw, stores[piece_of(key)], key)
    piece = _labelled_piece(data, stores, label, needs_labels)
    if piece is None:
        return raw
    masks = {}
    if piece == CONTEXT:
        y = torch.stack([torch.as_tensor(store["y"]).reshape(-1) for store in stores[piece]])
    else:
        y = _joined(name, stores[piece], "y")
        for split in SPLITS:
            if f"{split}_mask" in stores[piece][0]:
                masks[split] = _joined(name, stores[piece], f"{split}_mask").bool()
    read = functools.partial(make_labels, piece, y.numpy(), "y", place=lambda row: f"{name}: y, row {row}")
    return dataclasses.replace(raw, graphs=dataclasses.replace(data, masks=masks), labels=RawLabels((piece,), read))


def pyg_sets(graph: Data | HeteroData) -> tuple[dict[str, Any], dict[str, Any], dict[str, tuple[str, str]]]:
    """The PyG type of each node piece and of each edge piece, None in a `Data`, and the edge pieces' ends.

    An edge set is named by its relation or, where several share that, "source__relation__target".
    """
    if isinstance(graph, Data):
        return {NODES: None}, {EDGES: None}, {EDGES: (NODES, NODES)}
    relations = [relation for _, relation, _ in graph.edge_types]
    edge_types, ends = {}, {}
    for source, relation, target in graph.edge_types:
        name = relation if relations.count(relation) == 1 else f"{source}__{relation}__{target}"
        edge_types[f"edges/{name}"] = (source, relation, target)
        ends[f"edges/{name}"] = (f"nodes/{source}", f"nodes/{target}")
    return {f"nodes/{key}": key for key in graph.node_types}, edge_types, ends


def pyg_store(graph: Data | HeteroData, pyg_type: Any) -> Store:
    return graph if pyg_type is None else graph[pyg_type]


def _merged(name: str, stores: Stores, ends: dict[str, tuple[str, str]]) -> GraphData:
    if not ends or any("edge_index" not in store for piece in ends for store in stores[piece]):
        raise UnsupportedError(f"{name}: has no edge_index, so there is nothing to attend over")
    tensors = {}
    for piece in stores:
        if piece not in ends:
            tensors[f"{piece}/#size"] = torch.tensor([store.num_nodes or 0 for store in stores[piece]])
    for piece, pair in ends.items():
        edges = _joined(name, stores[piece], "edge_index", 1).long()
        sizes = torch.tensor([store["edge_index"].size(1) for store in stores[piece]])
        if len(sizes) > 1:
            nodes = torch.stack([tensors[f"{end}/#size"] for end in pair])
            edges = edges + (nodes.cumsum(1) - nodes).repeat_interleave(sizes, 1)
        tensors[f"{piece}/#size"] = sizes
        tensors[f"{piece}/#source"], tensors[f"{piece}/#target"] = edges
    for piece in stores:
        choices = ("edge_attr", "edge_weight") if piece in ends else ("x", "pos")
        present = [key for key in choices if any(key in store for store in stores[piece])]
        if present:
            tensors[f"{piece}/{choices[0]}"] = _joined(name, stores[piece], present[0])
    data = GraphData(name, tensors, ends)
    check_structure(data)
    check_finite(data)
    return data


def _joined(name: str, stores: list[Store], key: str, dim: int = 0) -> Tensor:
    try:
        parts = [store[key].to_dense() for store in stores]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
    except (KeyError, AttributeError, RuntimeError) as error:
        raise UnsupportedError(f"{name}: {key} is not a tensor of the same width in every graph ({error})") from error


def _label_of_edges(data: GraphData, stores: Stores, label: str | None) -> str | None:
    """The key of the attribute that `label` names, as NAME or SET/NAME, if it has a row for each edge."""
    if label is None and any("y" in stores[piece][0] for piece in (*data.node_pieces, CONTEXT)):
        return None
    label = label or "edge_label"
    attribute, keys = label.rpartition("/")[2], []
    for piece in data.ends:
        key = f"{piece}/{attribute}"
        # In a `Data`, y is of the nodes unless the edges are named. With an index of its own, it is of other pairs.
        is_of_others = label == "y" or f"{attribute}_index" in stores[piece][0]
        if f"/{key}".endswith(f"/{label}") and not is_of_others and _is_of_edges(stores[piece], attribute):
            keys.append(key)
    # `ToUndirected` copies each attribute to a set named "rev_...".
    keys = [key for key in keys if not key.startswith("edges/rev_")] or keys
    if len(keys) > 1:
        raise InputError(f"{data.name}: the label could be {' or '.join(keys)}; name one in full")
    return keys[0] if keys else None


def _with_edge_labels(raw: RawGraphs, stores: list[Store], key: str) -> RawGraphs:
    name, piece, attribute = raw.graphs.name, piece_of(key), name_of(key)
    tensors = dict(raw.graphs.tensors)
    if attribute == "edge_attr" or (attribute == "edge_weight" and "edge_attr" not in stores[0]):
        del tensors[f"{piece}/edge_attr"]
    values = _joined(name, stores, attribute).numpy()
    read = functools.partial(make_labels, piece, values, attribute, place=lambda row: f"{name}: {attribute}, row {row}")
    graphs = dataclasses.replace(raw.graphs, tensors=tensors, masks=raw.edge_masks[piece])
    return dataclasses.replace(raw, graphs=graphs, labels=RawLabels((key,), read, on_pairs=True))


def _edge_masks(name: str, stores: list[Store]) -> dict[str, Tensor]:
    masks = {}
    # In a `Data` with as many nodes as edges, a plain mask is that of the nodes.
    is_ambiguous = isinstance(stores[0], Data) and stores[0].num_nodes == stores[0].num_edges
    for split in SPLITS:
        if _is_of_edges(stores, f"edge_{split}_mask"):
            masks[split] = _joined(name, stores, f"edge_{split}_mask").bool()
        elif not is_ambiguous and _is_of_edges(stores, f"{split}_mask"):
            masks[split] = _joined(name, stores, f"{split}_mask").bool()
    return masks


def _is_of_edges(stores: list[Store], attribute: str) -> bool:
    for store in stores:
        if attribute not in store or not isinstance(store[attribute], Tensor):
            return False
        if store[attribute].shape[:1] != store["edge_index"].shape[1:]:
            return False
    return True


def _labelled_piece(data: GraphData, stores: Stores, label: str | None, required: bool) -> str | None:
    shapes = {}
    for piece in (*data.node_pieces, CONTEXT):
        if all("y" in store and isinstance(store["y"], Tensor | int | float) for store in stores[piece]):
            shapes[piece] = [torch.as_tensor(store["y"]).shape for store in stores[piece]]
    node_sets = []
    for piece in data.node_pieces:
        rows = [shape[:1] for shape in shapes.get(piece, ())]
        if rows == [(size,) for size in data.tensors[f"{piece}/#size"].tolist()]:
            node_sets.append(piece)
    choices = list(node_sets)
    if data.num_graphs > 1 and len({shape.numel() for shape in shapes.get(CONTEXT, ())}) == 1:
        choices.append(CONTEXT)

    for piece in choices:
        if piece in (label, f"nodes/{label}"):
            return piece
    if label not in (None, "y"):
        if required and any(f"{name_of(label)}_index" in stores[piece][0] for piece in data.ends):
            raise UnsupportedError(
                f"{data.name}: {label} is for the pairs of {name_of(label)}_index, and only labels with a row for each "
                "edge are read. To predict links, use data.task links, which makes its own splits and negatives"
            )
        if required:
            listed = ", ".join(choices) or "none"
            raise InputError(f"{data.name}: has no y for {label!r}; the sets with labels are: {listed}")
        return None
    if len(node_sets) > 1:
        raise InputError(f"{data.name}: has labels on {' and '.join(node_sets)}; name one of them as the label")
    if shapes and not choices:
        raise UnsupportedError(f"{data.name}: y has neither a row for each node nor the same size in each graph")
    return choices[0] if choices else None
