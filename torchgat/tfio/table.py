"""The sorted key-value table, in LevelDB's format, that a checkpoint uses as its index."""

from collections.abc import Iterator
from pathlib import Path

import google_crc32c

from torchgat.errors import FileError, UnsupportedError
from torchgat.limits import MAX_PROTOBUF_BYTES
from torchgat.tfio.files import Malformed, blaming, read_whole

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_SIZE = 48
_TRAILER_SIZE = 5  # After each block: one byte for its compression, four for its checksum.
# Keys share prefixes, but TensorFlow spells every 16th in full, so they never grow this much.
_MAX_KEY_GROWTH = 64


def read_table(path: Path) -> dict[bytes, bytes]:
    """Every key and value of the table, with the checksum of each block verified."""
    data = read_whole(path, MAX_PROTOBUF_BYTES)
    if len(data) < _FOOTER_SIZE or not data.endswith(_MAGIC):
        raise FileError(f"{path} is truncated or is not a checkpoint index: it lacks the closing marker.")
    table: dict[bytes, bytes] = {}
    with blaming(path):
        body, footer = data[:-_FOOTER_SIZE], data[-_FOOTER_SIZE:]
        _, _, index_offset, index_size = read_varints(footer, 4)[0]
        read_up_to = 0
        for _, handle in _records(_block(path, body, index_offset, index_size)):
            offset, size = read_varints(handle, 2)[0]
            if offset < read_up_to:
                raise Malformed("its blocks overlap")
            read_up_to = offset + size
            table.update(_records(_block(path, body, offset, size)))
    return table


def mask_crc(crc: int) -> int:
    """The rotated and shifted form in which TensorFlow stores a CRC32C."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def read_varints(data: bytes, count: int, position: int = 0) -> tuple[list[int], int]:
    """`count` base-128 integers, and the position after them."""
    values = []
    for _ in range(count):
        value = 0
        for place, byte in enumerate(data[position : position + 10]):
            value |= (byte & 0x7F) << (7 * place)
            if byte < 0x80:
                break
        else:
            raise Malformed("a number is cut short")
        values.append(value)
        position += place + 1
    return values, position


def _block(path: Path, body: bytes, offset: int, size: int) -> bytes:
    end = offset + size
    if end + _TRAILER_SIZE > len(body):
        raise Malformed("a block lies past the end of the file")
    stored = int.from_bytes(body[end + 1 : end + _TRAILER_SIZE], "little")
    if mask_crc(google_crc32c.value(body[offset : end + 1])) != stored:
        raise Malformed(f"the block at byte {offset} fails its checksum")
    if body[end] != 0:
        raise UnsupportedError(f"{path} is compressed. Load and save the checkpoint again in TensorFlow.")
    return body[offset:end]


def _records(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    # A block ends with offsets for binary search, and their count; a full scan skips them.
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise Malformed("a block is cut short")
    key, position, key_budget = b"", 0, _MAX_KEY_GROWTH * len(block)
    while position < end:
        (shared, unshared, value_size), key_start = read_varints(block, 3, position)
        value_start = key_start + unshared
        position = value_start + value_size
        key_budget -= shared + unshared
        if shared > len(key) or position > end or key_budget < 0:
            raise Malformed("a record does not fit in its block")
        key = key[:shared] + block[key_start:value_start]
        yield key, block[value_start:position]
