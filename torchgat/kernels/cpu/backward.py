"""The backward kernel, which recomputes each edge's weight from the saved peak and normaliser.

Every gradient row has one writer. There are three ways to that end.
Threads that share out the graph make two sweeps: over edges sorted by receiver for the gradients of the query,
the score weights and the edge terms, then sorted by sender for those of the key and the value.
Threads that share out the groups of heads make only the first, and add to the senders' rows as they go.
Where those rows are few, threads that share out the graph do the same, each in a copy of its own.
"""

import functools
from typing import Any

from torchgat.kernels.cpu.dropout import kept_scale
from torchgat.kernels.cpu.edge_terms import pass_on_gradient, plus_edge_term, prefetch_edge_term
from torchgat.kernels.cpu.frame import BOTH, RECEIVERS, SENDERS, compile_kernel
from torchgat.kernels.cpu.memory import claim_next, int32_at, int64_at, load, prefetch, stack_floats, store
from torchgat.kernels.cpu.tasks import COLUMNS, END_EDGE, END_ROW, FIRST_EDGE, FIRST_ROW, SHIFT
from torchgat.kernels.cpu.variant import Variant
from torchgat.kernels.cpu.vector import exp, fma, full, head_dot, spread, where_positive, zero_at_most
from torchgat.kernels.sorting import LOOKAHEAD

ROWS_AHEAD = 2


