"""One raw column of the user's data, before any encoding."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchgat.errors import InputError

# Tags are several categories in one cell, as in "red|blue".
Holds = Literal["numbers", "text", "tags"]


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


class Cells(Protocol):
    """A value for each row of a set. A source gives these, and a `Column` turns them into a model's input."""

    @property
    def title(self) -> str:
        """What messages call the column."""

    def __len__(self) -> int: ...

    def numbers(self) -> np.ndarray:
        """float64 [rows, width], with NaN for a gap."""

    def text(self) -> pa.Array:
        """[rows], with "" for a gap."""

    def place(self, row: int) -> str:
        """Where the user finds that cell."""


@dataclass(frozen=True)
class ArrayCells:
    """The rows of a NumPy array, of numbers or of text."""

    title: str
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def numbers(self) -> np.ndarray:
        if self.values.dtype.kind not in "biuf":
            raise InputError(f"{self.title}: expected numbers, found {self.values.dtype}")
        width = int(np.prod(self.values.shape[1:]))
        return self.values.astype(np.float64).reshape(len(self), width)

    def text(self) -> pa.Array:
        if self.values.size != len(self):
            raise InputError(f"{self.title}: expected one value a row, found shape {list(self.values.shape)}")
        try:
            cells = pa.array(self.values.reshape(-1), from_pandas=True).cast(pa.large_string())
        except pa.ArrowException as error:
            raise InputError(f"{self.title}: expected text ({error})") from error
        return pc.utf8_trim_whitespace(cells).fill_null("")

    def place(self, row: int) -> str:
        return f"{self.title}, row {row}"
