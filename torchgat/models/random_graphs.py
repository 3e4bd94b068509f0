"""Random inputs for a model, with the features that trip graph code: duplicate edges and isolated nodes."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from torchgat.models.build import dtype_named
from torchgat.models.description import Input

_GRAPHS = "graphs"


def random_graph(inputs: Mapping[str, Input], seed: int = 0, size: int = 6, num_graphs: int = 3) -> dict[str, Tensor]:
    """A merged batch whose graphs each have a little over `size` rows per node set."""
    rng = np.random.default_rng(seed)
    edge_sets = {spec.shape[-1] for spec in inputs.values() if isinstance(spec.below, str) and spec.below != _GRAPHS}
    # Rows per graph, for each open size.
    counts: dict[int | str, np.ndarray] = {_GRAPHS: np.ones(num_graphs, np.int64)}
    for spec in inputs.values():
        for name in (*spec.shape, spec.below, spec.sums_to):
            if isinstance(name, str) and name not in counts:
                counts[name] = (3 if name in edge_sets else 1) * size + rng.integers(0, size, num_graphs)

    # The edge sets of a readout take turns at its nodes.
    turns = {}
    for key, spec in inputs.items():
        if spec.covers and spec.below:
            group = [other for other in inputs if inputs[other].covers == spec.covers]
            graph_ids = np.repeat(np.arange(num_graphs), counts[spec.below])
            turns[key] = np.arange(len(graph_ids))[group.index(key) :: len(group)]
            counts[spec.shape[0]] = np.bincount(graph_ids[turns[key]], minlength=num_graphs)

    def values(key: str, spec: Input) -> np.ndarray:
        shape = [int(counts[name].sum()) if isinstance(name, str) else name for name in spec.shape]
        if key in turns:
            return turns[key]
        if spec.sums_to:
            return counts[spec.sums_to]
        if spec.below == _GRAPHS:
            return np.repeat(np.arange(num_graphs), counts[spec.shape[0]])
        if isinstance(spec.below, str):
            return _endpoints(rng, shape[:-1], counts[spec.shape[-1]], counts[spec.below])
        if "float" in spec.dtype:
            return rng.standard_normal(shape)
        return rng.integers(0, spec.below or (size - 1 if key == "edge_index" else 2), shape)

    return {key: torch.as_tensor(values(key, spec)).to(dtype_named(spec.dtype)) for key, spec in inputs.items()}


def _endpoints(rng: np.random.Generator, leading: list[int], edges: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Each edge stays within its graph and off that graph's last node. The first edge comes twice."""
    starts, spans = np.repeat(np.cumsum(nodes) - nodes, edges), np.repeat(nodes - 1, edges)
    ends = starts + rng.integers(0, spans, [*leading, len(starts)])
    ends[..., 1] = ends[..., 0]
    return ends