@functools.cache
def backward_kernel(variant: Variant, sweep: int) -> Any:
    """`d_score_weights` has a row per task.

    RECEIVERS writes `mean_d_weight` for SENDERS and, after a ReLU, `d_unclamped`, which SENDERS takes as `d_pooled`.
    """
    _, H, C, V, ADDITIVE, HAS_VALUE, HAS_EDGE_KEY, HAS_EDGE_VALUE, HAS_DROPOUT, F = variant
    KEY_LANES, VALUE_LANES = H * C, H * V
    BY_SENDER, ONE_SWEEP, WRITES_MEAN = sweep == SENDERS, sweep == BOTH, sweep == RECEIVERS
    WRITES_SENDERS, WRITES_RECEIVERS = sweep != RECEIVERS, sweep != SENDERS
    WRITES_D_SCORE_WEIGHTS, NEEDS_POSITIONS = ADDITIVE and WRITES_RECEIVERS, variant.needs_positions

    def backward(f: Any) -> None:
        groups, neighbors, positions = f.groups, f.neighbors, f.positions
        d_row = stack_floats(VALUE_LANES)
        prefetch(d_row, 0, 1)  # Makes LLVM align the stack, so no spill straddles a cache line.
        while True:
            claimed = claim_next(f.next_task)
            if claimed >= (groups * f.copies if ONE_SWEEP else f.task_count):
                break
            first_step, end_step = 0, groups
            if ONE_SWEEP:
                copy, own_group = divmod(claimed, groups)
                first_step, end_step = copy * f.task_count // f.copies, (copy + 1) * f.task_count // f.copies
                copy_start = copy * f.sender_count * groups
                for cleared in range(own_group, f.sender_count * groups, groups):
                    store(f.d_key, copy_start + cleared, full(0, KEY_LANES))
                    if HAS_VALUE:
                        store(f.d_value, copy_start + cleared, full(0, VALUE_LANES))
            for step in range(first_step, end_step):
                task, group = (step, own_group) if ONE_SWEEP else (claimed, step)
                cell = task * COLUMNS
                first_edge, end_edge = int64_at(f.tasks, cell + FIRST_EDGE), int64_at(f.tasks, cell + END_EDGE)
                shift = int64_at(f.tasks, cell + SHIFT)
                key_span = groups * KEY_LANES, group * KEY_LANES, None
                value_span = groups * VALUE_LANES, group * VALUE_LANES, None
                if ADDITIVE:
                    slope = full(f.negative_slope, KEY_LANES)
                    above_zero = load(f.score_weights, group, KEY_LANES)
                    below_zero = above_zero * slope
                    d_score_weights = full(0, KEY_LANES)
                for row in range(int64_at(f.tasks, cell + FIRST_ROW), int64_at(f.tasks, cell + END_ROW)):
                    begin = max(int64_at(f.starts, row), first_edge)
                    end = min(int64_at(f.starts, row + 1), end_edge)
                    here = row * groups + group
                    if BY_SENDER:
                        d_key, d_value = full(0, KEY_LANES), full(0, VALUE_LANES)
                    else:
                        ahead = here + ROWS_AHEAD * groups
                        prefetch(f.query, ahead, KEY_LANES)
                        prefetch(f.d_query, ahead, KEY_LANES)
                        prefetch(f.pooled, ahead, VALUE_LANES)
                        prefetch(f.d_pooled, ahead, VALUE_LANES)
                        d_query = full(0, KEY_LANES)
                        pooled = load(f.pooled, here, VALUE_LANES)
                        d_unclamped = zero_at_most(load(f.d_pooled, here, VALUE_LANES), pooled, f.lowest_output)
                        store(d_row, 0, d_unclamped)
                        mean_d_weight = head_dot(d_unclamped, pooled, H)
                        if WRITES_MEAN and begin == int64_at(f.starts, row):  # Only the first piece of a hub.
                            store(f.mean_d_weight, here, mean_d_weight)
                            if f.d_unclamped:
                                store(f.d_unclamped, here, d_unclamped)

                    for edge in range(begin, end):
                        neighbor, next_neighbor = (
                            int32_at(neighbors, edge),
                            int32_at(neighbors, edge + LOOKAHEAD),
                        )
                        upcoming = next_neighbor * groups + group
                        if BY_SENDER:
                            sender, receiver = here, neighbor * groups + group
                            statistics = 2 * neighbor * groups + group
                            mean_d_weight = load(f.mean_d_weight, receiver, H)
                            prefetch(f.query, upcoming, KEY_LANES)
                            prefetch(f.d_pooled, upcoming, VALUE_LANES)
                            prefetch(f.mean_d_weight, upcoming, H)
                            prefetch(f.softmax, 2 * next_neighbor * groups + group, H)
                        else:
                            sender, receiver = neighbor * groups + group, here
                            statistics = 2 * row * groups + group
                            prefetch(f.key, upcoming, KEY_LANES)
                            if HAS_VALUE:
                                prefetch(f.value, upcoming, VALUE_LANES)
                        if NEEDS_POSITIONS:
                            position = int32_at(positions, edge)
                            next_position = int32_at(positions, edge + LOOKAHEAD)

                        # The score must be the very expression of the forward kernel.
                        query, key = load(f.query, receiver, KEY_LANES), load(f.key, sender, KEY_LANES)
                        if HAS_EDGE_KEY:
                            prefetch_edge_term(f, F, f.edge_key, next_position, key_span, key)
                            key = plus_edge_term(f, F, key, f.edge_key, position, key_span)
                        if ADDITIVE:
                            joint = query + key
                            score_per_query = score_per_key = where_positive(joint, above_zero, below_zero)
                            score = head_dot(joint, score_per_key, H)
                        else:
                            score_per_query, score_per_key = key, query
                            score = head_dot(query, key, H)
                        peak, total = load(f.softmax, statistics, H), load(f.softmax, statistics + groups, H)
                        weight = exp(score - peak) / total

                        value = load(f.value, sender, VALUE_LANES) if HAS_VALUE else key
                        if HAS_EDGE_VALUE:
                            prefetch_edge_term(f, F, f.edge_value, next_position, value_span, value)
                            value = plus_edge_term(f, F, value, f.edge_value, position, value_span)
                        d_pooled = load(f.d_pooled, receiver, VALUE_LANES) if BY_SENDER else load(d_row, 0, VALUE_LANES)
                        d_weight, kept_weight = head_dot(d_pooled, value, H), weight
                        if HAS_DROPOUT:
                            kept = kept_scale(position, group, f.edge_seed, f.head_seed, f.drop_below, f.keep_scale, H)
                            d_weight, kept_weight = d_weight * kept, weight * kept
                        d_score = spread(weight * (d_weight - mean_d_weight), C)
                        share = spread(kept_weight, V)

                        if ONE_SWEEP:
                            prefetch(f.d_key, copy_start + upcoming, KEY_LANES)
                            own_row = copy_start + sender
                            d_key = load(f.d_key, own_row, KEY_LANES)
                        if WRITES_SENDERS:
                            d_key = fma(d_score, score_per_key, d_key)
                            if not HAS_VALUE:
                                d_key = fma(share, d_pooled, d_key)
                        if ONE_SWEEP:
                            store(f.d_key, own_row, d_key)
                            if HAS_VALUE:  # Only now, as `d_value` may be `d_key`.
                                prefetch(f.d_value, copy_start + upcoming, VALUE_LANES)
                                store(f.d_value, own_row, fma(share, d_pooled, load(f.d_value, own_row, VALUE_LANES)))
                        if BY_SENDER and HAS_VALUE:
                            d_value = fma(share, d_pooled, d_value)
                        if WRITES_RECEIVERS:
                            d_query = fma(d_score, score_per_query, d_query)
                            if ADDITIVE:
                                activated = where_positive(joint, joint, joint * slope)
                                d_score_weights = fma(d_score, activated, d_score_weights)
                            if HAS_EDGE_KEY:
                                d_term = d_score * score_per_key
                                if not HAS_VALUE:
                                    d_term = fma(share, d_pooled, d_term)
                                pass_on_gradient(
                                    f, F, d_term, f.edge_key, f.d_edge_key, position, key_span, task, group
                                )
                            if HAS_EDGE_VALUE:
                                d_part = share * d_pooled
                                pass_on_gradient(
                                    f, F, d_part, f.edge_value, f.d_edge_value, position, value_span, task, group
                                )

                    target = (row + shift) * groups + group
                    if BY_SENDER:
                        store(f.d_key, target, d_key)
                        if HAS_VALUE:
                            store(f.d_value, target, d_value)
                    else:
                        store(f.d_query, target, d_query)
                if WRITES_D_SCORE_WEIGHTS:
                    store(f.d_score_weights, task * groups + group, d_score_weights)

    return compile_kernel(backward, f"{variant.label}_{sweep}")
