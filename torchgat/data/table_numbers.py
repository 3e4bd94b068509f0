"""A table's cells as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchgat.data.table_file import Table, first_true, is_list
from torchgat.errors import InputError

_MISSING = r"^(|na|n/a|#n/a|<na>|[+-]?nan|null|none)$"
_PLAIN = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
# $5, 5%, 5 kg and dates count too: read as categories, they would lose their meaning without a word.
_NUMBER_LIKE = rf"{_PLAIN}|^(true|false)$|^[^\pL\d]*\d[^\pL]*(e[+-]?\d+)?$|^[+-]?\d+([.,]\d+ ?| )\pL{{1,3}}$"
_TOTAL = r"^(grand )?(total|sum)s?:?$"
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+({decimal}\d*)?$"


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern, ignore_case=True)


def _floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _is_typed(cells: pa.Array) -> bool:
    kind = cells.type.value_type if is_list(cells) else cells.type
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    )


def looks_numeric(table: Table, column: str) -> bool:
    """Whether at least half of the cells that hold anything are numbers. The rest are then mistakes."""
    if _is_typed(table.columns[column]):
        return True
    if pa.types.is_dictionary(table.columns[column].type):
        return False
    text = table.text(column)
    return 2 * _matches(text, _NUMBER_LIKE).true_count >= _matches(text, _MISSING).false_count


def missing_marks(text: pa.Array) -> pa.Array:
    """The cells that are empty, or hold what pandas, R, SQL or a spreadsheet writes for that."""
    return _matches(text, _MISSING)


def all_whole(table: Table, column: str) -> bool:
    return not _matches(table.text(column), rf"{_MISSING}|^(true|false|[+-]?\d+([.,]0*)?)$").false_count


@dataclass(frozen=True)
class NumberReader:
    """Thousands separators are read only where the user has `stated` the decimal mark."""

    table: Table
    decimal: str
    stated: bool

    @classmethod
    def of(cls, table: Table, columns: Sequence[str], decimal: str | None) -> "NumberReader":
        """A table has decimal commas if one of `columns` has a cell such as 0,5, and none has one such as 0.5."""
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal: expected '.' or ',', found {decimal!r}")
        if decimal is not None:
            return cls(table, decimal, True)
        texts = [table.text(column) for column in columns if not _is_typed(table.columns[column])]

        def is_decimal_mark(mark: str) -> bool:
            sure, unsure = rf"^[+-]?\d*[{mark}]\d+(e[+-]?\d+)?$", rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"
            return any(pc.and_not(_matches(text, sure), _matches(text, unsure)).true_count for text in texts)

        # Spreadsheets write semicolons where the comma marks decimals, so there 1.234 is in doubt too.
        doubted = table.separator == ";" and any(pc.match_substring(text, ".").true_count for text in texts)
        return cls(table, "," if (doubted or is_decimal_mark(",")) and not is_decimal_mark(".") else ".", False)

    def read(self, column: str) -> np.ndarray:
        """float64 [rows, width], with NaN where a cell is missing. Only a Parquet list is wider than 1."""
        cells = self.table.columns[column]
        if not _is_typed(cells):
            return self._parse(column)[:, None]
        if not is_list(cells):
            return _floats(cells)[:, None]
        lengths = pc.list_value_length(cells)
        width = pc.max(lengths).as_py() or 1
        if (row := first_true(pc.not_equal(lengths, width))) is not None:
            raise InputError(f"{self.table.place(row, column)}: expected {width} numbers, found {lengths[row]}")
        values = np.full((len(cells), width), np.nan)
        values[cells.is_valid().to_numpy(zero_copy_only=False)] = _floats(cells.flatten()).reshape(-1, width)
        return values

    def check_no_totals(self, ids: pa.Array, columns: Sequence[str]) -> None:
        """A spreadsheet's totals would skew the scaling. Words can be ids, so the name alone proves nothing."""
        rows = np.flatnonzero(_matches(ids, _TOTAL).to_numpy(zero_copy_only=False)[1:]) + 1
        if not len(rows):
            return
        for column in columns:
            values = self.read(column)
            terms = np.nan_to_num(values)
            sums, counts = terms.cumsum(0)[rows - 1], np.count_nonzero(terms, axis=1).cumsum()[rows - 1]
            if (totals := (counts > 1) & values[rows].any(1) & np.isclose(values[rows], sums).all(1)).any():
                row = int(rows[totals.argmax()])
                raise InputError(
                    f"{self.table.place(row, column)}: {ids[row].as_py()!r} is the sum of the rows above. "
                    "Remove the row or, if it is data, move it to the top"
                )

    def _parse(self, column: str) -> np.ndarray:
        written = self.table.text(column)
        text = pc.replace_substring(pc.utf8_lower(written), "\N{MINUS SIGN}", "-")
        group = "." if self.decimal == "," else ","
        if self.stated:
            grouped = _matches(text, _GROUPED.format(group=f"[{group}]", decimal=f"[{self.decimal}]"))
            text = pc.if_else(grouped, pc.replace_substring(text, group, ""), text)
        foreign = pc.match_substring(text, group)
        if self.decimal == ",":
            text = pc.replace_substring(text, ",", ".")
        for word, digit in (("true", "1"), ("false", "0")):
            text = pc.if_else(pc.equal(text, word), digit, text)
        text = pc.if_else(_matches(text, _MISSING), None, text)
        if (row := first_true(pc.or_(foreign, pc.invert(_matches(text, _PLAIN).fill_null(True))))) is not None:
            advice = "Correct it, or list the column under categorical or ignore"
            if foreign[row].as_py() and not self.stated and _matches(written[row], r"^[+-]?[\d.,]+$").as_py():
                advice = f"Its {group!r} could mark decimals or thousands; set decimal to '.' or ','"
            found = written[row].as_py()
            raise InputError(f"{self.table.place(row, column)}: expected a number, found {found!r}. {advice}")
        return _floats(pc.utf8_ltrim(text, "+"))
