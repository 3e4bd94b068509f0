"""The kernels for every shape, which are compiled once. They compute what `forward.py` and `backward.py` do.

They take one head at a time and its channels a few at a time, and add up in memory. That suits a graph too small
to repay a compilation, and a head too wide for the registers.
"""

import functools
from typing import Any

from torchgat.kernels.cpu.dropout import kept_scale
from torchgat.kernels.cpu.edge_terms import pass_on_gradient, plus_edge_term
from torchgat.kernels.cpu.frame import BOTH, RECEIVERS, SENDERS, compile_kernel
from torchgat.kernels.cpu.memory import (
    add_to_span,
    claim_next,
    int32_at,
    int64_at,
    load,
    load_span,
    stack_floats,
    store,
    store_span,
)
from torchgat.kernels.cpu.tasks import COLUMNS, END_EDGE, END_ROW, FIRST_EDGE, FIRST_ROW, SHIFT, TASK_SIZE
from torchgat.kernels.cpu.vector import (
    LOWEST_FLOAT,
    exp,
    fma,
    full,
    head_dot,
    inlined,
    maximum,
    spread,
    where_positive,
    zero_at_most,
)

LANES = 16


@functools.cache
def general_forward_kernel() -> Any:
    return compile_kernel(_forward)


@functools.cache
def general_backward_kernel() -> Any:
    return compile_kernel(_backward)


@inlined
def _span(f: Any, head: int, channels: int, first: int) -> tuple[int, int, int]:
    """One head's channels from `first` on."""
    return f.groups * channels, head * channels + first, channels - first


@inlined
def _read(address: int, row: int, span: Any) -> Any:
    return load_span(address, row, span, full(0, LANES))


@inlined
def _clear(f: Any, address: int, row: int, head: int, channels: int) -> None:
    for first in range(0, channels, LANES):
        store_span(address, row, _span(f, head, channels, first), full(0, LANES))


@inlined
def _on_edge(f: Any, node_terms: int, edge_terms: int, sender: int, position: int, span: Any) -> Any:
    row = _read(node_terms, sender, span)
    if edge_terms:
        return plus_edge_term(f, f.edge_width, row, edge_terms, position, span)
    return row


@inlined
def _score(f: Any, receiver: int, sender: int, position: int, head: int) -> Any:
    total = full(0, LANES)
    for first in range(0, f.key_channels, LANES):
        span = _span(f, head, f.key_channels, first)
        query, key = _read(f.query, receiver, span), _on_edge(f, f.key, f.edge_key, sender, position, span)
        if f.score_weights:
            joint = query + key
            activated = where_positive(joint, joint, joint * full(f.negative_slope, LANES))
            total = fma(activated, _read(f.score_weights, 0, span), total)
        else:
            total = fma(query, key, total)
    return head_dot(total, full(1, LANES), 1)


def _forward(f: Any) -> None:
    heads, channels = f.groups, f.value_channels
    values, edge_values = (f.value, f.edge_value) if f.value else (f.key, f.edge_key)
    scores = stack_floats(TASK_SIZE)
    while True:
        task = claim_next(f.next_task)
        if task >= f.task_count:
            break
        cell = task * COLUMNS
        shift = int64_at(f.tasks, cell + SHIFT)
        for row in range(int64_at(f.tasks, cell + FIRST_ROW), int64_at(f.tasks, cell + END_ROW)):
            begin = max(int64_at(f.starts, row), int64_at(f.tasks, cell + FIRST_EDGE))
            end = min(int64_at(f.starts, row + 1), int64_at(f.tasks, cell + END_EDGE))
            target = row + shift
            for head in range(heads):
                peak = full(LOWEST_FLOAT, 1)
                for edge in range(begin, end):
                    position = int32_at(f.positions, edge) if f.positions else 0
                    score = _score(f, row, int32_at(f.neighbors, edge), position, head)
                    store(scores, edge - begin, score)
                    peak = maximum(score, peak)

                total = full(0, 1)
                _clear(f, f.pooled, target, head, channels)
                for edge in range(begin, end):
                    position = int32_at(f.positions, edge) if f.positions else 0
                    weight = exp(load(scores, edge - begin, 1) - peak)
                    total = total + weight
                    weight = weight * kept_scale(
                        position, head, f.edge_seed, f.head_seed, f.drop_below, f.keep_scale, 1
                    )
                    for first in range(0, channels, LANES):
                        span = _span(f, head, channels, first)
                        value = _on_edge(f, values, edge_values, int32_at(f.neighbors, edge), position, span)
                        add_to_span(f.pooled, target, span, spread(weight, LANES), value)

                if begin < end and shift == 0:  # A hub is normalised when its pieces are merged.
                    for first in range(0, channels, LANES):
                        span = _span(f, head, channels, first)
                        pooled = _read(f.pooled, row, span) * spread(full(1, 1) / total, LANES)
                        store_span(f.pooled, row, span, maximum(full(f.lowest_output, LANES), pooled))
                store(f.softmax, 2 * target * heads + head, peak)
                store(f.softmax, (2 * target + 1) * heads + head, total)


