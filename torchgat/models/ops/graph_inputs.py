"""From torchgat's merged graphs to the components of a GraphTensor."""

import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.functional import gather, segment_sum
from torchgat.functional.components import ids_from_sizes
from torchgat.functional.indices import is_eager
from torchgat.models.ops.segments import row_splits


def sizes_from_ids(ids: Tensor, num_graphs: int, name: str) -> Tensor:
    """Ids [0, 0, 2] give sizes [2, 0, 1]. A GraphTensor keeps each graph's rows together."""
    if not torch.jit.is_scripting():
        _check_grouped(ids, name)
    return segment_sum(torch.ones_like(ids), ids, num_graphs)


def local_indices(indices: Tensor, edge_sizes: Tensor, node_sizes: Tensor) -> Tensor:
    """Node indices counted within each graph, as a batch has them before it is merged."""
    graphs = ids_from_sizes(edge_sizes, indices.size(0))
    local = indices - gather(row_splits(node_sizes), graphs)
    if not torch.jit.is_scripting():
        _check_inside(local, gather(node_sizes, graphs))
    return local


def values_per_graph(sizes: Tensor, feature: Tensor) -> Tensor:
    """How many numbers of a flattened `feature` each graph has."""
    for size in feature.shape[1:]:
        sizes = sizes * size
    return sizes


@torch.jit.unused
def _check_grouped(ids: Tensor, name: str) -> None:
    if is_eager() and bool((ids[1:] < ids[:-1]).any()):
        raise InputError(f"{name}: this model needs the {'nodes' if name == 'batch' else 'edges'} sorted by graph")


@torch.jit.unused
def _check_inside(local: Tensor, limits: Tensor) -> None:
    if is_eager() and bool(((local < 0) | (local >= limits)).any()):
        raise InputError("an edge joins nodes of another graph than its own")
