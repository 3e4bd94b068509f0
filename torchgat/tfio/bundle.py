"""A TensorFlow checkpoint: `<prefix>.index` describes tensors that lie in `<prefix>.data-*`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from torchgat.errors import FileError, UnsupportedError
from torchgat.limits import MAX_SLICES, check_limit
from torchgat.tfio import schema, slices
from torchgat.tfio.files import Malformed, blaming, file_size, open_file
from torchgat.tfio.table import mask_crc, read_table, read_varints
from torchgat.tfio.tensors import decode_full_shape, dtype_name, storage_dtype, widen

_CHUNK_SIZE = 1 << 20  # Small enough that the checksum finds each chunk still in the cache.


@dataclass(frozen=True)
class Entry:
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class _Piece:
    """A run of bytes that holds a whole tensor or one slice of it."""

    path: Path
    offset: int
    size: int
    checksum: int
    region: slices.Region


class Bundle:
    """Opening reads the index and checks it against the sizes of the data files; `read` loads one tensor."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self.index_path = Path(f"{prefix}.index")
        self.entries: dict[str, Entry] = {}
        self._pieces: dict[str, list[_Piece]] = {}
        table = read_table(self.index_path)
        with blaming(self.index_path):
            self._shards = self._open_shards(table.pop(b"", b""))
        for key in table:
            if not slices.is_slice_key(key):
                name = key.decode(errors="backslashreplace")
                with blaming(self.index_path, f"tensor {name!r}"):
                    self.entries[name], self._pieces[name] = self._locate(key, table)
        self.num_bytes = sum(piece.size for pieces in self._pieces.values() for piece in pieces)
        if self.num_bytes > sum(size for _, size in self._shards):
            raise FileError(f"{self.index_path} is damaged: it lists more bytes than its data files hold.")

    def read(self, key: str) -> np.ndarray:
        """A fresh, writable array, its checksum verified. Strings are `bytes`; bfloat16 becomes float32."""
        if key not in self.entries:
            raise FileError(f"{self.index_path} has no tensor {key!r}.")
        entry = self.entries[key]
        storage = storage_dtype(entry.dtype)
        if storage is None and entry.dtype != "string":
            raise UnsupportedError(f"{self.index_path}: {key!r} has the unsupported type {entry.dtype}.")
        tensor = np.empty(entry.shape, object if storage is None else storage)
        for piece in self._pieces[key]:
            target = tensor[piece.region] if piece.region else tensor
            with blaming(piece.path, f"tensor {key!r}"):
                if storage is None:
                    target[...] = _read_strings(piece, target.size).reshape(target.shape)
                elif target.flags.c_contiguous:
                    _read_into(target, piece)
                else:
                    target[...] = _read_into(np.empty(target.shape, storage), piece)
        return widen(tensor, entry.dtype)

    def _open_shards(self, header_bytes: bytes) -> list[tuple[Path, int]]:
        header = schema.parse("BundleHeader", header_bytes)
        if header.num_shards < 1:
            raise Malformed("it has no checkpoint header")
        if header.endianness != 0:
            raise UnsupportedError(f"{self.index_path} is big-endian. Save it on a little-endian machine.")
        count = header.num_shards
        paths = (Path(f"{self.prefix}.data-{shard:05d}-of-{count:05d}") for shard in range(count))
        return [(path, file_size(path)) for path in paths]

    def _locate(self, key: bytes, table: dict[bytes, bytes]) -> tuple[Entry, list[_Piece]]:
        proto = schema.parse("BundleEntry", table[key])
        entry = Entry(dtype_name(proto.dtype), decode_full_shape(proto.shape))
        if not proto.slices:
            return entry, [self._piece(proto, entry.dtype, tuple(slice(0, size) for size in entry.shape))]
        check_limit(len(proto.slices), MAX_SLICES, "slices")
        pieces = []
        for part in proto.slices:
            region, part_key = slices.slice_region(part, entry.shape), slices.slice_key(key, part)
            if part_key not in table:
                raise Malformed("one of its slices is not in the index")
            pieces.append(self._piece(schema.parse("BundleEntry", table[part_key]), entry.dtype, region))
        slices.check_tiling([piece.region for piece in pieces], entry.shape)
        return entry, pieces

    def _piece(self, proto: Any, dtype: str, region: slices.Region) -> _Piece:
        if not 0 <= proto.shard_id < len(self._shards) or min(proto.offset, proto.size) < 0:
            raise Malformed("it is in no data file")
        shape, storage = slices.region_shape(region), storage_dtype(dtype)
        count = math.prod(shape)
        too_short_for_strings = dtype == "string" and proto.size < count
        if too_short_for_strings or (storage is not None and proto.size != count * storage.itemsize):
            raise Malformed(f"{proto.size} bytes are not a {dtype} tensor of shape {shape}")
        path, size = self._shards[proto.shard_id]
        end = proto.offset + proto.size
        if end > size:
            raise FileError(f"{path} is truncated: it has {size} bytes, and its index needs at least {end}.")
        return _Piece(path, proto.offset, proto.size, proto.crc32c, region)


def _read_into(target: np.ndarray, piece: _Piece) -> np.ndarray:
    buffer, crc = target.reshape(-1).view(np.uint8), 0
    with open_file(piece.path) as file:
        file.seek(piece.offset)
        for start in range(0, piece.size, _CHUNK_SIZE):
            chunk = buffer[start : start + _CHUNK_SIZE]
            if file.readinto(chunk.data) != len(chunk):
                raise Malformed("the file ends early")
            crc = google_crc32c.extend(crc, chunk)
    _verify(crc, piece)
    return target


def _read_strings(piece: _Piece, count: int) -> np.ndarray:
    """The layout is each length as a varint, four bytes of checksum for the lengths, then the strings."""
    with open_file(piece.path) as file:
        file.seek(piece.offset)
        data = file.read(piece.size)
    lengths, position = read_varints(data, count)
    # The checksum covers the lengths at a fixed width, not as they are stored.
    fixed = b"".join(length.to_bytes(4 if length < 1 << 32 else 10, "little")[:8] for length in lengths)
    _verify(google_crc32c.extend(google_crc32c.value(fixed), data[position:]), piece)
    position += 4
    if position + sum(lengths) != piece.size:
        raise Malformed("the lengths of its strings do not add up")
    strings = np.empty(count, object)
    for i, length in enumerate(lengths):
        strings[i] = data[position : position + length]
        position += length
    return strings


def _verify(crc: int, piece: _Piece) -> None:
    if mask_crc(crc) != piece.checksum:
        raise Malformed("its bytes fail their checksum")
