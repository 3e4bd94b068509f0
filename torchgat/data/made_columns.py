"""Choosing the node sets that get degrees and id embeddings, and making those columns."""

import dataclasses
from collections.abc import Mapping, Sequence

import torch

from torchgat.data.config import DataConfig, NodeSets
from torchgat.data.graphs import GraphData
from torchgat.data.sources.base import RawGraphs
from torchgat.errors import InputError
from torchgat.spec.columns.made import ID, IdLookup, LogDegree
from torchgat.spec.keys import SIDES, is_auxiliary, piece_of, set_name
from torchgat.spec.recipe import GraphEdits

# Each step of Adam goes over the whole table, and each checkpoint holds it three times.
_MOST_IDS_UNASKED = 200_000


def with_made_columns(edits: GraphEdits, raw: RawGraphs, config: DataConfig, is_on_pairs: bool) -> GraphEdits:
    """The `edits` of a new model, with the columns that `config` asks for."""
    graphs = raw.graphs
    degrees, ids = {}, {}
    # Training on pairs hides edges, so it would meet other degrees than predicting does.
    if config.degrees == "all" or not is_on_pairs:
        for piece in _chosen(config.degrees, raw):
            degrees[piece] = tuple(map(LogDegree, _ends_at(piece, graphs, bool(edits.undirected))))

    # The nodes of one graph among many are not met again. Records are read a part at a time.
    is_one_graph = graphs.num_graphs == 1 and graphs.root is None and raw.reading.source != "records"
    if config.embed_ids == "all" and not is_one_graph:
        raise InputError(f"data.embed_ids: needs a single graph in tables, arrays or a dataset, unlike {graphs.name}")
    for piece in _chosen(config.embed_ids, raw):
        count = graphs.num_rows(piece)
        if is_one_graph and (config.embed_ids == "all" or count <= _MOST_IDS_UNASKED):
            ids[piece] = IdLookup(count, tuple(graphs.ids.get(piece, ())))
    return edits.replace(degrees=degrees, ids=ids)


def with_degrees(data: GraphData, degrees: Mapping[str, Sequence[LogDegree]]) -> GraphData:
    """`data` with these columns at the end of each set's `x`."""
    tensors = dict(data.tensors)
    for piece, columns in degrees.items():
        blocks = [tensors[f"{piece}/x"]]
        for column in columns:
            if column.end not in tensors:
                raise InputError(f"{data.name}: lacks {piece_of(column.end)}, whose edges the model counts")
            blocks.append(torch.from_numpy(column.encode(tensors[column.end].numpy(), data.num_rows(piece))))
        tensors[f"{piece}/x"] = torch.cat(blocks, 1)
    return dataclasses.replace(data, tensors=tensors)


def with_id_rows(data: GraphData, lookups: Mapping[str, IdLookup]) -> GraphData:
    tensors = dict(data.tensors)
    for piece, lookup in lookups.items():
        rows = lookup.encode(data.ids.get(piece), data.num_rows(piece), f"{data.name}: {set_name(piece)}")
        tensors[f"{piece}/{ID}"] = torch.from_numpy(rows)
    return dataclasses.replace(data, tensors=tensors)


def _chosen(choice: NodeSets | None, raw: RawGraphs) -> list[str]:
    chosen = []
    for piece in raw.graphs.node_pieces:
        has_arrays = any(0 not in feature.shape[1:] for feature in raw.graphs.features(piece).values())
        has_features = has_arrays or bool(raw.columns.get(piece))
        if not is_auxiliary(piece) and (choice == "all" or (choice == "featureless" and not has_features)):
            chosen.append(piece)
    return chosen


def _ends_at(piece: str, graphs: GraphData, is_undirected: bool) -> list[str]:
    ends = []
    for edge_set, (source, target) in graphs.ends.items():
        if is_auxiliary(edge_set):
            continue
        if source == piece and not (is_undirected and source == target):  # There both ends count the same.
            ends.append(f"{edge_set}/{SIDES[0]}")
        if target == piece:
            ends.append(f"{edge_set}/{SIDES[1]}")
    return ends
