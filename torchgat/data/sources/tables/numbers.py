"""A table's cells as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchgat.data.sources.tables.table import Table, first_true, is_list
from torchgat.errors import InputError
from torchgat.spec.cells import is_text
from torchgat.spec.spelling import shortened

_MISSING = r"^(|na|n/a|#n/a|<na>|[+-]?nan|null|none)$"
_PLAIN = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
# $5, 5%, 5 kg and dates count too: read as categories, they would lose their meaning without a word.
_NUMBER_LIKE = rf"{_PLAIN}|^(true|false)$|^[^\pL\d]*\d[^\pL]*(e[+-]?\d+)?$|^[+-]?\d+([.,]\d+ ?| )\pL{{1,3}}$"
_TOTAL = r"^(grand )?(total|sum)s?:?$"
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+({decimal}\d*)?$"


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern, ignore_case=True)


def missing_marks(text: pa.Array) -> pa.Array:
    """The cells that are empty, or hold what pandas, R, SQL or a spreadsheet writes for that."""
    return matches(text, _MISSING)


def looks_numeric(table: Table, column: str) -> bool:
    """Whether at least half of the cells that hold anything are numbers. The rest are then mistakes."""
    cells = table.columns[column]
    if pa.types.is_dictionary(cells.type):
        return False
    if _is_typed(cells) or _is_plain(table, column):
        return True
    texts, counts = pc.value_counts(table.text(column)).flatten()
    numbers = pc.sum(counts.filter(matches(texts, _NUMBER_LIKE))).as_py() or 0
    filled = pc.sum(counts.filter(pc.invert(missing_marks(texts)))).as_py() or 0
    return 2 * numbers >= filled


def is_empty(table: Table, column: str) -> bool:
    """Whether the table has rows, and no value in any of them."""
    cells = table.columns[column]
    if not len(cells) or (cells.null_count < len(cells) and is_list(cells)):
        return False
    if cells.null_count == len(cells):
        return True
    if _is_typed(cells) or _is_plain(table, column):
        return bool(np.isnan(NumberReader(table).read(column)).all())
    return not missing_marks(table.text(column).unique()).false_count


def all_whole(table: Table, column: str) -> bool:
    return not matches(table.text(column).unique(), rf"{_MISSING}|^(true|false|[+-]?\d+([.,]0*)?)$").false_count


@dataclass(frozen=True)
class NumberReader:
    """Thousands separators are read only where the user has `stated` the decimal mark."""

    table: Table
    decimal: str = "."
    stated: bool = False

    @classmethod
    def of(cls, table: Table, columns: Sequence[str], decimal: str | None) -> "NumberReader":
        """A table has decimal commas if one of `columns` has a cell such as 0,5, and none has one such as 0.5."""
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal: expected '.' or ',', found {decimal!r}")
        if decimal is not None:
            return cls(table, decimal, stated=True)
        written = [column for column in columns if not _is_typed(table.columns[column])]
        if table.separator != ";" and all(_is_plain(table, column) for column in written):
            return cls(table)
        texts = [table.text(column) for column in written]
        # Spreadsheets write semicolons where the comma marks decimals, so there 1.234 is in doubt too.
        is_in_doubt = table.separator == ";" and any(pc.match_substring(text, ".").true_count for text in texts)
        if (is_in_doubt or _shows_decimal_mark(texts, ",")) and not _shows_decimal_mark(texts, "."):
            return cls(table, ",")
        return cls(table)

    def read(self, column: str) -> np.ndarray:
        """float64 [rows, width], with NaN where a cell is missing. Only a list is wider than 1."""
        cells = self.table.columns[column]
        if not _is_typed(cells):
            return self._parse(column)[:, None]
        if not is_list(cells):
            return _floats(cells)[:, None]
        lengths = pc.list_value_length(cells)
        width = pc.max(lengths).as_py() or 1
        row = first_true(pc.not_equal(lengths, width))
        if row is not None:
            raise InputError(f"{self.table.place(row, column)}: expected {width} numbers, found {lengths[row]}")
        values = np.full((len(cells), width), np.nan)
        values[cells.is_valid().to_numpy()] = _floats(pc.list_flatten(cells)).reshape(-1, width)
        return values

    def check_no_totals(self, id_column: str, columns: Sequence[str]) -> None:
        """A spreadsheet's totals would skew the scaling. Words can be ids, so the name alone proves nothing."""
        ids = self.table.text(id_column)
        if not columns or not pc.utf8_is_digit(ids).false_count:
            return
        rows = np.flatnonzero(matches(ids, _TOTAL).to_numpy(zero_copy_only=False)[1:]) + 1
        for column in columns if len(rows) else ():
            values = self.read(column)
            terms = np.nan_to_num(values)
            sums = terms.cumsum(0)[rows - 1]
            counts = np.count_nonzero(terms, axis=1).cumsum()[rows - 1]
            totals = (counts > 1) & values[rows].any(1) & np.isclose(values[rows], sums).all(1)
            if totals.any():
                row = int(rows[totals.argmax()])
                raise InputError(
                    f"{self.table.place(row, column)}: {ids[row].as_py()!r} is the sum of the rows above. "
                    "Remove the row or, if it is data, move it to the top"
                )

    def _parse(self, column: str) -> np.ndarray:
        if self.decimal == "." and _is_plain(self.table, column):
            return self.table.plain_floats(column)  # type: ignore[return-value]
        written = self.table.text(column)
        text = pc.replace_substring(pc.utf8_lower(written), "\N{MINUS SIGN}", "-")
        group = "." if self.decimal == "," else ","
        if self.stated:
            grouped = matches(text, _GROUPED.format(group=f"[{group}]", decimal=f"[{self.decimal}]"))
            text = pc.if_else(grouped, pc.replace_substring(text, group, ""), text)
        foreign = pc.match_substring(text, group)
        if self.decimal == ",":
            text = pc.replace_substring(text, ",", ".")
        for word, digit in (("true", "1"), ("false", "0")):
            text = pc.if_else(pc.equal(text, word), digit, text)
        text = pc.if_else(missing_marks(text), None, text)

        row = first_true(pc.or_(foreign, pc.invert(matches(text, _PLAIN).fill_null(True))))
        if row is None:
            return _floats(pc.utf8_ltrim(text, "+"))
        advice = "Correct it, or list the column under categorical or ignore in data.columns"
        if foreign[row].as_py() and not self.stated and matches(written[row], r"^[+-]?[\d.,]+$").as_py():
            advice = f"Its {group!r} could mark decimals or thousands; set decimal to '.' or ',' in data.columns"
        found = shortened(written[row].as_py())
        raise InputError(f"{self.table.place(row, column)}: expected a number, found {found!r}. {advice}")


def _shows_decimal_mark(texts: Sequence[pa.Array], mark: str) -> bool:
    fraction = rf"^[+-]?\d*[{mark}]\d+(e[+-]?\d+)?$"
    thousands = rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"
    return any(pc.and_not(matches(text, fraction), matches(text, thousands)).true_count for text in texts)


def _floats(cells: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _is_typed(cells: pa.ChunkedArray) -> bool:
    kind = cells.type.value_type if is_list(cells) else cells.type
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    return any(test(kind) for test in tests)


def _is_plain(table: Table, column: str) -> bool:
    return is_text(table.columns[column].type) and table.plain_floats(column) is not None
