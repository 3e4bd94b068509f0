"""The structure that node and edge tables describe: ids to rows, and rows grouped by graph."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from torchgat.data.graphs import CONTEXT, GraphData
from torchgat.data.table_file import first_true
from torchgat.data.table_sets import TableSet
from torchgat.errors import InputError


def graph_from_tables(
    name: str, sets: Mapping[str, TableSet], features: Mapping[str, np.ndarray], undirected: bool
) -> tuple[GraphData, dict[str, np.ndarray]]:
    """The graph, and for each node set and any table of graphs, the table's row of each of its rows."""
    nodes = {piece: each for piece, each in sets.items() if piece.startswith("nodes/")}
    graph_ids = _graph_ids(nodes, sets.get(CONTEXT))
    count = 1 if graph_ids is None else len(graph_ids)
    graph_of = {piece: _graph_numbers(each, graph_ids) for piece, each in nodes.items()}
    orders = {piece: np.argsort(graphs, kind="stable") for piece, graphs in graph_of.items()}
    arrays = {f"{piece}/#size": np.bincount(graphs, minlength=count) for piece, graphs in graph_of.items()}
    ids = {piece: each.keys("id").to_numpy(zero_copy_only=False)[orders[piece]] for piece, each in nodes.items()}
    if graph_ids is not None:
        orders[CONTEXT], ids[CONTEXT] = np.arange(count), graph_ids.to_numpy(zero_copy_only=False)
    arrays |= {f"{piece}/x": features[piece][order] for piece, order in orders.items() if piece in features}

    edges = {piece: each for piece, each in sets.items() if piece.startswith("edges/")}
    # Ids may repeat between graphs if every edge says which graph it is in.
    scoped = graph_ids is not None and all("graph" in each.roles for each in edges.values())
    finders = {piece: _NodeFinder(each, graph_of[piece] if scoped else None) for piece, each in nodes.items()}
    ends = {}
    for piece, each in edges.items():
        pair = _ends(each, list(nodes))
        scope = _graph_numbers(each, graph_ids) if scoped else None
        source, target = (
            finders[end].rows(each, role, scope) for role, end in zip(("source", "target"), pair, strict=True)
        )
        graphs = graph_of[pair[0]][source]
        if (faults := graphs != graph_of[pair[1]][target]).any():
            raise InputError(f"{each.place(int(faults.argmax()), 'target')}: is not in the same graph as its source")
        source, target = np.argsort(orders[pair[0]])[source], np.argsort(orders[pair[1]])[target]
        directions = {piece: (pair, source, target, np.arange(len(source)))}
        if undirected and pair[0] == pair[1]:
            directions[piece] = (pair, *_both_ways(source, target))
        elif undirected:
            if f"{piece}_reversed" in sets:
                raise InputError(f"{name}: undirected would add {piece}_reversed, which is there already")
            directions[f"{piece}_reversed"] = (pair[::-1], target, source, np.arange(len(source)))
        for made, (joined, source, target, rows) in directions.items():
            order = np.argsort(graphs[rows], kind="stable")
            ends[made] = joined
            arrays[f"{made}/#size"] = np.bincount(graphs[rows], minlength=count)
            arrays[f"{made}/#source"], arrays[f"{made}/#target"] = np.stack([source[order], target[order]])
            if piece in features:
                arrays[f"{made}/edge_attr"] = features[piece][rows[order]]
    return GraphData(name, {key: torch.from_numpy(array) for key, array in arrays.items()}, ends, ids=ids), orders


class _NodeFinder:
    """Finds a node's row by its id or, given `graphs`, by its graph and id."""

    def __init__(self, nodes: TableSet, graphs: np.ndarray | None) -> None:
        encoded = nodes.keys("id").dictionary_encode()
        self.nodes, self.names = nodes, encoded.dictionary
        self.keys = self._keys(encoded.indices, graphs)
        nodes.check_distinct("id", self.keys)

    def rows(self, edges: TableSet, role: str, graphs: np.ndarray | None) -> np.ndarray:
        names = edges.keys(role)
        rows = pc.index_in(self._keys(pc.index_in(names, self.names), graphs), self.keys)
        if (row := first_true(rows.is_null())) is not None:
            name = names[row].as_py()
            alike = pc.equal(pc.utf8_ltrim(pc.utf8_lower(self.names), "0"), name.lower().removesuffix(".0").lstrip("0"))
            near = next((other for other in self.names.filter(alike).to_pylist() if other != name), None)
            raise InputError(
                f"{edges.place(row, role)}: {name!r} is not a node{'' if graphs is None else ' of this graph'} "
                f"in {self.nodes.table.path}{'' if near is None else f', which has {near!r}; ids are compared as text'}"
            )
        return rows.cast(pa.int64()).to_numpy()

    def _keys(self, codes: pa.Array, graphs: np.ndarray | None) -> pa.Array:
        return codes if graphs is None else pc.add(codes.cast(pa.int64()), pa.array(graphs * len(self.names)))


def _graph_ids(nodes: Mapping[str, TableSet], graphs: TableSet | None) -> pa.Array | None:
    if graphs is None and not any("graph" in each.roles for each in nodes.values()):
        return None
    for each in nodes.values():
        if "graph" not in each.roles:
            each.table.need(each.choices.get("graph", "graph"))
            raise InputError(f"{each.table.path}: its graph column cannot also be listed as a feature or ignored")
    if graphs is None:
        return pa.concat_arrays([each.keys("graph") for each in nodes.values()]).unique()
    ids = graphs.keys("id")
    graphs.check_distinct("id", ids)
    used = pa.concat_arrays([each.keys("graph") for each in nodes.values()])
    if (row := first_true(pc.invert(pc.is_in(ids, used)))) is not None:
        raise InputError(f"{graphs.place(row, 'id')}: no node is in the graph {ids[row].as_py()!r}")
    return ids


def _graph_numbers(rows: TableSet, graph_ids: pa.Array | None) -> np.ndarray:
    if graph_ids is None:
        return np.zeros(len(rows.table), np.int64)
    names = rows.keys("graph")
    numbers = pc.index_in(names, graph_ids)
    if (row := first_true(numbers.is_null())) is not None:
        raise InputError(f"{rows.place(row, 'graph')}: {names[row].as_py()!r} is not one of the graphs")
    return numbers.cast(pa.int64()).to_numpy()


def _ends(edges: TableSet, node_pieces: list[str]) -> tuple[str, str]:
    sets = [piece.removeprefix("nodes/") for piece in node_pieces]
    source, target = (
        edges.choices.get(key, sets[0] if len(sets) == 1 else None) for key in ("source_set", "target_set")
    )
    if source not in sets or target not in sets:
        raise InputError(f"{edges.table.path}: needs a source_set and a target_set among {', '.join(sets)}")
    return f"nodes/{source}", f"nodes/{target}"


def _both_ways(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The edges, then the reverse of each whose reverse is not there, and the row that each comes from."""
    paired = pc.is_in(pa.array(target << 32 | source), pa.array(source << 32 | target))
    lone = np.flatnonzero(~paired.to_numpy(zero_copy_only=False))
    rows = np.concatenate([np.arange(len(source)), lone])
    return np.concatenate([source, target[lone]]), np.concatenate([target, source[lone]]), rows
