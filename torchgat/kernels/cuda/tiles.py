"""What the kernels share: reading and writing tiles, the score, and the dropout mask.

Every tile has the axes [edges, heads, channels], each of a power-of-two length or 1, and padding reads as 0.
Row numbers are int64, so that offsets into tensors of over 2^31 elements do not wrap.
A head that is wider than a tile is cut into BLOCKS blocks of channels, which lie along the grid's third axis.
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
def channel_block(BLOCKS: tl.constexpr) -> tl.tensor:
    """The block of this program. A constant where there is only one, so that it costs nothing."""
    return tl.program_id(2) if BLOCKS > 1 else 0


@triton.jit
def row_layout(
    heads: tl.tensor, block: tl.tensor, H: tl.constexpr, WIDTH: tl.constexpr, TILE_WIDTH: tl.constexpr
) -> tl.tuple:
    """Where a block of `heads` lies in a row [H, WIDTH]: the row's length, the offsets, and which are not padding."""
    channels = block * TILE_WIDTH + tl.arange(0, TILE_WIDTH)[None, None, :]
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
def without_padding(tile: tl.tensor, live: tl.tensor, layout: tl.tuple) -> tl.tensor:
    """Zeros in the padding, where arithmetic may have left a NaN."""
    _, _, inside = layout
    return tl.where(inside & live, tile, 0.0)


@triton.jit
def edge_terms(
    terms: tl.tensor, features: tl.tensor, edges: tl.tensor, live: tl.tensor, layout: tl.tuple, F: tl.constexpr
) -> tl.tensor:
    """The edges' rows of `terms`, or the product of their `features` [E, F] with `terms` [F, H, WIDTH]."""
    if features is None:
        tile = load_rows(terms, edges, live, layout)
    else:
        first = features + edges * F
        tile = tl.load(first, mask=live, other=0.0) * load_rows(terms, 0, True, layout)
        for feature in range(1, F):
            tile += tl.load(first + feature, mask=live, other=0.0) * load_rows(terms, feature, True, layout)
        tile = without_padding(tile, live, layout)
    return tile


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
def whole_dot(
    left: tl.tensor, right: tl.tensor, stored: tl.tensor, edges: tl.tensor, live: tl.tensor, per_head: tl.tuple
) -> tl.tensor:
    """Each edge's dot product over a whole head. Where the tiles are only a block of it, that is `stored`."""
    return head_dot(left, right) if stored is None else load_rows(stored, edges, live, per_head)


@triton.jit
def recomputed_weights(scores: tl.tensor, peak: tl.tensor, total: tl.tensor, live: tl.tensor) -> tl.tensor:
    # The compiler may round a score otherwise than in forward, which must not lift it above the peak.
    return tl.where(live, tl.exp(tl.where(scores > peak, 0.0, scores - peak)) / total, 0.0)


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
