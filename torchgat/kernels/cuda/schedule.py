"""The edges checked and sorted on their own device, and the tile that a program works on."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.kernels.operands import Operands

# The most edges that one program takes; see `hubs`. Also bounds the rounding error of a running float32 sum.
PIECE = 512
# A warp reads this many floats with one vector load per thread.
WARP_FLOATS = 128
# The most channels of a head that one program holds. A wider head is cut into blocks of this many.
BLOCK_CHANNELS = 1024
# The most rows of an edge matrix whose gradient one program keeps in its registers.
BLOCK_FEATURES = 8


class Schedule(NamedTuple):
    """Row i owns the edges from `starts[i]` up to `starts[i + 1]`. The names are the kernels' parameters."""

    starts: Tensor
    neighbors: Tensor  # each edge's other end
    positions: Tensor | None  # each edge's place before the sort
    cut_rows: Tensor  # the row of every PIECE-th edge
    row_count: int
    cut_count: int
    PIECE: int

    def empty_rows(self, *shape: int) -> Tensor:
        """A result with one row per program: the real rows, then the spare ones."""
        return self.starts.new_empty((self.row_count + self.cut_count, *shape), dtype=torch.float32)


class EdgeList(NamedTuple):
    """The edges in their given order, for the kernels of `per_edge`. The names are their parameters."""

    senders: Tensor
    receivers: Tensor
    edge_count: int
    PIECE: int

    @classmethod
    def of(cls, operands: Operands) -> "EdgeList":
        senders, receivers = operands.senders.int().contiguous(), operands.receivers.int().contiguous()
        return cls(senders, receivers, len(senders), PIECE)


class Tile(NamedTuple):
    """What a program takes in one step, and how many programs it takes to cover a row: `groups` times `blocks`."""

    edges: int
    heads: int
    warps: int
    groups: int
    blocks: int

    @classmethod
    def of(cls, heads: int, width: int) -> "Tile":
        """About four vector loads per thread and tensor, which keeps the backward kernel in registers."""
        tile_heads = min(padded(heads), max(1, WARP_FLOATS // tile_width(width)))
        lanes = tile_heads * tile_width(width)
        return cls(
            edges=min(32, max(4, 4 * WARP_FLOATS // lanes)),
            heads=tile_heads,
            warps=max(1, lanes // WARP_FLOATS),
            groups=parts(heads, tile_heads),
            blocks=parts(width, BLOCK_CHANNELS),
        )


def tile_width(width: int) -> int:
    return min(padded(width), BLOCK_CHANNELS)


def parts(size: int, part_size: int) -> int:
    """How many parts of `part_size` cover `size`."""
    return -(-size // part_size)


def padded(size: int) -> int:
    """The next power of two."""
    return 1 << (size - 1).bit_length()


def check_edges(operands: Operands) -> None:
    """Refuse indices out of range. This is the one place where the host waits for the device."""
    ends = {
        "edge_index (senders)": (operands.senders, operands.key.size(0)),
        "edge_index (receivers)": (operands.receivers, operands.query.size(0)),
    }
    for name, (indices, _) in ends.items():
        if indices.is_floating_point() or indices.dtype == torch.bool:
            raise InputError(f"{name}: expected integers, found {indices.dtype}")
    if operands.senders.numel() == 0:
        return
    extremes = torch.stack([extreme for indices, _ in ends.values() for extreme in torch.aminmax(indices.long())])
    for (name, (_, limit)), (lowest, highest) in zip(ends.items(), extremes.view(2, 2).tolist(), strict=True):
        if lowest < 0 or highest >= limit:
            found = lowest if lowest < 0 else highest
            raise InputError(f"{name}: index {found} is out of range; expected 0 <= index < {limit}")


def sort_edges(rows: Tensor, neighbors: Tensor, row_count: int, with_positions: bool) -> Schedule:
    """Rows [1, 0, 1] and neighbors [5, 6, 7] give starts [0, 1, 3] and neighbors [6, 5, 7]."""
    rows, order = rows.int().sort(stable=True)
    starts = torch.searchsorted(rows, torch.arange(row_count + 1, dtype=torch.int32, device=rows.device))
    cut_rows = (rows[::PIECE] if len(rows) > PIECE else rows[:0]).contiguous()
    positions = order.int() if with_positions else None
    return Schedule(
        starts, neighbors.int().index_select(0, order), positions, cut_rows, row_count, len(cut_rows), PIECE
    )
