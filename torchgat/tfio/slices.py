"""Where the slices of a partitioned variable are in the index, and where they go in the whole tensor."""

import math
from typing import Any

import numpy as np

from torchgat.tfio.files import Malformed

Region = tuple[slice, ...]
_WHOLE_AXIS = -1


def is_slice_key(key: bytes) -> bool:
    return key.startswith(b"\x00")


def slice_key(name: bytes, proto: Any) -> bytes:
    """The index key of one slice: a zero, the name, the rank and each extent, in an order-preserving code."""
    escaped = b"\x00\xff".join(part.replace(b"\xff", b"\xff\x00") for part in name.split(b"\x00"))
    extents = b"".join(_signed(start) + _signed(length) for start, length in _extents(proto))
    return _unsigned(0) + escaped + b"\x00\x01" + _unsigned(len(proto.extent)) + extents


def slice_region(proto: Any, shape: tuple[int, ...]) -> Region:
    if len(proto.extent) != len(shape):
        raise Malformed("a slice has another rank than its tensor")
    region = []
    for (start, length), size in zip(_extents(proto), shape, strict=True):
        stop = size if length == _WHOLE_AXIS else start + length
        if not 0 <= start <= stop <= size:
            raise Malformed("a slice lies outside its tensor")
        region.append(slice(start, stop))
    return tuple(region)


def region_shape(region: Region) -> tuple[int, ...]:
    return tuple(axis.stop - axis.start for axis in region)


def check_tiling(regions: list[Region], shape: tuple[int, ...]) -> None:
    """Every element must come from exactly one slice, or part of the result would be uninitialised."""
    if sum(math.prod(region_shape(region)) for region in regions) != math.prod(shape):
        raise Malformed("its slices do not add up to the whole tensor")
    starts = np.array([[axis.start for axis in region] for region in regions])
    stops = np.array([[axis.stop for axis in region] for region in regions])
    for i in range(1, len(regions)):
        if (np.maximum(starts[:i], starts[i]) < np.minimum(stops[:i], stops[i])).all(axis=1).any():
            raise Malformed("its slices overlap")


def _extents(proto: Any) -> list[tuple[int, int]]:
    return [(e.start, e.length if e.HasField("length") else _WHOLE_AXIS) for e in proto.extent]


def _unsigned(value: int) -> bytes:
    size = (value.bit_length() + 7) // 8
    return bytes([size]) + value.to_bytes(size, "big")


def _signed(value: int) -> bytes:
    """Two's complement in n bytes, whose first n bits are flipped to give the length."""
    size = (~value if value < 0 else value).bit_length() // 7 + 1
    length_bits = ((1 << size) - 1) << (7 * size)
    return ((value % (1 << 8 * size)) ^ length_bits).to_bytes(size, "big")
