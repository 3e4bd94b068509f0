"""Tensors under either kind of graph key, as a `GraphData`."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from torchgat.data.checks import check_structure
from torchgat.data.graphs import GraphData
from torchgat.errors import InputError
from torchgat.spec.keys import CONTEXT, EDGES, NODES, SIDES, is_edge_set, is_node_set, piece_of, set_name


def graph_from_arrays(name: str, tensors: Mapping[str, Tensor], ends: Mapping[str, Sequence[str]] | None) -> GraphData:
    """`ends` may be left out for one node set, and "#size" for one graph."""
    if "edge_index" in tensors:
        data = _homogeneous(name, tensors)
    else:
        data = _flat(name, {key: value for key, value in tensors.items() if "/" in key}, ends or {})
    check_structure(data)
    return data


def _homogeneous(name: str, tensors: Mapping[str, Tensor]) -> GraphData:
    if "x" not in tensors or not tensors["x"].dim():
        raise InputError(
            f"{name}: expected x, with a row for each node, beside edge_index; without features, of shape [nodes, 0]"
        )
    x, edges, batch = tensors["x"], tensors["edge_index"], tensors.get("batch")
    if edges.dim() != 2 or len(edges) != 2 or edges.dtype != torch.int64:
        raise InputError(f"{name}: edge_index: expected integers [2, edges], found {edges.dtype} {list(edges.shape)}")
    if edges.numel() and not 0 <= edges.min() <= edges.max() < len(x):
        node = edges.min() if edges.min() < 0 else edges.max()
        raise InputError(f"{name}: edge_index names node {int(node)}, but x has {len(x)} rows")
    columns = {"#source": edges[0], "#target": edges[1]}
    if "edge_attr" in tensors:
        if tensors["edge_attr"].shape[:1] != edges.shape[1:]:
            raise InputError(f"{name}: edge_attr: expected {edges.size(1)} rows, one for each edge")
        columns["edge_attr"] = tensors["edge_attr"]
    node_sizes, edge_sizes = torch.tensor([len(x)]), torch.tensor([edges.size(1)])
    if batch is not None and batch.numel():
        fits = batch.dtype == torch.int64 and batch.shape == (len(x),)
        if not fits or (batch.diff() < 0).any() or not 0 <= batch[0] <= batch[-1] < len(x) + (1 << 16):
            raise InputError(f"{name}: batch: expected each of {len(x)} nodes' graph number, rising from 0")
        node_sizes = batch.bincount()
        graphs, order = batch[edges[0]].sort(stable=True)
        edge_sizes = graphs.bincount(minlength=len(node_sizes))
        columns = {key: column[order] for key, column in columns.items()}
    flat = {f"{NODES}/#size": node_sizes, f"{NODES}/x": x, f"{EDGES}/#size": edge_sizes}
    return GraphData(name, flat | {f"{EDGES}/{key}": value for key, value in columns.items()}, {EDGES: (NODES, NODES)})


def _flat(name: str, tensors: dict[str, Tensor], given: Mapping[str, Sequence[str]]) -> GraphData:
    pieces = list(dict.fromkeys(map(piece_of, tensors)))
    node_sets = list(filter(is_node_set, pieces))
    edge_sets = list(filter(is_edge_set, pieces))
    if not node_sets or set(pieces) - {CONTEXT, *node_sets, *edge_sets}:
        raise InputError(f"{name}: expected x and edge_index, or keys under nodes/<set>/, edges/<set>/ and context/")
    for key, value in list(tensors.items()):
        if not value.dim():
            raise InputError(f"{name}: {key} is a single number; expected an array with rows")
        if piece_of(key) != CONTEXT:
            tensors.setdefault(f"{piece_of(key)}/#size", torch.tensor([len(value)]))
    ends = {}
    for piece in edge_sets:
        for side in SIDES:
            if f"{piece}/{side}" not in tensors:
                raise InputError(f"{name}: lacks {piece}/{side}")
        ends[piece] = _ends(name, piece, node_sets, given.get(piece) or given.get(set_name(piece)))
    return GraphData(name, tensors, ends)


def _ends(name: str, piece: str, node_sets: list[str], given: Sequence[str] | None) -> tuple[str, str]:
    if not given and len(node_sets) == 1:
        return node_sets[0], node_sets[0]
    pair = [end if end in node_sets else f"nodes/{end}" for end in given or ()]
    if len(pair) != 2 or set(pair) - set(node_sets):
        raise InputError(f"{name}: data.ends must say which two of {', '.join(node_sets)} the set {piece} joins")
    return pair[0], pair[1]
