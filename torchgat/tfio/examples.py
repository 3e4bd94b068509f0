"""The tf.Examples of TFRecord files, gathered feature by feature."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf import message

from torchgat.errors import FileError
from torchgat.tfio.example_messages import message_class
from torchgat.tfio.records import iterate_records

_LISTS = {"bytes_list": np.dtype(object), "float_list": np.dtype("float32"), "int64_list": np.dtype("int64")}


@dataclass(frozen=True)
class Column:
    """One feature's values in all examples, as bytes objects, float32 or int64, and how many each example has."""

    values: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class Examples:
    files: list[Path]
    per_file: list[int]
    num_bytes: int
    names: set[str]  # Every feature that occurs, wanted or not.
    columns: dict[str, Column]  # The wanted features that have any values.

    def __len__(self) -> int:
        return sum(self.per_file)

    def column(self, name: str, dtype: str = "int64") -> Column:
        """A feature that no example has is empty, of `dtype`."""
        return self.columns.get(name) or Column(np.empty(0, dtype), np.zeros(len(self), np.int64))

    def place(self, example: int) -> str:
        file = int(np.searchsorted(np.cumsum(self.per_file), example, "right"))
        return f"{self.files[file]}, record {example - sum(self.per_file[:file]) + 1}"


def read_example_files(files: Sequence[Path], wanted: Callable[[str], bool]) -> Examples:
    found: defaultdict[str, dict[int, np.ndarray]] = defaultdict(dict)
    kinds: dict[str, str] = {}
    names: dict[bytes, str] = {}
    per_file: list[int] = []
    total = num_bytes = 0
    for path in files:
        number = 0
        for number, record in enumerate(iterate_records(path), 1):
            num_bytes += len(record)
            try:
                example = message_class("Example").FromString(record)
            except message.DecodeError:
                raise FileError(f"{path}, record {number}: is not a tf.Example.") from None
            for entry in example.features.feature:
                name = names.get(entry.key) or names.setdefault(entry.key, entry.key.decode(errors="replace"))
                for field, listed in entry.value.ListFields() if wanted(name) else ():
                    if not listed.value:
                        continue
                    if kinds.setdefault(name, field.name) != field.name:
                        raise FileError(f"{path}, record {number}: {name} is a {field.name}, but was a {kinds[name]}.")
                    values = list(listed.value) if field.name == "bytes_list" else listed.value
                    found[name][total + number - 1] = np.array(values, _LISTS[field.name])
        per_file.append(number)
        total += number
    columns = {}
    while found:
        name, arrays = found.popitem()
        counts = np.zeros(total, np.int64)
        counts[list(arrays)] = [len(array) for array in arrays.values()]
        columns[name] = Column(np.concatenate(list(arrays.values())), counts)
    return Examples(list(files), per_file, num_bytes, set(names.values()), columns)
