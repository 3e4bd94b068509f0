"""Lets exporting and explaining reach into the reference ops, which thus need no branches of their own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


class _Overrides(threading.local):
    # Takes the place of `reduce_rows`.
    reduce: Callable[[Tensor, Tensor, int, str], Tensor] | None = None
    # Is shown each softmax's weights.
    watch: Callable[[Tensor], None] | None = None


overrides = _Overrides()


@contextmanager
def overriding(**functions: Callable[..., object] | None) -> Iterator[None]:
    before = {name: getattr(overrides, name) for name in functions}
    vars(overrides).update(functions)
    try:
        yield
    finally:
        vars(overrides).update(before)


@torch.jit.unused
def reduce_by_override(rows: Tensor, ids: Tensor, num_segments: int, reduction: str) -> Tensor | None:
    reduce = overrides.reduce
    if reduce is None:
        return None
    with overriding(reduce=None):  # It may use the plain form itself.
        return reduce(rows, ids, num_segments, reduction)


@torch.jit.unused
def show_weights(weights: Tensor) -> None:
    if overrides.watch is not None:
        overrides.watch(weights)
