"""Whether backward makes one sweep over the edges or two; `backward.py` describes the ways."""

from typing import NamedTuple

import torch

from torchgat.kernels.cpu.tasks import Schedule
from torchgat.kernels.cpu.variant import Variant
from torchgat.kernels.operands import Operands

LINE_LANES = 16
# One sweep adds up a sender's gradient in a single float32 sum, whose error grows with its length.
MAX_SENDER_DEGREE = 2048
# For all threads' copies of the senders' gradients together.
MAX_COPIED_BYTES = 2**23
MAX_COPIED_ROWS_PER_EDGE = 2


class OneSweep(NamedTuple):
    """Threads share out the groups of heads of `variant`, or else as many parts of the graph as there are `copies`."""

    variant: Variant
    copies: int = 1


def one_sweep(variant: Variant, operands: Operands, schedule: Schedule) -> OneSweep | None:
    """A way for the schedule's threads to share one sweep evenly, or None where two sweeps are better."""
    # The ways round differently, and only two sweeps are open to every number of threads.
    if torch.are_deterministic_algorithms_enabled():
        return None
    if schedule.has_neighbor_above(MAX_SENDER_DEGREE):
        return None
    threads = schedule.threads
    if threads == 1:
        return OneSweep(variant)
    heads = operands.query.shape[1]
    for size in range(variant.group_heads, 0, -1):
        # Threads must not write to the same cache line, and a short row is all overhead.
        widths = size * variant.key_channels, size * variant.value_channels
        if heads % (size * threads) == 0 and all(width > LINE_LANES and width % LINE_LANES == 0 for width in widths):
            return OneSweep(variant._replace(group_heads=size))
    if variant.is_specialised and _are_copies_cheap(operands, threads):
        return OneSweep(variant, copies=threads)
    return None


def _are_copies_cheap(operands: Operands, copies: int) -> bool:
    """Whether clearing and adding them up costs less than a second sort and sweep, and they take little memory."""
    size = operands.key.nbytes + (0 if operands.value is None else operands.value.nbytes)
    rows, edges = operands.key.shape[0], operands.senders.shape[0]
    return copies * size <= MAX_COPIED_BYTES and copies * rows <= MAX_COPIED_ROWS_PER_EDGE * edges
