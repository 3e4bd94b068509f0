"""What a ported file defines in place of torchgat's private functions of the same names.

The originals also check their inputs and serve the exporters, which would bury the few lines that matter. These are
copied as text, so they use only public names and keep to 88 columns.
"""

import torch
from torch import Tensor

from torchgat.functional import gather, segment_max, segment_mean, segment_min, segment_prod, segment_sum


@torch.jit.unused
def is_eager() -> bool:
    """Whether tensors hold values that Python may branch on."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def checked_input(value: Tensor, name: str, shape: list[int]) -> Tensor:
    """`value`, if it has `shape`, in which -1 stands for any size."""
    fits = value.dim() == len(shape)
    for axis, size in enumerate(shape):
        fits = fits and (size < 0 or value.size(axis) == size)
    if not fits:
        raise ValueError(f"{name}: expected shape {shape}, found {list(value.shape)}")
    return value


def check_indices(
    indices: Tensor,
    limit: int,
    name: str,
    allow_negative: bool = False,
) -> None:
    too_low = not allow_negative and bool((indices < 0).any())
    if too_low or bool((indices >= limit).any()):
        raise ValueError(f"{name}: expected 0 <= index < {limit}")


def ids_from_sizes(sizes: Tensor, num_rows: int) -> Tensor:
    """Each row's graph. Sizes [2, 0, 1] give [0, 0, 2]."""
    ends = segment_sum(torch.ones_like(sizes), sizes.cumsum(0), num_rows + 1)
    return ends.cumsum(0)[:num_rows]


def ids_from_batch(batch: Tensor | None, x: Tensor) -> Tensor:
    """Each node's graph. Without `batch`, all nodes are one graph."""
    if batch is None:
        return torch.zeros([x.size(0)], dtype=torch.int64, device=x.device)
    return batch.long()


def count_graphs(ids: Tensor) -> int:
    highest = torch.cat([ids, ids.new_zeros([1])]).amax(0)
    return torch.jit.annotate(int, highest.item()) + 1


def total_size(sizes: Tensor) -> int:
    return torch.jit.annotate(int, sizes.sum(0).item())


def first_rows(ids: Tensor, num_graphs: int) -> Tensor:
    """The position of each graph's first row. Ids [0, 0, 1] give [0, 2]."""
    positions = torch.arange(ids.size(0), device=ids.device)
    return segment_min(positions, ids, num_graphs)


def positions(rows: Tensor) -> Tensor:
    return torch.arange(rows.size(0), device=rows.device)


def append_loops(edge_index: Tensor, num_nodes: int) -> Tensor:
    loops = torch.arange(num_nodes, device=edge_index.device).expand(2, num_nodes)
    return torch.cat([edge_index, loops], 1)


def pool(values: Tensor, ids: Tensor, count: int, reduce_type: str) -> Tensor:
    """Reduce the rows of each id in one or more ways, as in "mean|max_no_inf"."""
    parts: list[Tensor] = []
    for kind in reduce_type.split("|"):
        parts.append(pool_once(values, ids, count, kind))
    return torch.cat(parts, values.dim() - 1) if len(parts) > 1 else parts[0]


def pool_once(values: Tensor, ids: Tensor, count: int, kind: str) -> Tensor:
    if kind == "sum":
        return segment_sum(values, ids, count)
    if kind == "mean":
        return segment_mean(values, ids, count)
    if kind == "prod":
        return segment_prod(values, ids, count)
    if kind.startswith("max"):
        pooled = segment_max(values, ids, count)
        empty = segment_max(values[:0], ids[:0], 1)
    else:
        pooled = segment_min(values, ids, count)
        empty = segment_min(values[:0], ids[:0], 1)
    if kind.endswith("_no_inf"):  # 0 where there are no rows, not the extreme value.
        return pooled.masked_fill(pooled == empty, 0)
    return pooled


def narrow_product(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    product = rows @ matrix
    return product if bias is None else product + bias


def edge_sum(features: Tensor, matrix: Tensor, tables: list[Tensor], indices: list[Tensor]) -> Tensor:
    total = features @ matrix
    for place, table in enumerate(tables):
        total = total + gather(table, indices[place])
    return total
