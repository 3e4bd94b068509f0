"""What the kernels share: reading and writing tiles, the score, and the dropout mask.

Every tile has the axes [edges, heads, channels], each of a power-of-two length or 1, and padding reads as 0.
Row numbers are int64, so that offsets into tensors of over 2^31 elements do not wrap.
"""

import triton
import triton.language as tl

LOWEST_FLOAT = tl.constexpr(-3.4028234663852886e38)


@triton.jit
def edge_axis(TILE_EDGES: tl.constexpr) -> tl.tensor:
    return tl.arange(0, TILE_EDGES)[:, None, None]


@triton.jit
def head_axis(TILE_HEADS: tl.constexpr) -> tl.tensor:
    """The heads of this program."""
    return tl.program_id(1) * TILE_HEADS + tl.arange(0, TILE_HEADS)[None, :, None]


@triton.jit
def row_layout(heads: tl.tensor, H: tl.constexpr, WIDTH: tl.constexpr, TILE_WIDTH: tl.constexpr) -> tl.tuple:
    """Where `heads` lie in a row [H, WIDTH]: the row's length, their offsets, and which are not padding."""
    channels = tl.arange(0, TILE_WIDTH)[None, None, :]
    return H * WIDTH, heads * WIDTH + channels, (heads < H) & (channels < WIDTH)


@triton.jit
def load_rows(tensor: tl.tensor, rows: tl.tensor, wanted: tl.tensor, layout: tl.tuple) -> tl.tensor:
    length, offsets, inside = layout
    return tl.load(tensor + rows * length + offsets, mask=inside & wanted, other=0.0)


@triton.jit
def store_rows(tensor: tl.tensor, rows: tl.tensor, wanted: tl.tensor, layout: tl.tuple, tile: tl.tensor) -> None:
    length, offsets, inside = layout
    tl.store(tensor + rows * length + offsets, tile, mask=inside & wanted)


@triton.jit
def load_indices(indices: tl.tensor, edges: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    return tl.load(indices + edges, mask=wanted, other=0).to(tl.int64)


@triton.jit
def sum_edges(tile: tl.tensor) -> tl.tensor:
    return tl.sum(tile, 0, keep_dims=True)


@triton.jit
def head_dot(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.sum(left * right, 2, keep_dims=True)


@triton.jit
def leaky_relu(tile: tl.tensor, negative_slope: tl.tensor) -> tl.tensor:
    return tl.where(tile > 0, tile, tile * negative_slope)


@triton.jit
def kept_scale(
    positions: tl.tensor, heads: tl.tensor, seed: tl.tensor, drop_below: tl.tensor, keep_scale: tl.tensor
) -> tl.tensor:
    """The mask of `functional/dropout.py`, bit for bit: `keep_scale` where a weight is kept, else 0."""
    edge_bits = _scramble(positions.to(tl.uint32) ^ tl.load(seed).to(tl.uint32))
    head_bits = _scramble(heads.to(tl.uint32) ^ tl.load(seed + 1).to(tl.uint32))
    bits = _scramble(edge_bits ^ head_bits)
    return tl.where((bits >> 8).to(tl.int32) >= drop_below, keep_scale, 0.0)


@triton.jit
def _scramble(bits: tl.tensor) -> tl.tensor:
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD
    bits = (bits ^ (bits >> 15)) * 0x735A2D97
    return bits ^ (bits >> 15)
