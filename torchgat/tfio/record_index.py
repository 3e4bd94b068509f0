"""Where each record of some TFRecord files is, so that any of them can be read again without holding the others."""

import bisect
from array import array
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import google_crc32c
import numpy as np

from torchgat.errors import FileError
from torchgat.tfio.records import HEADER_BYTES, TRAILER_BYTES, is_compressed, iterate_records

_MAX_OPEN_FILES = 64  # A process may be allowed as few as 256.


class RecordIndex:
    """The records of `files`, numbered from 0 in their order. `scan` fills it, at 12 bytes a record."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.files = list(files)
        self.is_compressed = [is_compressed(file) for file in files]
        self.firsts: list[int] = []  # The number of each file's first record.
        self._ends = array("q", [0])  # Of each record, if all files were one plain file.
        self._checksums = array("I")

    def __len__(self) -> int:
        return len(self._checksums)

    @property
    def num_bytes(self) -> int:
        return self._ends[-1]

    def scan(self) -> Iterator[bytes]:
        """All records, once."""
        for file in self.files:
            self.firsts.append(len(self))
            for record in iterate_records(file):
                self._ends.append(self.num_bytes + HEADER_BYTES + len(record) + TRAILER_BYTES)
                self._checksums.append(google_crc32c.value(record))
                yield record

    def files_of(self, numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.firsts, numbers, "right") - 1

    def place(self, number: int) -> str:
        file = self._file_of(number)
        return f"{self.files[file]}, record {number - self.firsts[file] + 1}"

    def places(self, numbers: Sequence[int] | np.ndarray) -> Callable[[int], str]:
        """Names each of these records by its position among them."""
        return lambda position: self.place(int(numbers[position]))

    def runs(self, size: int) -> list[np.ndarray]:
        """The numbers of all records, cut into runs of about `size` bytes."""
        run_of_record = np.frombuffer(self._ends, np.int64)[:-1] // size
        return np.split(np.arange(len(self)), np.flatnonzero(np.diff(run_of_record)) + 1)

    def read(self, numbers: np.ndarray) -> Iterator[bytes]:
        """The records of `numbers`, in that order.

        A compressed file can only be read from its start, so its records are held from when they pass until their
        turn. Memory thus follows how far `numbers` stray from such a file's own order.
        """
        turns_left = np.bincount(numbers, minlength=len(self))
        left = np.bincount(self.files_of(numbers), minlength=len(self.files))
        streams: dict[int, Iterator[tuple[int, bytes]]] = {}
        held: dict[int, bytes] = {}
        for number in map(int, numbers):
            file = self._file_of(number)
            if not self.is_compressed[file]:
                yield self._checked(number, self._seek(file, number))
                continue
            if number not in held and file not in streams:
                if len(streams) == _MAX_OPEN_FILES:  # The one with the least left to give is read to its end.
                    rest = streams.pop(min(streams, key=left.__getitem__))
                    held.update((passing, record) for passing, record in rest if turns_left[passing])
                streams[file] = enumerate(iterate_records(self.files[file]), self.firsts[file])
            while number not in held:
                passing, record = next(streams[file], (number, b""))  # The checksum tells of a file that ends early.
                if turns_left[passing]:
                    held[passing] = record
            left[file] -= 1
            if not left[file]:
                streams.pop(file, None)
            turns_left[number] -= 1
            yield self._checked(number, held[number] if turns_left[number] else held.pop(number))

    def _file_of(self, number: int) -> int:
        return bisect.bisect_right(self.firsts, number) - 1

    def _seek(self, file: int, number: int) -> bytes:
        start, end = self._ends[number] + HEADER_BYTES, self._ends[number + 1] - TRAILER_BYTES
        try:
            with self.files[file].open("rb", buffering=0) as opened:
                opened.seek(start - self._ends[self.firsts[file]])
                return opened.read(end - start)
        except OSError as error:
            raise FileError(f"{self.files[file]} can no longer be read: {error.strerror}.") from error

    def _checked(self, number: int, record: bytes) -> bytes:
        if google_crc32c.value(record) != self._checksums[number]:
            raise FileError(f"{self.place(number)}: has changed since this run first read it.")
        return record
