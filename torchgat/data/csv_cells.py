"""Text in a CSV file that a spreadsheet will not run. Quotes do not mark a cell as text; a leading apostrophe does."""

import warnings
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from torchgat.spec.cells import is_text

# Text that has apostrophes before such a sign gets one more, so that no two ids become the same.
_FORMULA = r"^'*(\s*[=+\-@＝＋－＠]|[\t\r\n])"  # noqa: RUF001  # East Asian spreadsheets take the wide signs too.
_NUMBER = r"^[+\-](\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?$"


def without_formulas(table: pa.Table, path: Path) -> pa.Table:
    """`table` as it is to be written to `path`, with a warning if any cell had to change."""
    names = _as_text(pa.chunked_array([table.column_names], pa.string())).to_pylist()
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        columns.append(_as_text(column) if is_text(column.type) else column)
        if is_text(column.type) and not columns[-1].equals(column):
            warnings.warn(
                f"{path}: a spreadsheet would run some cells of {name!r} as formulas, so they got a leading "
                "apostrophe. Parquet files and torchgat.predict_table keep text as it is",
                stacklevel=2,
            )
    return pa.table(columns, names=names)


def _as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    is_formula = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER))
    if not pc.any(is_formula).as_py():
        return cells
    return pc.if_else(is_formula, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
