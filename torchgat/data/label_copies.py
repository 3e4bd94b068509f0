"""Keeping a label of edges out of the messages, where another edge set repeats it, as a reversed one does."""

import dataclasses
import warnings
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from torchgat.data.config import DataConfig
from torchgat.data.expectation import Expectation
from torchgat.data.graphs import GraphData, Labels
from torchgat.data.links import link_numbers
from torchgat.data.sources.base import RawGraphs
from torchgat.data.sources.tables.names import plain_name
from torchgat.spec.keys import name_of, piece_of

# Of the edges whose values are compared. Fewer would agree by chance, and more would only take longer.
_FEWEST_EDGES, _MOST_EDGES = 8, 20_000
_LEAST_CORRELATION = 0.999  # Rounding may merge some values of a copy.


@dataclass(frozen=True)
class _Twins:
    """Rows of the labelled set, and for each the row of another set that joins the same two nodes."""

    labelled: np.ndarray
    others: np.ndarray


def without_label_copies(raw: RawGraphs, config: DataConfig, expected: Expectation) -> RawGraphs:
    """`raw` without the features that have the name or the values of a label of edges, in the other sets that join the
    same two node sets.

    A model that exists already keeps those that it takes.
    """
    recipe = expected.recipe
    label_keys = recipe.target.keys if raw.labels is None else raw.labels.keys
    suspects = _features_beside(piece_of(label_keys[0]), raw) if label_keys else []
    copies = []
    if expected.is_new and suspects:
        copies = _copies_among(suspects, raw, config)
    elif recipe.schema.features:
        copies = [key for key in suspects if key not in recipe.schema.flat_features]
    if not copies:
        return raw
    if expected.is_new:
        warnings.warn(
            f"{raw.graphs.name}: left out {', '.join(copies)}, which has the label's name or values, and would give "
            "it away. If only the name is alike, give it another",
            stacklevel=2,
        )
    tensors = {key: tensor for key, tensor in raw.graphs.tensors.items() if key not in copies}
    columns = {}
    for piece, named in raw.columns.items():
        columns[piece] = {name: column for name, column in named.items() if f"{piece}/{name}" not in copies}
    return dataclasses.replace(raw, graphs=dataclasses.replace(raw.graphs, tensors=tensors), columns=columns)


def _features_beside(labelled: str, raw: RawGraphs) -> list[str]:
    """Those of the other edge sets between the same two node sets."""
    ends, keys = raw.graphs.ends, []
    for piece in ends:
        if labelled in ends and piece != labelled and sorted(ends[piece]) == sorted(ends[labelled]):
            keys += [f"{piece}/{name}" for name in (*raw.graphs.features(piece), *raw.columns.get(piece, {}))]
    return keys


def _copies_among(suspects: list[str], raw: RawGraphs, config: DataConfig) -> list[str]:
    assert raw.labels is not None
    names = {plain_name(name_of(key)) for key in raw.labels.keys}
    copies = {key for key in suspects if plain_name(name_of(key)) in names}
    if config.task != "links":
        labels = raw.labels.read(config.task, None)
        for piece in set(map(piece_of, suspects)):
            ways = _twins(raw.graphs, labels, piece)
            copies |= {key for key in suspects if piece_of(key) == piece and _repeats(labels, raw, key, ways)}
    return [key for key in suspects if key in copies]


def _twins(graphs: GraphData, labels: Labels, piece: str) -> list[_Twins]:
    """Several edges may join two nodes. One way pairs those in their order, and the other leaves them out."""
    own, others = (link_numbers(graphs, labels.piece, each) for each in (labels.piece, piece))
    assert own is not None and others is not None
    own, own_order = own.sort(stable=True)
    others, other_order = others.sort(stable=True)
    own_links, other_links = own.numpy(), others.numpy()

    turns = np.arange(len(own_links)) - own_links.searchsorted(own_links)
    firsts = other_links.searchsorted(own_links)
    counts = other_links.searchsorted(own_links, "right") - firsts
    own_counts = own_links.searchsorted(own_links, "right") - own_links.searchsorted(own_links)
    has_twin = (turns < counts) & labels.known[own_order].numpy()
    ways = []
    for marks in (has_twin, has_twin & (counts == 1) & (own_counts == 1)):
        places = np.flatnonzero(marks)
        places = places[:: 1 + len(places) // _MOST_EDGES]
        ways.append(_Twins(own_order.numpy()[places], other_order.numpy()[firsts[places] + turns[places]]))
    return [way for way in ways if len(way.labelled) >= _FEWEST_EDGES]


def _repeats(labels: Labels, raw: RawGraphs, key: str, ways: list[_Twins]) -> bool:
    """Whether the feature `key`, or a column of it, is the label or one of the labels in another guise."""
    if not ways:
        return False
    values = _values(raw, key)
    for twins in ways:
        features = values[twins.others].reshape(len(twins.others), -1)
        is_given = ~np.isnan(features).any(1)
        if is_given.sum() < _FEWEST_EDGES:
            continue
        of_labels = _codes(labels.values.numpy()[twins.labelled[is_given]])
        if any(_are_alike(first, second) for first in _codes(features[is_given]) for second in of_labels):
            return True
    return False


def _values(raw: RawGraphs, key: str) -> np.ndarray:
    """A row of numbers for each edge, with NaN for a gap."""
    if key in raw.graphs.tensors:
        return raw.graphs.tensors[key].double().numpy()
    column = raw.columns[piece_of(key)][name_of(key)]
    if column.holds == "numbers":
        return column.cells.numbers()
    text = column.cells.text()
    return np.where(pc.equal(text, "").to_numpy(zero_copy_only=False), np.nan, pc.index_in(text, text.unique()))


def _codes(values: np.ndarray) -> list[np.ndarray]:
    """The rank of each row among the distinct ones: in each column, and in all together, as for a one-hot code."""
    values = values.reshape(len(values), -1)
    codes = [np.unique(column, return_inverse=True)[1] for column in values.T]
    if len(codes) > 1:
        codes.append(np.unique(values, axis=0, return_inverse=True)[1].reshape(-1))
    return codes


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Two codes are, if they put the rows in the same order or its reverse, or into the same groups."""
    if not first.any() or not second.any():
        return False
    if abs(np.corrcoef(first, second)[0, 1]) >= _LEAST_CORRELATION:
        return True
    count = first.max() + 1
    # Two columns of distinct values would always pair off.
    return count == second.max() + 1 and 2 * count <= len(first) and len(np.unique(first * count + second)) == count
