"""Edits to an edge list."""

import torch
from torch import Tensor

from torchgat.functional.indices import check_indices, is_eager
from torchgat.functional.segment import segment_mean


def reverse_edges(edge_index: Tensor) -> Tensor:
    return torch.stack([edge_index[1], edge_index[0]])


def with_self_loops(edge_index: Tensor, edge_attr: Tensor | None, num_nodes: int) -> tuple[Tensor, Tensor | None]:
    """Replace any loops by one per node, placed last. A loop's feature is the mean of its node's incoming ones."""
    check_indices(edge_index, num_nodes, "edge_index")
    if torch.jit.is_scripting() or _may_have_loops(edge_index):
        # A loop out of range stays, for the runtime of an exported model to refuse.
        kept = ((edge_index[0] != edge_index[1]) | (edge_index[0] >= num_nodes)).nonzero().squeeze(1)
        edge_index = torch.stack([edge_index[0].index_select(0, kept), edge_index[1].index_select(0, kept)])
        edge_attr = None if edge_attr is None else edge_attr.index_select(0, kept)
    if edge_attr is not None:
        edge_attr = torch.cat([edge_attr, segment_mean(edge_attr, edge_index[1], num_nodes)])
    loops = torch.arange(num_nodes, device=edge_index.device).expand(2, num_nodes)
    return torch.cat([edge_index, loops], 1), edge_attr


@torch.jit.unused
def _may_have_loops(edge_index: Tensor) -> bool:
    return not is_eager() or bool((edge_index[0] == edge_index[1]).any())
