"""The label and split columns of tables."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from torchgat.data.graphs import Labels
from torchgat.data.labels import MOST_GUESSED_CLASSES, make_labels
from torchgat.data.table_features import check_spelling
from torchgat.data.table_file import first_true, is_list
from torchgat.data.table_numbers import NumberReader, all_whole, looks_numeric, missing_marks
from torchgat.data.table_sets import TableSet
from torchgat.errors import InputError

_SPLIT_WORDS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}


def find_labels(sets: Iterable[TableSet], names: Sequence[str], required: bool) -> tuple[TableSet, list[str]] | None:
    """The table of nodes or graphs that has all of `names`, each "column" or "set/column", and those columns."""
    holders = [each for each in sets if not each.piece.startswith("edges/")]
    found = []
    for each in holders:
        prefix = f"{each.piece.removeprefix('nodes/')}/"
        columns = [each.table.find(name, name.removeprefix("nodes/").removeprefix(prefix)) for name in names]
        if all(columns):
            found.append((each, [column for column in columns if column]))
    if len(found) > 1:
        choices = " or ".join(f"{each.piece.removeprefix('nodes/')}/{names[0]}" for each, _ in found)
        raise InputError(f"label: several tables have {names[0]!r}; name it as {choices}")
    if required and not found:
        have = "; ".join(f"{each.table.path} has {', '.join(each.table.columns)}" for each in holders)
        raise InputError(f"label: no table has {' and '.join(map(repr, names))}. {have}")
    return found[0] if found else None


def holds_numbers(rows: TableSet, columns: list[str], kind: str | None, names: list[str] | None) -> bool:
    """Whether labels are read as numbers, not as text. `names` are a trained model's."""
    (column, *more) = columns
    if more or kind == "regression":
        return True
    if column in rows.listed("categorical"):
        return False
    if kind == "multilabel" and not is_list(rows.table.columns[column]):
        # Either a single label of 0 and 1, or lists of names.
        if names is not None:
            return len(names) == 1 and rows.table.find(names[0]) == column
        text = rows.table.text(column)
        flags = pc.match_substring_regex(text, r"^([01](\.0*)?|true|false)$", ignore_case=True)
        return not pc.or_(flags, missing_marks(text)).false_count
    if kind == "multiclass" and names is not None:
        numbered = all(name.removeprefix("-").isdigit() or name in ("false", "true") for name in names)
        return numbered and not _has_codes(pa.array(names, pa.string()))
    if kind == "multiclass" and not is_list(rows.table.columns[column]) and not all_whole(rows.table, column):
        return False
    return looks_numeric(rows.table, column) and not _has_codes(rows.table.text(column))


def read_labels(
    rows: TableSet, columns: list[str], numbers: NumberReader | None, kind: str | None, names: list[str] | None
) -> Labels:
    table, column = rows.table, columns[0]

    def place(row: int) -> str:
        return table.place(row, column) if len(columns) == 1 else f"{table.path}, row {table.row_numbers[row]}"

    if numbers is None:
        text = _without_missing_marks(rows, column, names)
        kind = kind or ("multilabel" if pc.match_substring(text, "|").true_count else None)
        labels = make_labels(rows.piece, text.to_numpy(zero_copy_only=False), column, kind, names, place)
        if names is None and column not in rows.listed("categorical"):
            check_spelling(table, column, labels.names)
        return labels
    values = np.concatenate([numbers.read(each) for each in columns], 1)
    known = values[~np.isnan(values)]
    if values.shape[1] > 1:
        kind = kind or ("multilabel" if np.isin(known, (0, 1)).all() else "regression")
        names = names or (columns if len(columns) == values.shape[1] else None)
    elif kind in (None, "multiclass") and np.isfinite(known).all() and (known == known.round()).all():
        distinct, codes = np.unique(values[:, 0], return_inverse=True)
        if kind is None and len(distinct) > MOST_GUESSED_CLASSES:
            raise InputError(f"{place(0)}: these whole numbers could be classes or amounts; name the kind of task")
        # In a table any number names a class, and 1, 1.0 and 1,0 name the same one.
        texts = ["" if np.isnan(value) else str(int(value)) for value in distinct]
        if names == ["false", "true"] or (names is None and _has_truth_values(table.text(column))):
            texts = [{"0": "false", "1": "true"}.get(text, text) for text in texts]
        return make_labels(rows.piece, np.array(texts, object)[codes], column, "multiclass", names, place)
    return make_labels(rows.piece, values, column, kind, names, place)


def read_splits(rows: TableSet) -> dict[str, Tensor]:
    """A mask for each split that the column names. A row with an empty cell is in none."""
    if "split" not in rows.roles:
        if "split" in rows.choices:
            rows.table.need(rows.choices["split"])
        return {}
    text = rows.table.text(rows.roles["split"])
    words = pc.utf8_lower(text)
    known = pa.array(["", *(word for spellings in _SPLIT_WORDS.values() for word in spellings)])
    if (row := first_true(pc.invert(pc.is_in(words, known)))) is not None:
        raise InputError(
            f"{rows.place(row, 'split')}: expected train, val, test or nothing, found {text[row].as_py()!r}"
        )
    masks = {split: pc.is_in(words, pa.array(spellings)) for split, spellings in _SPLIT_WORDS.items()}
    return {
        split: torch.from_numpy(mask.to_numpy(zero_copy_only=False)) for split, mask in masks.items() if mask.true_count
    }


def _without_missing_marks(rows: TableSet, column: str, names: list[str] | None) -> pa.Array:
    text = rows.table.text(column)
    if column in rows.listed("categorical") and names is None:
        return text
    # Among words, "none" is more often a class than a gap.
    classes = pc.or_(pc.is_in(text, pa.array(["", *(names or [])])), pc.equal(pc.utf8_lower(text), "none"))
    marks = pc.and_not(missing_marks(text), classes)
    if (row := first_true(marks)) is not None:
        warnings.warn(
            f"{rows.table.place(row, column)}: {marks.true_count} rows with a label like {text[row].as_py()!r} count "
            "as unlabelled; to train on it as a class, list the column under categorical",
            stacklevel=2,
        )
    return pc.if_else(marks, "", text)


def _has_codes(text: pa.Array) -> bool:
    """A class such as 007, or too long for a float, is a name."""
    return bool(pc.match_substring_regex(text, r"^(0\d+|\d{16,})$").true_count)


def _has_truth_values(text: pa.Array) -> bool:
    return bool(pc.match_substring_regex(text, "^(true|false)$", ignore_case=True).true_count)
