"""One CSV, TSV or Parquet file as named columns that know where each cell came from."""

import array
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from torchgat.errors import FileError, InputError
from torchgat.tfio.files import open_file, read_file

_SEPARATORS = (",", "\t", ";", "|", " ")
_HEADER_WITHIN = 100  # lines
_CHUNK_CELLS = 1 << 18


def plain_name(name: str) -> str:
    """Column names match whatever their case and spacing: "Node ID" is "node_id"."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


# Names, columns, row numbers and the separator.
_Cells = tuple[list[str], list[pa.Array], np.ndarray, str | None]


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, pa.Array]  # By their names as written. A text file's are all strings.
    row_numbers: np.ndarray  # Of a text file, the lines that an editor or a spreadsheet shows.
    separator: str | None = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find(self, *names: str) -> str | None:
        """The first of `names` that is a column, spelled as in the file."""
        spelled = {plain_name(name): name for name in self.columns}
        return next((spelled[plain_name(name)] for name in names if plain_name(name) in spelled), None)

    def need(self, *names: str) -> str:
        if (found := self.find(*names)) is None:
            raise InputError(f"{self.path}: has no column {names[0]!r}; it has {', '.join(self.columns)}")
        return found

    def place(self, row: int, column: str) -> str:
        return f"{self.path}, row {self.row_numbers[row]}, column {column!r}" if len(self) else str(self.path)

    def text(self, column: str) -> pa.Array:
        """The cells without surrounding spaces, and "" where there is none."""
        cells = self.columns[column]
        try:
            if pa.types.is_floating(cells.type):
                cells = pc.if_else(pc.is_nan(cells), None, cells)
            elif is_list(cells):
                cells = pc.binary_join(cells.cast(pa.list_(pa.string())), "|")
            return pc.utf8_trim_whitespace(cells.cast(pa.large_string())).fill_null("")
        except pa.ArrowException:
            raise InputError(f"{self.path}: column {column!r} holds {cells.type}, not text or numbers") from None


def is_list(cells: pa.Array) -> bool:
    return isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def first_true(flags: pa.Array) -> int | None:
    row = pc.index(flags, True).as_py()
    return None if row < 0 else row


def read_table(path: Path, key_columns: Sequence[Sequence[str]]) -> Table:
    """A text file's header is its row that has one name of each of `key_columns`; that also shows the separator."""
    start = read_file(path, 4)
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise FileError(f"{path}: is a workbook or an archive; save the table as CSV, TSV or Parquet")
    try:
        is_parquet = start == b"PAR1" or path.suffix.lower() == ".parquet"
        names, columns, row_numbers, separator = _read_parquet(path) if is_parquet else _read_text(path, key_columns)
    except UnicodeError:
        raise FileError(f'{path}: is not UTF-8 text; save it as "CSV UTF-8"') from None
    except (pa.ArrowException, OSError) as error:
        raise FileError(f"{path}: is damaged ({error})") from error
    kept: dict[str, pa.Array] = {}
    seen = set()
    for number, (name, cells) in enumerate(zip(names, columns, strict=True), 1):
        name = name.strip()
        if re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name):
            # Spreadsheets leave empty columns, and pandas and R put their row numbers first.
            text = Table(path, {name: cells}, row_numbers).text(name)
            is_index = (name or number == 1) and first_true(pc.invert(pc.utf8_is_digit(text))) is None
            if not is_index and first_true(pc.not_equal(text, "")) is not None:
                raise InputError(f"{path}: column {number} has values but no name; name it in the header")
        elif plain_name(name) in seen:
            raise InputError(f"{path}: two columns are named {name!r}, apart from case and spacing; rename one")
        else:
            seen.add(plain_name(name))
            kept[name] = cells
    return Table(path, kept, row_numbers, separator)


def _read_parquet(path: Path) -> _Cells:
    with pa.OSFile(str(path)) as file:
        table = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
    table.validate(full=True)
    columns = [column.combine_chunks() for column in table.columns]
    return table.column_names, columns, np.arange(1, table.num_rows + 1), None


def _lines(path: Path) -> Iterator[str]:
    with open_file(path) as file:
        stream = pa.input_stream(file, compression="gzip" if path.suffix.lower() == ".gz" else None)
        yield from io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")


def _read_text(path: Path, key_columns: Sequence[Sequence[str]]) -> _Cells:
    lines = _lines(path)
    head = list(itertools.islice(lines, _HEADER_WITHIN))
    above, separator, names = _find_header(path, head, key_columns)
    last_named = max(number for number, name in enumerate(names, 1) if name.strip())
    if above > 1 and last_named > 1 and _count_cells(head[above - 2].split(separator)) == _count_cells(names):
        raise InputError(
            f"{path}, row {above - 1}: looks like data, but is above the header; move it, or put an empty row between"
        )
    body = itertools.chain(head[above:], lines)
    if separator == " ":
        body = (f"{line.strip()}\n" for line in body)  # type: ignore[assignment]
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)

    width, line, row_numbers = len(names), above + 1, array.array("q")
    chunks: list[list[pa.Array]] = [[] for _ in names]
    pending: list[str] = []  # Flat, because a list kept for each row would keep the garbage collector busy.

    def flush() -> None:
        for column, chunk in enumerate(chunks):
            chunk.append(pa.array(pending[column::width], pa.large_string()))
        pending.clear()

    try:
        for cells in reader:
            if "".join(cells).strip():
                if len(cells) != width:
                    if len(cells) < last_named or "".join(cells[width:]).strip():
                        raise InputError(
                            f"{path}, row {line}: has {len(cells)} cells, but the header has {width}. "
                            f"Give each row every column, and quote a cell that holds {separator!r}"
                        )
                    cells = (cells + [""] * width)[:width]
                row_numbers.append(line)
                pending.extend(cells)
                if len(pending) >= _CHUNK_CELLS:
                    flush()
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {line}: a quote is misplaced or never closed ({error})") from None
    flush()
    return names, [pa.concat_arrays(chunk) for chunk in chunks], np.asarray(row_numbers), separator


def _count_cells(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _find_header(path: Path, head: list[str], key_columns: Sequence[Sequence[str]]) -> tuple[int, str, list[str]]:
    """The header's line number, separator and names. Of rows that qualify, it is the first with the most names."""
    wanted = [{plain_name(name) for name in choices} for choices in key_columns]
    found = []
    # Spaces come last and alone, because any title splits into words.
    for separators in (_SEPARATORS[:-1], _SEPARATORS[-1:]):
        for (number, line), separator in itertools.product(enumerate(head, 1), separators):
            if not all(any(name.split("_")[0] in line.casefold() for name in choices) for choices in wanted):
                continue
            try:
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            if all(choices & {plain_name(name) for name in names} for choices in wanted):
                found.append((number, separator, names))
        if found:
            return max(found, key=lambda header: _count_cells(header[2]))
    first = next((line.strip() for line in head if line.strip()), "")
    expected = " and ".join(repr(choices[0]) for choices in key_columns)
    raise InputError(
        f"{path}: found no header with the column{'s' * (len(wanted) > 1)} {expected}; "
        f"add one, or say what they are called. The file {f'begins {first[:80]!r}' if first else 'is empty'}"
    )
