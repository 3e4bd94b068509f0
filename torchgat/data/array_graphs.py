"""Tensors under either kind of graph key, as a `GraphData`."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from torchgat.data.checks import check_structure
from torchgat.data.graphs import CONTEXT, EDGES, NODES, GraphData, piece_of
from torchgat.errors import InputError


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
        raise InputError(f"{name}: expected x, with a row for each node, beside edge_index")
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
    nodes = [piece for piece in pieces if piece.startswith("nodes/")]
    edges = [piece for piece in pieces if piece.startswith("edges/")]
    if not nodes or set(pieces) - {CONTEXT, *nodes, *edges}:
        raise InputError(f"{name}: expected x and edge_index, or keys under nodes/<set>/, edges/<set>/ and context/")
    for key, value in list(tensors.items()):
        if not value.dim():
            raise InputError(f"{name}: {key} is a single number; expected an array with rows")
        if piece_of(key) != CONTEXT:
            tensors.setdefault(f"{piece_of(key)}/#size", torch.tensor([len(value)]))
    ends = {}
    for piece in edges:
        if missing := [key for key in (f"{piece}/#source", f"{piece}/#target") if key not in tensors]:
            raise InputError(f"{name}: lacks {missing[0]}")
        pair = given.get(piece) or given.get(piece.removeprefix("edges/")) or (nodes * 2 if len(nodes) == 1 else ())
        pair = [end if end in nodes else f"nodes/{end}" for end in pair]
        if len(pair) != 2 or set(pair) - set(nodes):
            raise InputError(f"{name}: ends must say which two of {', '.join(nodes)} the set {piece} joins")
        ends[piece] = (pair[0], pair[1])
    return GraphData(name, tensors, ends)
