"""One table as a set of the graph: which of its columns has which role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchgat.data.graphs import CONTEXT
from torchgat.data.table_file import Table, first_true, read_table
from torchgat.errors import InputError

_USUAL_NAMES = {
    "id": ("id", "node_id", "#id", "node"),
    "source": ("source", "src", "from", "source_id", "#source"),
    "target": ("target", "dst", "to", "target_id", "#target"),
    "graph": ("graph", "graph_id"),
    "split": ("split",),
}
_LISTS = ("features", "categorical", "ignore")
_CHOICES = (*_USUAL_NAMES, *_LISTS, "decimal", "source_set", "target_set")


@dataclass(frozen=True)
class TableSet:
    piece: str
    table: Table
    choices: dict[str, Any]  # Its own, over those for all tables.
    roles: dict[str, str]  # The columns that say id, source, target, graph and split.

    def listed(self, choice: str) -> list[str]:
        """The columns of this table that features, categorical or ignore name."""
        return [column for name in as_list(self.choices.get(choice)) if (column := self.table.find(name))]

    def keys(self, role: str) -> pa.Array:
        """The text of a column that may have no empty cell."""
        text = self.table.text(self.roles[role])
        if (row := first_true(pc.equal(text, ""))) is not None:
            raise InputError(f"{self.place(row, role)}: is empty")
        return text

    def place(self, row: int, role: str) -> str:
        return self.table.place(row, self.roles[role])

    def check_distinct(self, role: str, keys: np.ndarray | pa.Array) -> None:
        codes = pa.array(keys).dictionary_encode().indices.to_numpy()
        if (repeats := codes != np.arange(len(codes))).any():
            row = int(repeats.argmax())
            first = self.table.row_numbers[codes[row]]
            raise InputError(f"{self.place(row, role)}: {self.keys(role)[row].as_py()!r} is already in row {first}")


def as_list(names: str | Sequence[str] | None) -> list[str]:
    """YAML reads a column named 2024 as a number."""
    return [] if names is None else [str(name) for name in (names if isinstance(names, list | tuple) else [names])]


def checked_choices(choices: Mapping[str, Any] | None, where: str) -> dict[str, Any]:
    if unknown := [key for key in choices or {} if key not in _CHOICES]:
        raise InputError(f"{where}: expected choices among {', '.join(_CHOICES)}, found {unknown[0]!r}")
    given = {key: value for key, value in (choices or {}).items() if value is not None}
    return {key: as_list(value) if key in _LISTS else str(value) for key, value in given.items()}


def open_set(piece: str, source: Any, defaults: Mapping[str, Any], needs_listed: bool) -> TableSet:
    """`source` is a path, or a mapping of "path" and choices. With `needs_listed`, their columns must all be there."""
    own = dict(source) if isinstance(source, Mapping) else {"path": source}
    if not isinstance(path := own.pop("path", None), str | Path):
        raise InputError(f"{piece}: expected a path, or a mapping with a path, found {source!r}")
    own = checked_choices(own, piece)
    choices = {**defaults, **own}

    def names(role: str) -> tuple[str, ...]:
        if piece == CONTEXT and role == "id":
            return (own["id"],) if "id" in own else (*names("graph"), *as_list(choices.get("id")), "id")
        return (choices[role],) if role in choices else _USUAL_NAMES[role]

    required = ("source", "target") if piece.startswith("edges/") else ("id",)
    table = read_table(Path(path), [names(role) for role in required])
    roles = {role: table.need(*names(role)) for role in required}
    if len(set(roles.values())) < len(roles):
        raise InputError(f"{path}: source and target are the same column")
    for name in (name for choice in _LISTS for name in own.get(choice, ()) if needs_listed):
        table.need(name)
    found = TableSet(piece, table, choices, roles)
    claimed = [*roles.values(), *(column for choice in _LISTS for column in found.listed(choice))]
    for role in ("id", "graph", "split"):
        if role not in roles and (column := table.find(*names(role))) and (role in choices or column not in claimed):
            roles[role] = column
    return found
