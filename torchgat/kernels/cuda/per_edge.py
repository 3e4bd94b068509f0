"""The kernels that take the edges in their given order. They add up nothing per node, so they need no sort."""

import triton
import triton.language as tl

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
    without_padding,
)


@triton.jit(do_not_specialize=["edge_count"])
def edge_dots_kernel(
    edge_scores: tl.tensor,
    edge_d_weights: tl.tensor,
    d_pooled: tl.tensor,
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    score_weights: tl.tensor,
    edge_key: tl.tensor,
    edge_value: tl.tensor,
    edge_features: tl.tensor,
    negative_slope: tl.tensor,
    senders: tl.tensor,
    receivers: tl.tensor,
    edge_count: tl.tensor,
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
    """Writes the sums over all blocks of a wide head: each edge's score and, for backward, its weight's gradient.

    Given these two numbers per edge and head, the other kernels can take each block by itself.
    """
    edges = tl.program_id(0).to(tl.int64) * TILE_EDGES + edge_axis(TILE_EDGES)
    live = edges < edge_count
    sources, targets = load_indices(senders, edges, live), load_indices(receivers, edges, live)
    heads = head_axis(TILE_HEADS)
    scores = tl.zeros([TILE_EDGES, TILE_HEADS, 1], tl.float32)
    d_weights = tl.zeros([TILE_EDGES, TILE_HEADS, 1], tl.float32)
    for block in range(BLOCKS):
        like_key, like_value = row_layout(heads, block, H, C, TILE_C), row_layout(heads, block, H, V, TILE_V)
        queries, keys = load_rows(query, targets, live, like_key), load_rows(key, sources, live, like_key)
        if edge_key is not None:
            keys += edge_terms(edge_key, edge_features, edges, live, like_key, F)
        if score_weights is not None:
            scores += head_dot(leaky_relu(queries + keys, negative_slope), load_rows(score_weights, 0, True, like_key))
        else:
            scores += head_dot(queries, keys)
        if edge_d_weights is not None:
            values = keys if value is None else load_rows(value, sources, live, like_value)
            if edge_value is not None:
                values += edge_terms(edge_value, edge_features, edges, live, like_value, F)
            d_weights += head_dot(load_rows(d_pooled, targets, live, like_value), values)

    per_head = row_layout(heads, 0, H, 1, 1)
    store_rows(edge_scores, edges, live, per_head, scores)
    if edge_d_weights is not None:
        store_rows(edge_d_weights, edges, live, per_head, d_weights)


@triton.jit(do_not_specialize=["drop_below", "edge_count"])
def projection_gradients_kernel(
    d_edge_key: tl.tensor,
    d_edge_value: tl.tensor,
    d_edge_features: tl.tensor,
    mean_d_weight: tl.tensor,
    d_pooled: tl.tensor,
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
    senders: tl.tensor,
    receivers: tl.tensor,
    edge_count: tl.tensor,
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
    TILE_F: tl.constexpr,
) -> None:
    """Writes the gradients of the edge features and of their matrices, as summands along a new first axis.

    A program takes PIECE edges and TILE_F features. So a matrix has a summand for each piece, where the kernels
    that go by node would need one for each node. The features have one for each group of heads and block.
    """
    program = tl.program_id(0).to(tl.int64)
    feature_blocks = (F + TILE_F - 1) // TILE_F
    piece, first_feature = program // feature_blocks, program % feature_blocks * TILE_F
    heads, block = head_axis(TILE_HEADS), channel_block(BLOCKS)
    like_key, like_value = row_layout(heads, block, H, C, TILE_C), row_layout(heads, block, H, V, TILE_V)
    per_head = row_layout(heads, 0, H, 1, 1)
    summand = tl.program_id(1).to(tl.int64) * BLOCKS + block
    if score_weights is not None:
        channel_weights = load_rows(score_weights, 0, True, like_key)

    # In these sums, the features take the place of the edges as the first axis.
    slots = edge_axis(TILE_F)
    d_key_matrix = tl.zeros([TILE_F, TILE_HEADS, TILE_C], tl.float32)
    d_value_matrix = tl.zeros([TILE_F, TILE_HEADS, TILE_V], tl.float32)
    begin = piece * PIECE
    end = tl.minimum(begin + PIECE, edge_count)
    while begin < end:
        edges = begin + edge_axis(TILE_EDGES)
        live = edges < end
        sources, targets = load_indices(senders, edges, live), load_indices(receivers, edges, live)
        peak = load_rows(softmax, 2 * targets, live, per_head)
        total = load_rows(softmax, 2 * targets + 1, live, per_head)
        mean = load_rows(mean_d_weight, targets, live, per_head)
        queries, d_outputs = load_rows(query, targets, live, like_key), load_rows(d_pooled, targets, live, like_value)
        keys = load_rows(key, sources, live, like_key)
        if edge_key is not None:
            keys += edge_terms(edge_key, edge_features, edges, live, like_key, F)
        values = keys if value is None else load_rows(value, sources, live, like_value)
        if edge_value is not None:
            values += edge_terms(edge_value, edge_features, edges, live, like_value, F)

        # The gradients of the edges' keys and values, as in `backward_kernel`.
        if score_weights is not None:
            joint = queries + keys
            scores = whole_dot(leaky_relu(joint, negative_slope), channel_weights, edge_scores, edges, live, per_head)
            score_per_key = tl.where(joint > 0, channel_weights, channel_weights * negative_slope)
        else:
            scores = whole_dot(queries, keys, edge_scores, edges, live, per_head)
            score_per_key = queries
        weights = recomputed_weights(scores, peak, total, live)
        d_weights, shares = whole_dot(d_outputs, values, edge_d_weights, edges, live, per_head), weights
        if seed is not None:
            kept = kept_scale(edges, heads, seed, drop_below, keep_scale)
            d_weights, shares = d_weights * kept, weights * kept
        d_keys = without_padding(weights * (d_weights - mean) * score_per_key, live, like_key)
        d_values = without_padding(shares * d_outputs, live, like_value)
        if value is None:
            d_keys += d_values

        for slot in range(TILE_F):
            feature = first_feature + slot
            exists = feature < F
            factors = tl.load(edge_features + edges * F + feature, mask=live & exists, other=0.0)
            d_factors = tl.zeros([TILE_EDGES, TILE_HEADS, 1], tl.float32)
            if edge_key is not None:
                d_key_matrix += tl.where(slots == slot, sum_edges(factors * d_keys), 0.0)
                d_factors += head_dot(d_keys, load_rows(edge_key, feature, exists, like_key))
            if edge_value is not None:
                d_value_matrix += tl.where(slots == slot, sum_edges(factors * d_values), 0.0)
                d_factors += head_dot(d_values, load_rows(edge_value, feature, exists, like_value))
            if d_edge_features is not None:
                cells = (summand * edge_count + edges) * F + feature
                tl.store(d_edge_features + cells, tl.sum(d_factors, 1, keep_dims=True), mask=live & exists)
        begin += TILE_EDGES

    features = first_feature + slots
    if edge_key is not None:
        store_rows(d_edge_key, piece * F + features, features < F, like_key, d_key_matrix)
    if edge_value is not None:
        store_rows(d_edge_value, piece * F + features, features < F, like_value, d_value_matrix)
