"""The backward kernel, which recomputes each edge's weight from the saved peak and normaliser.

It runs twice, so that every gradient row has one writer: over edges sorted by receiver for the gradients of the
query, the score weights and the edge terms, then over edges sorted by sender for those of the key and the value.
The gradients of edge features and of their matrices are left to `per_edge`.
"""

import triton
import triton.language as tl

from torchgat.kernels.cuda.hubs import share_of_program
from torchgat.kernels.cuda.tiles import (
    channel_block,
    edge_axis,
    edge_terms,
    head_axis,
    head_dot,
    kept_scale,
    leaky_relu,
    load_indices,
    load_rows,
    recomputed_weights,
    row_layout,
    store_rows,
    sum_edges,
    whole_dot,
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
    edge_features: tl.tensor,
    edge_scores: tl.tensor,
    edge_d_weights: tl.tensor,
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
    BY_SENDER: tl.constexpr,
) -> None:
    """Writes the gradients that are not None: `d_score_weights` per program, to be summed.

    The pass by receiver also writes `mean_d_weight`, which the other reads. For heads of several blocks it is given.
    """
    row, begin, end, target, _ = share_of_program(starts, cut_rows, row_count, cut_count, PIECE)
    heads, block = head_axis(TILE_HEADS), channel_block(BLOCKS)
    like_key, like_value = row_layout(heads, block, H, C, TILE_C), row_layout(heads, block, H, V, TILE_V)
    per_head = row_layout(heads, 0, H, 1, 1)
    if score_weights is not None:
        channel_weights = load_rows(score_weights, 0, True, like_key)
    if BY_SENDER:
        node_keys = load_rows(key, row, True, like_key)
        if value is not None:
            node_values = load_rows(value, row, True, like_value)
    else:
        queries, d_outputs = load_rows(query, row, True, like_key), load_rows(d_pooled, row, True, like_value)
        peak, total = load_rows(softmax, 2 * row, True, per_head), load_rows(softmax, 2 * row + 1, True, per_head)
        if BLOCKS > 1:
            mean = load_rows(mean_d_weight, row, True, per_head)
        else:
            mean = head_dot(d_outputs, load_rows(pooled, row, True, like_value))
            store_rows(mean_d_weight, target, True, per_head, mean)

    d_row = tl.zeros([1, TILE_HEADS, TILE_C], tl.float32)
    d_row_value = tl.zeros([1, TILE_HEADS, TILE_V], tl.float32)
    d_channel_weights = tl.zeros([1, TILE_HEADS, TILE_C], tl.float32)
    while begin < end:
        edges = begin + edge_axis(TILE_EDGES)
        live = edges < end
        others = load_indices(neighbors, edges, live)
        own = None if positions is None else load_indices(positions, edges, live)
        if BY_SENDER:
            peak = load_rows(softmax, 2 * others, live, per_head)
            total = load_rows(softmax, 2 * others + 1, live, per_head)
            mean = load_rows(mean_d_weight, others, live, per_head)
            # Loaded last, so that Triton keeps the layout of these wide tiles and converts only the narrow ones.
            queries, d_outputs = load_rows(query, others, live, like_key), load_rows(d_pooled, others, live, like_value)
        keys = node_keys if BY_SENDER else load_rows(key, others, live, like_key)
        if edge_key is not None:
            keys = keys + edge_terms(edge_key, edge_features, own, live, like_key, F)
        values = keys
        if value is not None:
            values = node_values if BY_SENDER else load_rows(value, others, live, like_value)
        if edge_value is not None:
            values = values + edge_terms(edge_value, edge_features, own, live, like_value, F)

        if score_weights is not None:
            joint = queries + keys
            activated = leaky_relu(joint, negative_slope)
            scores = whole_dot(activated, channel_weights, edge_scores, own, live, per_head)
            score_per_key = tl.where(joint > 0, channel_weights, channel_weights * negative_slope)
            score_per_query = score_per_key
        else:
            scores = whole_dot(queries, keys, edge_scores, own, live, per_head)
            score_per_key, score_per_query = queries, keys
        weights = recomputed_weights(scores, peak, total, live)
        d_weights, shares = whole_dot(d_outputs, values, edge_d_weights, own, live, per_head), weights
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