@inlined
def _d_unclamped(f: Any, receiver: int, span: Any) -> Any:
    """The gradient of a receiver's result before any ReLU."""
    return zero_at_most(_read(f.d_pooled, receiver, span), _read(f.pooled, receiver, span), f.lowest_output)


@inlined
def _backward_edge(f: Any, task: int, head: int, receiver: int, sender: int, position: int, shift: int) -> None:
    """Add one edge's share to the gradients that this sweep writes. `shift` moves the sweep's own row."""
    writes_receivers, writes_senders = f.sweep != SENDERS, f.sweep != RECEIVERS
    sender_row = sender if writes_receivers else sender + shift
    values, edge_values = (f.value, f.edge_value) if f.value else (f.key, f.edge_key)

    # A weight's gradient counts by how far it is from the weighted mean of them all.
    products, means = full(0, LANES), full(0, LANES)
    for first in range(0, f.value_channels, LANES):
        span = _span(f, head, f.value_channels, first)
        d_pooled = _d_unclamped(f, receiver, span)
        products = fma(d_pooled, _on_edge(f, values, edge_values, sender, position, span), products)
        means = fma(d_pooled, _read(f.pooled, receiver, span), means)
    peak = load(f.softmax, 2 * receiver * f.groups + head, 1)
    total = load(f.softmax, (2 * receiver + 1) * f.groups + head, 1)
    weight = exp(_score(f, receiver, sender, position, head) - peak) / total
    kept = kept_scale(position, head, f.edge_seed, f.head_seed, f.drop_below, f.keep_scale, 1)
    d_weight = head_dot(products, full(1, LANES), 1) * kept
    d_score = spread(weight * (d_weight - head_dot(means, full(1, LANES), 1)), LANES)
    share = spread(weight * kept, LANES)

    for first in range(0, f.key_channels, LANES):
        span = _span(f, head, f.key_channels, first)
        query, key = _read(f.query, receiver, span), _on_edge(f, f.key, f.edge_key, sender, position, span)
        score_per_query, score_per_key = key, query
        if f.score_weights:
            joint = query + key
            slopes = where_positive(joint, full(1, LANES), full(f.negative_slope, LANES))
            score_per_query = score_per_key = slopes * _read(f.score_weights, 0, span)
            if writes_receivers:
                add_to_span(f.d_score_weights, task, span, d_score, slopes * joint)
        d_key = d_score * score_per_key
        if not f.value:
            d_key = fma(share, _d_unclamped(f, receiver, span), d_key)
        if writes_senders:
            add_to_span(f.d_key, sender_row, span, full(1, LANES), d_key)
        if writes_receivers:
            add_to_span(f.d_query, receiver + shift, span, d_score, score_per_query)
            if f.edge_key:
                pass_on_gradient(f, f.edge_width, d_key, f.edge_key, f.d_edge_key, position, span, task, head)

    for first in range(0, f.value_channels if f.value else 0, LANES):
        span = _span(f, head, f.value_channels, first)
        d_value = share * _d_unclamped(f, receiver, span)
        if writes_senders:
            add_to_span(f.d_value, sender_row, span, full(1, LANES), d_value)
        if writes_receivers and f.edge_value:
            pass_on_gradient(f, f.edge_width, d_value, f.edge_value, f.d_edge_value, position, span, task, head)


def _backward(f: Any) -> None:
    one_sweep = f.sweep == BOTH
    while True:
        claimed = claim_next(f.next_task)
        if claimed >= (f.groups if one_sweep else f.task_count):
            break
        for sender in range(f.sender_count if one_sweep else 0):
            _clear(f, f.d_key, sender, claimed, f.key_channels)
            if f.value:
                _clear(f, f.d_value, sender, claimed, f.value_channels)
        for step in range(f.task_count if one_sweep else f.groups):
            task, head = (step, claimed) if one_sweep else (claimed, step)
            cell = task * COLUMNS
            shift = int64_at(f.tasks, cell + SHIFT)
            for row in range(int64_at(f.tasks, cell + FIRST_ROW), int64_at(f.tasks, cell + END_ROW)):
                begin = max(int64_at(f.starts, row), int64_at(f.tasks, cell + FIRST_EDGE))
                end = min(int64_at(f.starts, row + 1), int64_at(f.tasks, cell + END_EDGE))
                _clear(f, f.d_key if f.sweep == SENDERS else f.d_query, row + shift, head, f.key_channels)
                if f.sweep == SENDERS and f.value:
                    _clear(f, f.d_value, row + shift, head, f.value_channels)
                for edge in range(begin, end):
                    neighbor = int32_at(f.neighbors, edge)
                    receiver, sender = (neighbor, row) if f.sweep == SENDERS else (row, neighbor)
                    position = int32_at(f.positions, edge) if f.positions else 0
                    _backward_edge(f, task, head, receiver, sender, position, shift)
