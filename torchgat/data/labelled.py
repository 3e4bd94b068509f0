"""One graph with a class for each node."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset

from torchgat.data.splits import SPLITS
from torchgat.errors import InputError, UnsupportedError


@dataclass(frozen=True)
class LabelledGraph:
    """A model's inputs, labels [N] (negative where unknown), and whichever split masks the source has."""

    inputs: dict[str, Tensor]
    labels: Tensor
    masks: dict[str, Tensor]


def labelled_graph(dataset: Dataset, name: str) -> LabelledGraph:
    """The one graph of a node classification dataset, which errors call `name`."""
    if len(dataset) != 1:
        raise UnsupportedError(f"{name}: holds {len(dataset)} graphs, but node classification needs exactly one")
    graph = dataset[0]
    if not isinstance(graph, Data):
        raise UnsupportedError(f"{name}: is a {type(graph).__name__}, but training needs one node set and edge set")
    if missing := [key for key in ("x", "edge_index", "y") if graph.get(key) is None]:
        raise UnsupportedError(f"{name}: has no {' or '.join(missing)}, which node classification needs")

    labels = graph.y.squeeze(1) if graph.y.dim() == 2 else graph.y
    if labels.shape != graph.x.shape[:1] or (labels != labels.long()).any() or not (labels >= 0).any():
        raise UnsupportedError(
            f"{name}: expected one whole-number class for each of {graph.x.size(0)} nodes, "
            f"found {graph.y.dtype} labels of shape {list(graph.y.shape)}"
        )
    inputs = {"edge_index": graph.edge_index.long()}
    for key in ("x", "edge_attr"):
        if graph.get(key) is not None:
            features = graph[key].to_dense().float()
            inputs[key] = features.unsqueeze(1) if features.dim() == 1 else features
            if len(faults := (~torch.isfinite(inputs[key])).nonzero()):
                raise InputError(f"{name}: row {int(faults[0, 0])} of {key} holds NaN or infinity")
    masks = {split: graph[f"{split}_mask"] for split in SPLITS if f"{split}_mask" in graph}
    return LabelledGraph(inputs, labels.long(), masks)
