"""A table's feature columns as one matrix.

A column's encoding is {"name", "vocabulary"} or {"name", "mean", "scale"}, with a number for each of its outputs.
"""

import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchgat.data.labels import natural_order
from torchgat.data.table_file import Table
from torchgat.data.table_numbers import NumberReader
from torchgat.errors import InputError

_MOST_GUESSED_CATEGORIES = 1000
_MOST_ONE_HOT_CELLS = 1 << 31


def check_spelling(table: Table, column: str, values: Sequence[str]) -> None:
    """Values that differ only in case, Unicode form or a full stop are more often one value, typed twice, than two."""
    seen: dict[str, str] = {}
    for value in values:
        if (other := seen.setdefault(_folded(value), value)) != value:
            raise InputError(
                f"{table.place(pc.index(table.text(column), value).as_py(), column)}: {value!r} is also spelled "
                f"{other!r}. Spell them alike or, if they differ, list the column under categorical"
            )


def fit_vocabulary(table: Table, column: str, stated: bool) -> dict[str, Any]:
    values = [value for value in table.text(column).unique().to_pylist() if value]
    if not stated:
        if len(values) > _MOST_GUESSED_CATEGORIES or len(values) == len(table) > 20:
            raise InputError(
                f"{table.path}: column {column!r} has {len(values)} different texts, too many for categories; "
                "list it under ignore or, to encode it all the same, under categorical"
            )
        check_spelling(table, column, values)
    return {"name": column, "vocabulary": natural_order(values)}


def encode_features(
    table: Table, encodings: Sequence[dict[str, Any]], numbers: NumberReader, scale: bool
) -> np.ndarray | None:
    """float32 [rows, width]. A number column's encoding that has no scaling yet is given this table's."""
    blocks = []
    for encoding in encodings:
        column = table.need(encoding["name"])
        if "vocabulary" in encoding:
            blocks.append(_one_hot(table, column, encoding["vocabulary"]))
        else:
            blocks.append(_scaled(table, column, numbers.read(column), encoding, scale))
    return np.concatenate(blocks, 1) if blocks else None


def _folded(value: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", value).casefold().removesuffix(".").split())


def _scaled(table: Table, column: str, values: np.ndarray, encoding: dict[str, Any], scale: bool) -> np.ndarray:
    if (faults := ~(np.abs(values) <= np.finfo(np.float32).max)).any():
        row, position = np.argwhere(faults)[0]
        found = "no number" if np.isnan(values[row, position]) else f"{values[row, position]:g}"
        raise InputError(
            f"{table.place(row, column)}: a feature must be finite, found {found}. "
            "Fill it in, or list the column under ignore"
        )
    width = values.shape[1]
    if "mean" not in encoding:
        encoding |= {"mean": [0.0] * width, "scale": [1.0] * width}
        if scale and not np.isin(values, (0, 1)).all():
            # A constant column's deviation is rounding error, which must not be magnified.
            spread = np.where(np.ptp(values, axis=0) > 0, values.std(0), 0)
            encoding |= {"mean": values.mean(0).tolist(), "scale": np.where(spread > 0, spread, 1).tolist()}
    if not len(values):
        return np.zeros((0, len(encoding["mean"])), np.float32)
    if width != len(encoding["mean"]):
        raise InputError(f"{table.place(0, column)}: the model takes {len(encoding['mean'])} numbers, found {width}")
    return ((values - encoding["mean"]) / encoding["scale"]).astype(np.float32)


def _one_hot(table: Table, column: str, vocabulary: list[str]) -> np.ndarray:
    if len(table) * len(vocabulary) > _MOST_ONE_HOT_CELLS:
        raise InputError(f"{table.path}: column {column!r} has too many categories to encode; list it under ignore")
    cells = table.text(column).dictionary_encode()
    positions = {value: position for position, value in enumerate(vocabulary)}
    folded = {_folded(value): position for value, position in positions.items()}
    folded = folded if len(folded) == len(positions) else {}
    values = cells.dictionary.to_pylist()
    found = [positions.get(value, folded.get(_folded(value), -1)) for value in values]
    if unseen := [value for value, position in zip(values, found, strict=True) if value and position < 0]:
        warnings.warn(
            f"{table.path}: column {column!r} has {len(unseen)} values that training did not, such as {unseen[0]!r}; "
            "they count as empty",
            stacklevel=2,
        )
    codes = np.array(found, np.int64)[cells.indices.cast(pa.int64()).to_numpy()]
    matrix = np.zeros((len(table), len(vocabulary)), np.float32)
    matrix[codes >= 0, codes[codes >= 0]] = 1
    return matrix
