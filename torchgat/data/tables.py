"""Node and edge tables in CSV, TSV or Parquet."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torchgat.data.features import joined_features
from torchgat.data.graphs import CONTEXT, EDGES, NODES, GraphData
from torchgat.data.labels import check_kind, label_entry, stored_label
from torchgat.data.table_features import encode_features, fit_vocabulary
from torchgat.data.table_graphs import graph_from_tables
from torchgat.data.table_labels import find_labels, holds_numbers, read_labels, read_splits
from torchgat.data.table_numbers import NumberReader, looks_numeric
from torchgat.data.table_sets import TableSet, as_list, checked_choices, open_set
from torchgat.errors import InputError

Tables = str | Path | Mapping[str, Any]


def read_tables(
    nodes: Tables,
    edges: Tables,
    graphs: Tables | None = None,
    *,
    columns: Mapping[str, Any] | None = None,
    label: str | Sequence[str] | None = None,
    kind: str | None = None,
    undirected: bool = False,
    scale: bool = True,
    encoding: Mapping[str, Any] | None = None,
) -> GraphData:
    """Every column without another role is a feature: numbers are standardised, and text is one-hot encoded."""
    check_kind(kind)
    sources = _by_piece(nodes, NODES) | _by_piece(edges, EDGES) | ({} if graphs is None else {CONTEXT: graphs})
    stored = stored_label(encoding, "tables", "tables")
    stored_sets: dict[str, Any] = {}
    if encoding and encoding.get("reader") == "tables":
        stored_sets, label, undirected = copy.deepcopy(encoding["sets"]), stored.get("key"), encoding["undirected"]
        sources = _as_trained(sources, stored_sets)
    elif encoding:
        scale = False  # The model was trained on numbers as they are.
    shared = checked_choices(columns, "columns")
    trained_shared = encoding.get("columns", {}) if encoding and stored_sets else {}
    changed = {key: value for key, value in shared.items() if value != trained_shared.get(key)}
    sets = {
        piece: open_set(
            piece, source, shared | stored_sets.get(piece, {}).get("choices", {}) | changed, not stored_sets
        )
        for piece, source in sources.items()
    }
    if empty := [each for each in sets.values() if not len(each.table) and not each.piece.startswith("edges/")]:
        raise InputError(f"{empty[0].table.path}: has a header but no rows")
    if not stored_sets:
        _check_named_columns(list(sets.values()), shared)
    found = find_labels(sets.values(), as_list(label) or ["label"], required=bool(label) and not stored_sets)
    labelled, label_columns = found or (None, [])
    kind, names = stored.get("kind", kind), stored.get("names")

    features, labels, made_sets = {}, None, {}
    for piece, each in sets.items():
        targets = label_columns if each is labelled else []
        encodings = _kept_features(each, stored_sets[piece]) if stored_sets else _choose_features(each, targets)
        numeric_labels = targets if targets and holds_numbers(each, targets, kind, names) else []
        numeric = [each.table.need(column["name"]) for column in encodings if "vocabulary" not in column]
        numbers = NumberReader.of(each.table, numeric + numeric_labels, each.choices.get("decimal"))
        if "id" in each.roles:
            numbers.check_no_totals(each.table.text(each.roles["id"]), numeric + numeric_labels)
        if (matrix := encode_features(each.table, encodings, numbers, scale)) is not None:
            features[piece] = matrix
        if targets:
            labels = read_labels(each, targets, numbers if numeric_labels else None, kind, names)
        made_sets[piece] = {"choices": each.choices, "features": encodings}

    name = ", ".join(str(each.table.path) for each in sets.values())
    data, orders = graph_from_tables(name, sets, features, undirected)
    masks, key = {}, None
    if labels is not None and labelled is not None:
        order = orders[labels.piece]
        labels = dataclasses.replace(labels, values=labels.values[order], known=labels.known[order])
        if "split" in labelled.roles or "split" in changed or not stored_sets:
            masks = {split: mask[order] for split, mask in read_splits(labelled).items()}
        key = [f"{labels.piece}/{column}" for column in label_columns]
    made = {"reader": "tables", "undirected": undirected, "scale": scale, "label": label_entry(key, labels)}
    if not encoding or stored_sets:
        encoding = dict(encoding or made) | {"sets": stored_sets | made_sets, "columns": trained_shared | shared}
    return dataclasses.replace(joined_features(data), labels=labels, masks=masks, encoding=dict(encoding))


def _by_piece(tables: Tables, default: str) -> dict[str, Any]:
    kind = default.partition("/")[0]
    if not isinstance(tables, Mapping) or "path" in tables:
        return {default: tables}
    if not tables or any(not str(name) or str(name).startswith("_") for name in tables):
        raise InputError(f"{kind}: expected a table, or tables by set names that do not begin with '_'")
    return {f"{kind}/{name}": source for name, source in tables.items()}


def _as_trained(sources: dict[str, Any], stored_sets: Mapping[str, Any]) -> dict[str, Any]:
    """The tables in the model's order. A lone table needs no name, and a table of graphs without features may go."""
    for default in (NODES, EDGES):
        theirs = [piece for piece in stored_sets if piece.startswith(default[:6])]
        if default in sources and len(theirs) == 1:
            sources[theirs[0]] = sources.pop(default)
    needed = {piece for piece, stored in stored_sets.items() if piece != CONTEXT or stored["features"]}
    if needed - sources.keys() or sources.keys() - stored_sets.keys():
        expected, given = (", ".join(pieces).replace(CONTEXT, "graphs") for pieces in (stored_sets, sources))
        raise InputError(f"tables: the model was trained on {expected}, but found {given}")
    return {piece: sources[piece] for piece in stored_sets if piece in sources}


