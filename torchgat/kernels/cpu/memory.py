"""Memory access for numba kernels, by raw address. Nothing here checks a bound: `launch` does, beforehand."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from torchgat.kernels.cpu.vector import FLOAT, INT, Vector, operation, primitive

ADDRESS = ir.IntType(64)
BYTE_POINTER = ir.IntType(8).as_pointer()
CACHE_LINE = 64


def _row_pointer(builder: ir.IRBuilder, address: ir.Value, row: ir.Value, lanes: int) -> ir.Value:
    first = builder.gep(builder.inttoptr(address, FLOAT.as_pointer()), [builder.mul(row, ADDRESS(lanes))])
    return builder.bitcast(first, ir.VectorType(FLOAT, lanes).as_pointer())


@primitive
def load(_: Any, address: Any, row: Any, lanes: Any) -> Any:
    """A row of the float32 matrix at `address` that has `lanes` columns."""

    def emit(builder: ir.IRBuilder, address: ir.Value, row: ir.Value, _: ir.Value) -> ir.Value:
        return builder.load(_row_pointer(builder, address, row, lanes.literal_value), align=4)

    return operation(Vector(lanes.literal_value), [types.int64, types.int64, lanes], emit)


@primitive
def store(_: Any, address: Any, row: Any, vector: Any) -> Any:
    def emit(builder: ir.IRBuilder, address: ir.Value, row: ir.Value, values: ir.Value) -> None:
        builder.store(values, _row_pointer(builder, address, row, vector.lanes), align=4)

    return operation(types.void, [types.int64, types.int64, vector], emit)


@primitive
def prefetch(_: Any, address: Any, row: Any, lanes: Any) -> Any:
    """Start fetching what `load` will read. An address that is not mapped does no harm."""

    def emit(builder: ir.IRBuilder, address: ir.Value, row: ir.Value, _: ir.Value) -> None:
        kind = ir.FunctionType(ir.VoidType(), [BYTE_POINTER, INT, INT, INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        start = builder.bitcast(_row_pointer(builder, address, row, lanes.literal_value), BYTE_POINTER)
        for_reading, keep_close, as_data = INT(0), INT(3), INT(1)
        for offset in range(0, 4 * lanes.literal_value, CACHE_LINE):
            builder.call(function, [builder.gep(start, [INT(offset)]), for_reading, keep_close, as_data])

    return operation(types.void, [types.int64, types.int64, lanes], emit)


def _integer_reader(bits: int) -> Any:
    def emit(builder: ir.IRBuilder, address: ir.Value, index: ir.Value) -> ir.Value:
        pointer = builder.inttoptr(address, ir.IntType(bits).as_pointer())
        return builder.sext(builder.load(builder.gep(pointer, [index])), ADDRESS)

    return primitive(lambda _, address, index: operation(types.int64, [types.int64, types.int64], emit))


int32_at = _integer_reader(32)
int64_at = _integer_reader(64)


@primitive
def stack_floats(_: Any, count: Any) -> Any:
    """The address of room for `count` float32 on the calling thread's stack."""

    def emit(builder: ir.IRBuilder, _: ir.Value) -> ir.Value:
        with builder.goto_entry_block():
            room = builder.alloca(ir.ArrayType(FLOAT, count.literal_value))
        room.align = CACHE_LINE
        return builder.ptrtoint(room, ADDRESS)

    return operation(types.int64, [count], emit)


@primitive
def claim_next(_: Any, address: Any) -> Any:
    """Add one to the int64 at `address`, atomically, and return what it held."""

    def emit(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        return builder.atomic_rmw("add", builder.inttoptr(address, ADDRESS.as_pointer()), ADDRESS(1), "monotonic")

    return operation(types.int64, [types.int64], emit)
