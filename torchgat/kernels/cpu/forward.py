"""The forward kernel: per receiver, one pass for the scores and their peak, one for the weighted sum."""

import functools
from typing import Any

from torchgat.kernels.cpu.dropout import kept_scale
from torchgat.kernels.cpu.edge_terms import plus_edge_term, prefetch_edge_term
from torchgat.kernels.cpu.frame import compile_kernel
from torchgat.kernels.cpu.memory import claim_next, int32_at, int64_at, load, prefetch, stack_floats, store
from torchgat.kernels.cpu.tasks import COLUMNS, END_EDGE, END_ROW, FIRST_EDGE, FIRST_ROW, SHIFT, TASK_SIZE
from torchgat.kernels.cpu.variant import Variant
from torchgat.kernels.cpu.vector import LOWEST_FLOAT, exp, fma, full, head_dot, maximum, spread, where_positive
from torchgat.kernels.sorting import LOOKAHEAD


@functools.cache
def forward_kernel(variant: Variant) -> Any:
    """Writes `pooled` and `softmax`. Upper-case names are constants to numba, which drops dead branches."""
    _, H, C, V, ADDITIVE, HAS_VALUE, HAS_EDGE_KEY, HAS_EDGE_VALUE, HAS_DROPOUT, F = variant
    KEY_LANES, VALUE_LANES, SCORE_ROOM = H * C, H * V, H * TASK_SIZE

    def forward(f: Any) -> None:
        groups, neighbors, positions = f.groups, f.neighbors, f.positions
        scores = stack_floats(SCORE_ROOM)
        while True:
            task = claim_next(f.next_task)
            if task >= f.task_count:
                break
            cell = task * COLUMNS
            first_edge, end_edge = int64_at(f.tasks, cell + FIRST_EDGE), int64_at(f.tasks, cell + END_EDGE)
            shift = int64_at(f.tasks, cell + SHIFT)
            for group in range(groups):
                key_span = groups * KEY_LANES, group * KEY_LANES, None
                value_span = groups * VALUE_LANES, group * VALUE_LANES, None
                if ADDITIVE:
                    above_zero = load(f.score_weights, group, KEY_LANES)
                    below_zero = above_zero * full(f.negative_slope, KEY_LANES)
                for row in range(int64_at(f.tasks, cell + FIRST_ROW), int64_at(f.tasks, cell + END_ROW)):
                    begin = max(int64_at(f.starts, row), first_edge)
                    end = min(int64_at(f.starts, row + 1), end_edge)

                    peak = full(LOWEST_FLOAT, H)
                    for edge in range(begin, end):
                        upcoming = int32_at(neighbors, edge + LOOKAHEAD) * groups + group
                        prefetch(f.key, upcoming, KEY_LANES)
                        if HAS_VALUE:
                            prefetch(f.value, upcoming, VALUE_LANES)
                        query = load(f.query, row * groups + group, KEY_LANES)
                        key = load(f.key, int32_at(neighbors, edge) * groups + group, KEY_LANES)
                        if HAS_EDGE_KEY:
                            prefetch_edge_term(f, F, f.edge_key, int32_at(positions, edge + LOOKAHEAD), key_span, key)
                            key = plus_edge_term(f, F, key, f.edge_key, int32_at(positions, edge), key_span)
                        if ADDITIVE:
                            joint = query + key
                            score = head_dot(joint, where_positive(joint, above_zero, below_zero), H)
                        else:
                            score = head_dot(query, key, H)
                        store(scores, edge - begin, score)
                        peak = maximum(score, peak)

                    pooled, total = full(0, VALUE_LANES), full(0, H)
                    for edge in range(begin, end):
                        weight = exp(load(scores, edge - begin, H) - peak)
                        total = total + weight
                        if HAS_DROPOUT:
                            position = int32_at(positions, edge)
                            weight = weight * kept_scale(
                                position, group, f.edge_seed, f.head_seed, f.drop_below, f.keep_scale, H
                            )
                        sender = int32_at(neighbors, edge) * groups + group
                        if HAS_VALUE:
                            value = load(f.value, sender, VALUE_LANES)
                            if HAS_EDGE_VALUE:
                                upcoming = int32_at(positions, edge + LOOKAHEAD)
                                prefetch_edge_term(f, F, f.edge_value, upcoming, value_span, value)
                                value = plus_edge_term(f, F, value, f.edge_value, int32_at(positions, edge), value_span)
                        else:
                            value = load(f.key, sender, KEY_LANES)
                            if HAS_EDGE_KEY:
                                value = plus_edge_term(f, F, value, f.edge_key, int32_at(positions, edge), key_span)
                        pooled = fma(spread(weight, V), value, pooled)

                    if begin < end and shift == 0:  # A hub is normalised when its pieces are merged.
                        pooled = maximum(full(f.lowest_output, VALUE_LANES), pooled * spread(full(1, H) / total, V))
                    target = row + shift
                    store(f.pooled, target * groups + group, pooled)
                    store(f.softmax, 2 * target * groups + group, peak)
                    store(f.softmax, (2 * target + 1) * groups + group, total)

    return compile_kernel(forward, variant.label)
