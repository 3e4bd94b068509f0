"""File access whose failures are a `FileError` that names the file."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from torchgat.errors import FileError, UnsupportedError
from torchgat.limits import OverLimit, check_limit

_LFS_POINTER = b"version https://git-lfs."


@contextmanager
def open_file(path: Path) -> Iterator[BufferedReader]:
    """Open a regular file for reading. A Git LFS pointer is refused: it only stands in for the file."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise FileError(f"{path} is not a regular file.")
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise FileError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
            file.seek(0)
            yield file
    except FileNotFoundError:
        raise FileError(f"{path} is missing.") from None
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror}.") from error


def read_file(path: Path, limit: int) -> bytes:
    """The file's first `limit` bytes."""
    with open_file(path) as file:
        return file.read(limit)


def read_whole(path: Path, limit: int) -> bytes:
    """The file's content, unless it has more than `limit` bytes."""
    size = file_size(path)
    with blaming(path):
        check_limit(size, limit, "bytes")
    return read_file(path, size)


def file_size(path: Path) -> int:
    with open_file(path) as file:
        return file.seek(0, 2)


class Malformed(Exception):
    """Bytes break their format. Raised by code that does not know the file; `blaming` adds the name."""


@contextmanager
def blaming(path: Path, part: str = "", fault: str = "damaged") -> Iterator[None]:
    """Turn `Malformed` into a `FileError` about `path`, or about a named part of it. A limit's error names it too."""
    try:
        yield
    except Malformed as error:
        raise FileError(f"{path} is {fault}: {part + ': ' if part else ''}{error}.") from None
    except OverLimit as error:
        raise UnsupportedError(f"{path}: {part + ': ' if part else ''}{error}.") from None