def _check_named_columns(sets: list[TableSet], shared: Mapping[str, Any]) -> None:
    for choice in ("features", "categorical", "ignore", "graph", "split"):
        for name in as_list(shared.get(choice)):
            if not any(each.table.find(name) for each in sets):
                have = "; ".join(f"{each.table.path} has {', '.join(each.table.columns)}" for each in sets)
                raise InputError(f"{choice}: no table has a column {name!r}. {have}")


def _kept_features(rows: TableSet, stored: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A trained model's features, unless the choices now ask for others."""
    features = stored["features"]
    taken = {rows.table.find(column["name"]) for column in features}
    categories = {rows.table.find(column["name"]) for column in features if "vocabulary" in column}
    differing: dict[str, set[Any]] = {
        "ignore": taken & set(rows.listed("ignore")),
        "features": (taken ^ {*rows.listed("features"), *rows.listed("categorical")}) - {None},
        "categorical": (taken - categories) & set(rows.listed("categorical")),
    }
    for choice, columns in differing.items():
        if columns and rows.choices.get(choice) != stored["choices"].get(choice):
            raise InputError(
                f"{choice}: would change how {rows.table.path} gives {min(columns)!r}, "
                "but a trained model keeps its features; leave the choice out, or train a new model"
            )
    return features


def _choose_features(rows: TableSet, label_columns: list[str]) -> list[dict[str, Any]]:
    table, categorical = rows.table, rows.listed("categorical")
    if leaked := [column for column in rows.listed("features") if column in label_columns]:
        raise InputError(f"{table.path}: column {leaked[0]!r} cannot be both a feature and the label")
    unused = {*label_columns, *rows.listed("ignore")}
    if "features" in rows.choices:
        chosen = list(dict.fromkeys(rows.listed("features") + categorical))
    else:
        chosen = [column for column in table.columns if column not in rows.roles.values()]
    return [
        {"name": column}
        if column not in categorical and looks_numeric(table, column)
        else fit_vocabulary(table, column, stated=column in categorical)
        for column in chosen
        if column not in unused
    ]
