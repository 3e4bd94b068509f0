"""Sharing the edges among programs, and merging the parts of a hub.

One program takes one row, unless that is a hub: a row with more than PIECE edges. The sorted edges have a cut at
every multiple of PIECE, and each cut has a program and a spare row after the real ones. A hub's own program stops
at the next cut, and the programs of the cuts take the rest. A second kernel then merges the spare rows in a fixed
order. So no sum needs an atomic, and the host need not wait to learn the degrees.
"""

import triton
import triton.language as tl

from torchgat.kernels.cuda.tiles import (
    LOWEST_FLOAT,
    channel_block,
    edge_axis,
    head_axis,
    load_rows,
    row_layout,
    store_rows,
    sum_edges,
)


@triton.jit
def share_of_program(
    starts: tl.tensor, cut_rows: tl.tensor, row_count: tl.tensor, cut_count: tl.tensor, PIECE: tl.constexpr
) -> tl.tuple:
    """The row, this program's range of its edges, the row to write to, and whether the row is a hub."""
    program = tl.program_id(0).to(tl.int64)
    is_cut = program < cut_count  # These come first because they run longest.
    row = tl.where(is_cut, tl.load(cut_rows + program, mask=is_cut, other=0).to(tl.int64), program - cut_count)
    first, last = tl.load(starts + row), tl.load(starts + row + 1)
    is_hub = last - first > PIECE
    begin = tl.where(is_cut, program * PIECE, first)
    end = tl.where(is_hub, tl.minimum(last, (begin // PIECE + 1) * PIECE), last)
    is_idle = is_cut & ((last - first <= PIECE) | (begin == first))
    return row, begin, tl.where(is_idle, begin, end), tl.where(is_cut, row_count + program, row), is_hub


@triton.jit
def _spare_rows(starts: tl.tensor, cut_rows: tl.tensor, row_count: tl.tensor, PIECE: tl.constexpr) -> tl.tuple:
    """For the first cut inside a hub, the hub and the range of its spare rows. For any other, an empty range."""
    cut = tl.program_id(0).to(tl.int64)
    row = tl.load(cut_rows + cut).to(tl.int64)
    first, last = tl.load(starts + row), tl.load(starts + row + 1)
    merges = (last - first > PIECE) & (cut == first // PIECE + 1)
    return row, row_count + cut, row_count + tl.where(merges, (last - 1) // PIECE + 1, cut)


@triton.jit(do_not_specialize=["row_count"])
def merge_sums(
    sums: tl.tensor,
    starts: tl.tensor,
    cut_rows: tl.tensor,
    row_count: tl.tensor,
    PIECE: tl.constexpr,
    H: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCKS: tl.constexpr,
    TILE_EDGES: tl.constexpr,
    TILE_HEADS: tl.constexpr,
    TILE_WIDTH: tl.constexpr,
) -> None:
    """Add each hub's spare rows to its own."""
    row, begin, end = _spare_rows(starts, cut_rows, row_count, PIECE)
    if begin < end:
        layout = row_layout(head_axis(TILE_HEADS), channel_block(BLOCKS), H, WIDTH, TILE_WIDTH)
        total = load_rows(sums, row, True, layout)
        while begin < end:
            spares = begin + edge_axis(TILE_EDGES)
            total += sum_edges(load_rows(sums, spares, spares < end, layout))
            begin += TILE_EDGES
        tl.debug_barrier()  # Several warps may read an element that one of them writes.
        store_rows(sums, row, True, layout, total)


@triton.jit(do_not_specialize=["row_count"])
def merge_softmax(
    pooled: tl.tensor,
    softmax: tl.tensor,
    softmax_copy: tl.tensor,
    starts: tl.tensor,
    cut_rows: tl.tensor,
    row_count: tl.tensor,
    PIECE: tl.constexpr,
    H: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCKS: tl.constexpr,
    TILE_EDGES: tl.constexpr,
    TILE_HEADS: tl.constexpr,
    TILE_WIDTH: tl.constexpr,
) -> None:
    """Finish each hub from its pieces' unnormalised sums, each relative to the piece's own peak.

    Programs that share a head read `softmax_copy`, since the first of them overwrites the hub's row of `softmax`.
    """
    parts = softmax if softmax_copy is None else softmax_copy
    row, begin, end = _spare_rows(starts, cut_rows, row_count, PIECE)
    if begin < end:
        heads, block = head_axis(TILE_HEADS), channel_block(BLOCKS)
        like_value, per_head = row_layout(heads, block, H, WIDTH, TILE_WIDTH), row_layout(heads, 0, H, 1, 1)
        weighted = load_rows(pooled, row, True, like_value)
        peak, total = load_rows(parts, 2 * row, True, per_head), load_rows(parts, 2 * row + 1, True, per_head)
        while begin < end:
            spares = begin + edge_axis(TILE_EDGES)
            live = spares < end
            peaks = tl.where(live, load_rows(parts, 2 * spares, live, per_head), LOWEST_FLOAT)
            new_peak = tl.maximum(peak, tl.max(peaks, 0, keep_dims=True))
            rescale, shares = tl.exp(peak - new_peak), tl.exp(peaks - new_peak)
            total = total * rescale + sum_edges(shares * load_rows(parts, 2 * spares + 1, live, per_head))
            weighted = weighted * rescale + sum_edges(shares * load_rows(pooled, spares, live, like_value))
            peak = new_peak
            begin += TILE_EDGES
        tl.debug_barrier()
        store_rows(pooled, row, True, like_value, weighted / total)
        store_rows(softmax, 2 * row, block == 0, per_head, peak)
        store_rows(softmax, 2 * row + 1, block == 0, per_head, total)
