"""The forward kernel: one pass over a receiver's edges, rescaling the sums whenever the peak score rises."""

import triton
import triton.language as tl

from torchgat.kernels.cuda.hubs import share_of_program
from torchgat.kernels.cuda.tiles import (
    LOWEST_FLOAT,
    channel_block,
    edge_axis,
    edge_terms,
    head_axis,
    kept_scale,
    leaky_relu,
    load_indices,
    load_rows,
    row_layout,
    store_rows,
    sum_edges,
    whole_dot,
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
    edge_features: tl.tensor,
    edge_scores: tl.tensor,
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
    F: tl.constexpr,
    BLOCKS: tl.constexpr,
    TILE_EDGES: tl.constexpr,
    TILE_HEADS: tl.constexpr,
    TILE_C: tl.constexpr,
    TILE_V: tl.constexpr,
) -> None:
    """Writes `pooled` and `softmax`. An absent operand is None, and Triton drops its branches."""
    row, begin, end, target, is_hub = share_of_program(starts, cut_rows, row_count, cut_count, PIECE)
    is_complete = (begin < end) & ~is_hub
    heads, block = head_axis(TILE_HEADS), channel_block(BLOCKS)
    like_key, like_value = row_layout(heads, block, H, C, TILE_C), row_layout(heads, block, H, V, TILE_V)
    per_head = row_layout(heads, 0, H, 1, 1)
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
        own = None if positions is None else load_indices(positions, edges, live)
        keys = load_rows(key, senders, live, like_key)
        if edge_key is not None:
            keys += edge_terms(edge_key, edge_features, own, live, like_key, F)
        values = keys if value is None else load_rows(value, senders, live, like_value)
        if edge_value is not None:
            values += edge_terms(edge_value, edge_features, own, live, like_value, F)

        if score_weights is not None:
            activated = leaky_relu(queries + keys, negative_slope)
            scores = whole_dot(activated, channel_weights, edge_scores, own, live, per_head)
        else:
            scores = whole_dot(queries, keys, edge_scores, own, live, per_head)
        scores = tl.where(live, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 0, keep_dims=True))
        rescale, weights = tl.exp(peak - new_peak), tl.exp(scores - new_peak)
        total = total * rescale + sum_edges(weights)
        if seed is not None:
            weights *= kept_scale(own, heads, seed, drop_below, keep_scale)
        weighted = weighted * rescale + sum_edges(weights * values)
        peak = new_peak
        begin += TILE_EDGES

    store_rows(pooled, target, True, like_value, weighted / tl.where(is_complete, total, 1.0))
    store_rows(softmax, 2 * target, block == 0, per_head, peak)
    store_rows(softmax, 2 * target + 1, block == 0, per_head, total)
