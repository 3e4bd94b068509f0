"""The backward kernel, which recomputes each edge's weight from the saved peak and normaliser.

It runs twice, so that every gradient row has one writer: over edges sorted by receiver for the gradients of the
query, the score weights and the edge terms, then over edges sorted by sender for those of the key and the value.
"""

import triton
import triton.language as tl

from torchgat.kernels.cuda.hubs import share_of_program
from torchgat.kernels.cuda.tiles import (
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
def backward_kernel(
    d_query: tl.tensor,
    d_key: tl.tensor,
    d_value: tl.tensor,
    d_score_weights: tl.tensor,
    d_edge_key: tl.tensor,
    d_edge_value: tl.tensor,
    mean_d_weight: tl.tensor,
    d_pooled: tl.tensor,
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
    BY_SENDER: tl.constexpr,
) -> None:
    """Writes the gradients that are not None: `d_score_weights` per program, to be summed.

    The pass by receiver also writes `mean_d_weight`, which the other reads.
    """
    row, begin, end, target, _ = share_of_program(starts, cut_rows, row_count, cut_count, PIECE)
    heads = head_axis(TILE_HEADS)
    like_key, like_value = row_layout(heads, H, C, TILE_C), row_layout(heads, H, V, TILE_V)
    per_head = row_layout(heads, H, 1, 1)
    if score_weights is not None:
        channel_weights = load_rows(score_weights, 0, True, like_key)
    if BY_SENDER:
        node_keys = load_rows(key, row, True, like_key)
        if value is not None:
            node_values = load_rows(value, row, True, like_value)
    else:
        queries, d_outputs = load_rows(query, row, True, like_key), load_rows(d_pooled, row, True, like_value)
        peak, total = load_rows(softmax, 2 * row, True, per_head), load_rows(softmax, 2 * row + 1, True, per_head)
        mean = head_dot(d_outputs, load_rows(pooled, row, True, like_value))
        store_rows(mean_d_weight, target, True, per_head, mean)

    d_row = tl.zeros([1, TILE_HEADS, TILE_C], tl.float32)
    d_row_value = tl.zeros([1, TILE_HEADS, TILE_V], tl.float32)
    d_channel_weights = tl.zeros([1, TILE_HEADS, TILE_C], tl.float32)
    while begin < end:
        edges = begin + edge_axis(TILE_EDGES)
        live = edges < end
        others = load_indices(neighbors, edges, live)
        if positions is not None:
            own = load_indices(positions, edges, live)
        if BY_SENDER:
            peak = load_rows(softmax, 2 * others, live, per_head)
            total = load_rows(softmax, 2 * others + 1, live, per_head)
            mean = load_rows(mean_d_weight, others, live, per_head)
            # Loaded last, so that Triton keeps the layout of these wide tiles and converts only the narrow ones.
            queries, d_outputs = load_rows(query, others, live, like_key), load_rows(d_pooled, others, live, like_value)
        keys = node_keys if BY_SENDER else load_rows(key, others, live, like_key)
        if edge_key is not None:
            keys = keys + load_rows(edge_key, own, live, like_key)
        values = keys
        if value is not None:
            values = node_values if BY_SENDER else load_rows(value, others, live, like_value)
        if edge_value is not None:
            values = values + load_rows(edge_value, own, live, like_value)

        if score_weights is not None:
            joint = queries + keys
            activated = leaky_relu(joint, negative_slope)
            scores = head_dot(activated, channel_weights)
            score_per_key = tl.where(joint > 0, channel_weights, channel_weights * negative_slope)
            score_per_query = score_per_key
        else:
            scores = head_dot(queries, keys)
            score_per_key, score_per_query = queries, keys
        # The compiler may round a score otherwise than in forward, which must not lift it above the peak.
        weights = tl.where(live, tl.exp(tl.where(scores > peak, 0.0, scores - peak)) / total, 0.0)
        d_weights, shares = head_dot(d_outputs, values), weights
        if seed is not None:
            kept = kept_scale(own, heads, seed, drop_below, keep_scale)
            d_weights, shares = d_weights * kept, weights * kept
        d_scores = weights * (d_weights - mean)
        d_keys, d_values = d_scores * score_per_key, shares * d_outputs
        if value is None:
            d_keys += d_values

        d_row += sum_edges(d_keys if BY_SENDER else d_scores * score_per_query)
        if d_value is not None:
            d_row_value += sum_edges(d_values)
        if d_score_weights is not None:
            d_channel_weights += sum_edges(d_scores * activated)
        if d_edge_key is not None:
            store_rows(d_edge_key, own, live, like_key, d_keys)
        if d_edge_value is not None:
            store_rows(d_edge_value, own, live, like_value, d_values)
        begin += TILE_EDGES

    store_rows(d_key if BY_SENDER else d_query, target, True, like_key, d_row)
    if d_value is not None:
        store_rows(d_value, target, True, like_value, d_row_value)
    if d_score_weights is not None:
        store_rows(d_score_weights, target, True, like_key, d_channel_weights)
