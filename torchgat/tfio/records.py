"""TFRecord files: each record is a length, its checksum, the bytes, and their checksum."""

import glob
import gzip
import os
import re
import struct
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

import google_crc32c

from torchgat.errors import FileError
from torchgat.tfio.files import Malformed, blaming, open_file
from torchgat.tfio.table import mask_crc

_HEADER = struct.Struct("<QI")
_MAX_RECORD = 2**31 - 1  # No protobuf message is longer.
_MAX_DEFLATE_RATIO = 1032
_CHUNK = 1 << 24


def record_files(pattern: str | Path) -> list[Path]:
    """The files of a path, a glob, "name@N" for N shards, or a folder's files with "tfrecord" in their name."""
    text = os.path.expanduser(pattern)  # noqa: PTH111  # Path.expanduser raises for an unknown user.
    if os.path.isdir(text):  # noqa: PTH112  # Path.is_dir raises for a name that is too long.
        text = f"{glob.escape(text)}/*tfrecord*"
    elif os.path.lexists(text):
        return [Path(text)]
    elif sharded := re.fullmatch(r"(.+)@(\d{1,5})", text):
        count = int(sharded[2])
        if not count:
            raise FileError(f"{pattern} names no shards.")
        return [Path(f"{sharded[1]}-{shard:05}-of-{count:05}") for shard in range(count)]
    files = [Path(name) for name in sorted(glob.glob(text)) if not name.endswith(".pbtxt")]  # noqa: PTH207
    if not files:
        raise FileError(f"{text} matches no file. Name shards as name@N or name-*.")
    return files


def iterate_records(path: Path) -> Iterator[bytes]:
    """The records of a plain or gzipped file, with their checksums verified."""
    with open_file(path) as file, blaming(path):
        size = file.seek(0, 2)
        file.seek(0)
        start = file.read(_HEADER.size)
        file.seek(0)
        # A plain file can begin with gzip's two bytes too, so the checksum decides.
        if not start or _declared_length(start) is not None:
            yield from _records(file, size)
        elif start.startswith(b"\x1f\x8b"):
            try:
                with gzip.GzipFile(fileobj=file) as unzipped:
                    yield from _records(unzipped, size * _MAX_DEFLATE_RATIO)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise Malformed(f"its gzip stream is broken ({error})") from None
        else:
            raise FileError(f"{path} is damaged, or is not a plain or gzipped TFRecord file.")


def _records(stream: BufferedIOBase, most_bytes: int) -> Iterator[bytes]:
    number = 0
    while header := stream.read(_HEADER.size):
        number += 1
        length = _declared_length(header)
        if length is None:
            raise Malformed(f"the header of record {number} is cut short or fails its checksum")
        if length > min(most_bytes, _MAX_RECORD):
            raise Malformed(f"record {number} declares {length} bytes, more than the file or a record can hold")
        record, checksum = _read_up_to(stream, length), stream.read(4)
        if len(checksum) < 4:
            raise Malformed(f"it ends inside record {number}")
        if mask_crc(google_crc32c.value(record)) != int.from_bytes(checksum, "little"):
            raise Malformed(f"record {number} fails its checksum")
        yield record


def _declared_length(header: bytes) -> int | None:
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack(header)
    return length if mask_crc(google_crc32c.value(header[:8])) == checksum else None


def _read_up_to(stream: BufferedIOBase, length: int) -> bytes:
    """In chunks, so that memory follows the bytes that are really there."""
    chunks = []
    while length and (chunk := stream.read(min(length, _CHUNK))):
        chunks.append(chunk)
        length -= len(chunk)
    return b"".join(chunks)
