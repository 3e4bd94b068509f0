"""PyG's `Data` and `HeteroData` as a `GraphData`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from torchgat.data.checks import check_finite, check_structure
from torchgat.data.features import joined_features
from torchgat.data.graphs import CONTEXT, EDGES, NODES, GraphData
from torchgat.data.labels import label_entry, make_labels, one_label, stored_label
from torchgat.data.splits import SPLITS
from torchgat.errors import InputError, UnsupportedError


def graph_from_pyg(
    name: str,
    graphs: Sequence[Data | HeteroData],
    label: str | None = None,
    kind: str | None = None,
    encoding: Mapping[str, Any] | None = None,
) -> GraphData:
    """Nodes bring `x` or else `pos`, edges `edge_attr` or else `edge_weight`, and `y` holds the labels."""
    if not graphs:
        raise InputError(f"{name}: holds no graphs")
    if not isinstance(graphs[0], Data | HeteroData):
        raise UnsupportedError(f"{name}: holds {type(graphs[0]).__name__}, not Data or HeteroData")
    node_types, edge_types, ends = pyg_sets(graphs[0])
    types = node_types | edge_types
    stores = {piece: [pyg_store(graph, key) for graph in graphs] for piece, key in types.items()}
    if not ends or any("edge_index" not in store for piece in ends for store in stores[piece]):
        raise UnsupportedError(f"{name}: has no edge_index, so there is nothing to attend over")

    tensors = {
        f"{piece}/#size": torch.tensor([store.num_nodes or 0 for store in stores[piece]]) for piece in node_types
    }
    for piece, pair in ends.items():
        edges = _joined(name, stores[piece], "edge_index", 1).long()
        sizes = tensors[f"{piece}/#size"] = torch.tensor([store["edge_index"].size(1) for store in stores[piece]])
        if len(graphs) > 1:
            nodes = torch.stack([tensors[f"{end}/#size"] for end in pair])
            edges = edges + (nodes.cumsum(1) - nodes).repeat_interleave(sizes, 1)
        tensors[f"{piece}/#source"], tensors[f"{piece}/#target"] = edges
    for piece in types:
        choices = ("edge_attr", "edge_weight") if piece in ends else ("x", "pos")
        if key := next((key for key in choices if any(key in store for store in stores[piece])), None):
            tensors[f"{piece}/{choices[0]}"] = _joined(name, stores[piece], key)
    data = GraphData(name, tensors, ends)
    check_structure(data)
    check_finite(data)

    stored = stored_label(encoding, "dataset", name)
    stores[CONTEXT] = [graph._global_store if isinstance(graph, HeteroData) else graph for graph in graphs]
    piece_of_labels = _labelled_piece(data, stores, stored.get("key", one_label(label)), required=not stored)
    labels, masks = None, {}
    if piece_of_labels is not None:
        holders = stores[piece_of_labels]
        if piece_of_labels == CONTEXT:
            y = torch.stack([torch.as_tensor(store["y"]).reshape(-1) for store in holders])
        else:
            y = _joined(name, holders, "y")
            keys = {split: f"{split}_mask" for split in SPLITS}
            masks = {split: _joined(name, holders, key).bool() for split, key in keys.items() if key in holders[0]}
        kind, names = stored.get("kind", kind), stored.get("names")
        labels = make_labels(piece_of_labels, y.numpy(), "y", kind, names, lambda row: f"{name}: y, row {row}")
    made = {"reader": "dataset", "label": label_entry(piece_of_labels, labels)}
    return dataclasses.replace(joined_features(data), labels=labels, masks=masks, encoding=dict(encoding or made))


def pyg_sets(graph: Data | HeteroData) -> tuple[dict[str, Any], dict[str, Any], dict[str, tuple[str, str]]]:
    """The PyG type of each node piece and of each edge piece, None in a `Data`, and the edge pieces' ends.

    An edge set is named by its relation or, where several share that, "source__relation__target".
    """
    if isinstance(graph, Data):
        return {NODES: None}, {EDGES: None}, {EDGES: (NODES, NODES)}
    relations = [relation for _, relation, _ in graph.edge_types]
    edges = {f"edges/{key[1] if relations.count(key[1]) == 1 else '__'.join(key)}": key for key in graph.edge_types}
    ends = {piece: (f"nodes/{key[0]}", f"nodes/{key[2]}") for piece, key in edges.items()}
    return {f"nodes/{key}": key for key in graph.node_types}, edges, ends


def pyg_store(graph: Data | HeteroData, pyg_type: Any) -> Any:
    return graph if pyg_type is None else graph[pyg_type]


def _joined(name: str, stores: list[Any], key: str, dim: int = 0) -> Tensor:
    try:
        parts = [store[key].to_dense() for store in stores]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
    except (KeyError, AttributeError, RuntimeError) as error:
        raise UnsupportedError(f"{name}: {key} is not a tensor of the same width in every graph ({error})") from error


def _labelled_piece(data: GraphData, stores: dict[str, list[Any]], label: str | None, required: bool) -> str | None:
    shapes = {
        piece: [torch.as_tensor(store["y"]).shape for store in stores[piece]]
        for piece in (*data.node_pieces, CONTEXT)
        if all("y" in store and isinstance(store["y"], Tensor | int | float) for store in stores[piece])
    }
    fitting = [
        piece
        for piece in data.node_pieces
        if [shape[:1] for shape in shapes.get(piece, ())] == [(n,) for n in data.tensors[f"{piece}/#size"].tolist()]
    ]
    per_graph = data.num_graphs > 1 and len({shape.numel() for shape in shapes.get(CONTEXT, ())}) == 1
    if label is not None:
        piece = label if label in (CONTEXT, *data.node_pieces) else f"nodes/{label}"
        if piece in fitting or (piece == CONTEXT and per_graph):
            return piece
        if label != "y" and required:
            choices = ", ".join(fitting + [CONTEXT] * per_graph) or "none"
            raise InputError(f"{data.name}: has no y for {label!r}; the sets with labels are: {choices}")
        if label != "y":
            return None
    if len(fitting) > 1:
        raise InputError(f"{data.name}: has labels on {' and '.join(fitting)}; name one of them as the label")
    if shapes and not fitting and not per_graph:
        raise UnsupportedError(f"{data.name}: y has neither a row for each node nor the same size in each graph")
    return fitting[0] if fitting else CONTEXT if per_graph else None
