"""A projection of each edge's features plus rows of its nodes, in one tensor where torch would make several."""

from typing import Any

import torch
from torch import Tensor

from torchgat.functional.backend import is_plain_cpu, is_plain_cpu_float, requested_backend
from torchgat.functional.gather import gather
from torchgat.functional.indices import as_indices, check_indices
from torchgat.models.ops.narrow import narrow_product


def edge_sum(features: Tensor, matrix: Tensor, tables: list[Tensor], indices: list[Tensor]) -> Tensor:
    """features [E, F] @ matrix [F, C], plus the rows of each table [N, C] at its indices [E]."""
    total = narrow_product(features, matrix)
    for place, table in enumerate(tables):
        rows = as_indices(indices[place], "indices")
        if not torch.jit.is_scripting() and _suits_kernel(total, table, rows):
            total = _add_in_place(total, table, rows)
        else:
            total = total + gather(table, rows)
    return total


@torch.jit.unused
def _suits_kernel(total: Tensor, table: Tensor, indices: Tensor) -> bool:
    return (
        is_plain_cpu_float(total)
        and is_plain_cpu_float(table)
        and is_plain_cpu(indices, torch.int64)
        and total.is_contiguous()
        and total.shape == (*indices.shape, *table.shape[1:])
        and table.dim() == 2
        and requested_backend() != "reference"
    )


@torch.jit.unused
def _add_in_place(total: Tensor, table: Tensor, indices: Tensor) -> Tensor:
    check_indices(indices, table.size(0), "indices")
    return _AddGathered.apply(total, table, indices)


class _AddGathered(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, total: Tensor, table: Tensor, indices: Tensor) -> Tensor:
        from torchgat.kernels.cpu import rows  # Loads numba.

        rows.add_gathered(total.numpy(force=True), table.contiguous().numpy(force=True), indices.numpy())
        ctx.mark_dirty(total)
        ctx.save_for_backward(indices)
        ctx.table_shape = table.shape
        return total

    @staticmethod
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        from torchgat.kernels.cpu import rows

        (indices,) = ctx.saved_tensors
        d_table = d_total.new_zeros(ctx.table_shape)
        if torch.is_grad_enabled() or not is_plain_cpu_float(d_total):
            return d_total, d_table.index_add(0, indices, d_total), None
        rows.add_scattered(d_table.numpy(), d_total.contiguous().numpy(force=True), indices.numpy())
        return d_total, d_table, None
