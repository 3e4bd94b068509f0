"""TensorFlow's dtypes, shapes and constants as names, tuples and NumPy arrays."""

import math
from typing import Any

import numpy as np

from torchgat.errors import UnsupportedError
from torchgat.tfio.files import Malformed

Shape = tuple[int | None, ...] | None
"""An unknown size is None, and so is a shape of unknown rank."""

# DataType number: our name, and the field of a constant that lists such values.
_DTYPES = {
    1: ("float32", "float_val"),
    2: ("float64", "double_val"),
    3: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    5: ("int16", "int_val"),
    6: ("int8", "int_val"),
    7: ("string", "string_val"),
    8: ("complex64", "scomplex_val"),
    9: ("int64", "int64_val"),
    10: ("bool", "bool_val"),
    14: ("bfloat16", "half_val"),
    17: ("uint16", "int_val"),
    18: ("complex128", "dcomplex_val"),
    19: ("float16", "half_val"),
    20: ("resource", None),
    21: ("variant", None),
    22: ("uint32", "uint32_val"),
    23: ("uint64", "uint64_val"),
}
_VALUE_FIELDS = {name: field for name, field in _DTYPES.values() if field}
_REFERENCE_OFFSET = 100  # A TF1 variable's dtype is its value's plus this.
_MAX_RANK = 32
_MAX_ELEMENTS = 1 << 56
_MAX_PADDING = 1 << 24


def dtype_name(number: int) -> str:
    """A NumPy name, "bfloat16", "string", "resource" or "variant"; `dtype<number>` for the rest."""
    base = number - _REFERENCE_OFFSET if number > _REFERENCE_OFFSET else number
    return _DTYPES[base][0] if base in _DTYPES else f"dtype{base}"


def storage_dtype(dtype: str) -> np.dtype | None:
    """How one element lies in a file, or None where elements have no fixed layout that we know."""
    if dtype == "string" or dtype not in _VALUE_FIELDS:
        return None
    return np.dtype("uint16" if dtype == "bfloat16" else dtype).newbyteorder("<")


def widen(stored: np.ndarray, dtype: str) -> np.ndarray:
    """NumPy has no bfloat16, whose bits are the upper half of a float32. Other dtypes pass through."""
    if dtype != "bfloat16":
        return stored
    bits = stored.astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)


def decode_shape(proto: Any) -> Shape:
    return None if proto.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def decode_full_shape(proto: Any) -> tuple[int, ...]:
    """The shape of a stored tensor, which has no unknown part."""
    shape = tuple(dim.size for dim in proto.dim)
    if proto.unknown_rank or len(shape) > _MAX_RANK:
        raise Malformed(f"a tensor has an unknown rank or more than {_MAX_RANK} axes")
    if any(size < 0 for size in shape) or math.prod(size or 1 for size in shape) > _MAX_ELEMENTS:
        raise Malformed(f"a tensor has the impossible shape {shape}")
    return shape


def decode_tensor(proto: Any) -> np.ndarray:
    """A constant, possibly read-only. Strings are `bytes` objects, and bfloat16 becomes float32."""
    dtype, shape = dtype_name(proto.dtype), decode_full_shape(proto.tensor_shape)
    if dtype not in _VALUE_FIELDS:
        raise UnsupportedError(f"Constants of type {dtype} are not supported.")
    count, storage, content = math.prod(shape), storage_dtype(dtype), proto.tensor_content
    if content:
        if storage is None or len(content) != count * storage.itemsize:
            raise Malformed(f"{len(content)} bytes are not a {dtype} tensor of shape {shape}")
        return widen(np.frombuffer(content, storage), dtype).reshape(shape)

    values = _listed_values(proto, dtype)
    if len(values) == 0:
        values = np.array([b""], object) if dtype == "string" else np.zeros(1, values.dtype)
    if len(values) == 1:  # A view: one value may fill any shape, at no cost in the file or here.
        return np.broadcast_to(values.reshape(()), shape)
    if not 0 <= count - len(values) <= _MAX_PADDING:
        raise Malformed(f"{len(values)} values are not a tensor of shape {shape}")
    # TensorFlow leaves out trailing repeats of the last value.
    return np.concatenate([values, values[-1:].repeat(count - len(values))]).reshape(shape)


def _listed_values(proto: Any, dtype: str) -> np.ndarray:
    listed = list(getattr(proto, _VALUE_FIELDS[dtype]))
    if dtype == "string":
        return np.array(listed, object)
    if dtype in ("float16", "bfloat16"):  # Listed as bit patterns.
        bits = np.array(listed, np.int32).astype(np.uint16)
        return bits.view(np.float16) if dtype == "float16" else widen(bits, dtype)
    if dtype.startswith("complex"):
        if len(listed) % 2:
            raise Malformed("a complex value has no imaginary part")
        return np.array(listed, np.float64).view(np.complex128).astype(dtype)
    return np.array(listed, np.uint64 if dtype == "uint64" else None).astype(dtype)
