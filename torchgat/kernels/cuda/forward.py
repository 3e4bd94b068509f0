"""The forward kernel: one pass over a receiver's edges, rescaling the sums whenever the peak score rises."""

import triton
import triton.language as tl

from torchgat.kernels.cuda.hubs import share_of_program
from torchgat.kernels.cuda.tiles import (
    LOWEST_FLOAT,
    edge_axis,
    head_axis,
    head_dot,
    kept_scale,
    leaky_relu,
    load_indices,
    load_rows,
    row_layout,
    store_rows,
    sum_edges,
)


@triton.jit(do_not_specialize=["drop_below", "row_count", "cut_count"])
def forward_kernel(
    pooled: tl.tensor,
    softmax: tl.tensor,
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    score_weights: tl.tensor,
    edge_key: tl.tensor,
    edge_value: tl.tensor,
    negative_slope: tl.tensor,
    seed: tl.tensor,
    drop_below: tl.tensor,
    keep_scale: tl.tensor,
    starts: tl.tensor,
    neighbors: tl.tensor,
    positions: tl.tensor,
    cut_rows: tl.tensor,
    row_count: tl.tensor,
    cut_count: tl.tensor,
    PIECE: tl.constexpr,
    H: tl.constexpr,
    C: tl.constexpr,
    V: tl.constexpr,
    TILE_EDGES: tl.constexpr,
    TILE_HEADS: tl.constexpr,
    TILE_C: tl.constexpr,
    TILE_V: tl.constexpr,
) -> None:
    """Writes `pooled` and `softmax`. An absent operand is None, and Triton drops its branches."""
    row, begin, end, target, is_hub = share_of_program(starts, cut_rows, row_count, cut_count, PIECE)
    is_complete = (begin < end) & ~is_hub
    heads = head_axis(TILE_HEADS)
    like_key, like_value = row_layout(heads, H, C, TILE_C), row_layout(heads, H, V, TILE_V)
    queries = load_rows(query, row, True, like_key)
    if score_weights is not None:
        channel_weights = load_rows(score_weights, 0, True, like_key)

    peak = tl.full([1, TILE_HEADS, 1], LOWEST_FLOAT, tl.float32)
    total = tl.zeros([1, TILE_HEADS, 1], tl.float32)
    weighted = tl.zeros([1, TILE_HEADS, TILE_V], tl.float32)
    while begin < end:
        edges = begin + edge_axis(TILE_EDGES)
        live = edges < end
        senders = load_indices(neighbors, edges, live)
        if positions is not None:
            own = load_indices(positions, edges, live)
        keys = load_rows(key, senders, live, like_key)
        if edge_key is not None:
            keys += load_rows(edge_key, own, live, like_key)
        values = keys if value is None else load_rows(value, senders, live, like_value)
        if edge_value is not None:
            values += load_rows(edge_value, own, live, like_value)

        if score_weights is not None:
            scores = head_dot(leaky_relu(queries + keys, negative_slope), channel_weights)
        else:
            scores = head_dot(queries, keys)
        scores = tl.where(live, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 0, keep_dims=True))
        rescale, weights = tl.exp(peak - new_peak), tl.exp(scores - new_peak)
        total = total * rescale + sum_edges(weights)
        if seed is not None:
            weights *= kept_scale(own, heads, seed, drop_below, keep_scale)
        weighted = weighted * rescale + sum_edges(weights * values)
        peak = new_peak
        begin += TILE_EDGES

    per_head = row_layout(heads, H, 1, 1)
    store_rows(pooled, target, True, like_value, weighted / tl.where(is_complete, total, 1.0))
    store_rows(softmax, 2 * target, True, per_head, peak)
    store_rows(softmax, 2 * target + 1, True, per_head, total)
