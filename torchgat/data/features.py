"""Features in the form that a new model takes."""

import dataclasses
import math

import torch
from torch import Tensor

from torchgat.data.graphs import CONTEXT, READOUT_SEED, GraphData, piece_of, root_rows
from torchgat.errors import UnsupportedError


def joined_features(data: GraphData) -> GraphData:
    """`data` with one float32 matrix "x" for each node set, and at most one, "edge_attr", for each edge set.

    Features are joined in the order of their names, and a graph's context features follow on each of its nodes. A node
    set without any gets a column of ones. TF-GNN's auxiliary sets, named "_...", go, and each root becomes the
    first node of its graph.
    """
    if others := [piece for piece in data.ends if piece.startswith("edges/_readout") and piece != READOUT_SEED]:
        raise UnsupportedError(f"{data.name}: a new model reads out one root through _readout/seed, not {others[0]}")
    pieces = [piece for piece in (*data.node_pieces, *data.ends) if not piece.partition("/")[2].startswith("_")]
    context = _matrices(data, CONTEXT)
    features = {}
    for piece in pieces:
        matrices = _matrices(data, piece)
        if piece not in data.ends:
            matrices += [matrix.repeat_interleave(data.tensors[f"{piece}/#size"], 0) for matrix in context]
            matrices = matrices or [torch.ones(data.num_rows(piece), 1)]
        if matrices:
            name = "edge_attr" if piece in data.ends else "x"
            features[f"{piece}/{name}"] = matrices[0] if len(matrices) == 1 else torch.cat(matrices, 1)
    structure = ("#size", "#source", "#target")
    kept = {key: value for key, value in data.tensors.items() if piece_of(key) in pieces and key.endswith(structure)}
    ends = {piece: ends for piece, ends in data.ends.items() if piece in pieces}
    joined = dataclasses.replace(data, tensors=kept | features, ends=ends)
    if data.root is not None and READOUT_SEED in data.ends:
        return _roots_first(joined, data.root, root_rows(data))
    return joined


def _matrices(data: GraphData, piece: str) -> list[Tensor]:
    return [
        value.reshape(len(value), math.prod(value.shape[1:])).float()
        for _, value in sorted(data.features(piece).items())
    ]


def _roots_first(data: GraphData, piece: str, roots: Tensor) -> GraphData:
    """Swap each root with its graph's first node, so that no auxiliary set is needed to find it."""
    firsts = data.starts[piece][:-1]
    if torch.equal(roots, firsts):
        return data
    order = torch.arange(data.num_rows(piece))  # Its own inverse.
    order[firsts], order[roots] = roots, firsts
    tensors = data.tensors | {f"{piece}/x": data.tensors[f"{piece}/x"][order]}
    for edges, ends in data.ends.items():
        for side, end in zip(("#source", "#target"), ends, strict=True):
            if end == piece:
                tensors[f"{edges}/{side}"] = order[tensors[f"{edges}/{side}"]]
    ids = {name: ids[order.numpy()] if name == piece else ids for name, ids in data.ids.items()}
    return dataclasses.replace(data, tensors=tensors, ids=ids)
