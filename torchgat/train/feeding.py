"""Handing graphs to a model in the form that it takes."""

import dataclasses
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from torchgat.data.graphs import GraphData, as_arguments, edge_index, is_homogeneous
from torchgat.data.preprocessing import preprocess
from torchgat.errors import InputError
from torchgat.models.describe import declared_inputs

# The annotations in which a trained model remembers the names of its outputs, and how its data was prepared.
LABELS, PREPROCESSING = "labels", "preprocessing"


def model_inputs(model: torch.nn.Module | None, data: GraphData) -> dict[str, Tensor]:
    """The inputs that `model` declares, or everything if `data` lacks one of them, for the error to list."""
    offered = as_arguments(data) if is_homogeneous(data) else data.tensors
    declared = None if model is None else declared_inputs(model)
    if declared is None or not declared.inputs:
        return offered
    tensors = data.tensors | offered
    return {key: tensors[key] for key in declared.inputs} if declared.inputs.keys() <= tensors.keys() else offered


def takes_own_features(model: torch.nn.Module, data: GraphData) -> bool:
    """Whether `model` reads features by the source's names, as a converted one does, and not joined into `x`."""
    declared = declared_inputs(model)
    if declared is None or not declared.inputs:
        return False
    if "x" in declared.inputs:
        return is_homogeneous(data)
    return not any(key.endswith("/x") and key not in data.tensors for key in declared.inputs)


def gathers_at_source(model: torch.nn.Module) -> bool:
    """Whether any layer sends against the edges' direction, as those of TF-GNN's runner usually do."""
    declared = declared_inputs(model)
    reverses = declared is not None and any(step.target == "reverse_edges" for step in declared.steps)
    return reverses or any(getattr(part, "_options", {}).get("receiver_tag") == "source" for part in model.modules())


def check_ends(data: GraphData, expected: Mapping[str, Sequence[str]]) -> None:
    for edges, ends in data.ends.items():
        if len(data.node_pieces) > 1 and tuple(expected.get(edges, ends)) != tuple(ends):
            raise InputError(
                f"{data.name}: {edges} runs from {ends[0]} to {ends[1]}, "
                f"but for the model from {' to '.join(expected[edges])}"
            )


def prepared(data: GraphData, normalize_features: bool, add_self_loops: bool) -> GraphData:
    """`data` with `preprocess` applied to each node set's features, and to each edge set within one node set."""
    tensors = dict(data.tensors)
    if normalize_features:
        keys = [f"{piece}/{name}" for piece in data.node_pieces for name in data.features(piece)]
        for key in keys:
            if tensors[key].is_floating_point() and tensors[key].dim() == 2:
                tensors[key] = preprocess({"x": tensors[key]}, True, False)["x"]
    for edges, (nodes, other) in data.ends.items():
        if add_self_loops and nodes == other:
            tensors |= _with_loops(data, edges, nodes)
    return dataclasses.replace(data, tensors=tensors)


def _with_loops(data: GraphData, edges: str, nodes: str) -> dict[str, Tensor]:
    owners = torch.repeat_interleave(data.tensors[f"{nodes}/#size"])
    graph = {"x": owners, "edge_index": edge_index(data, edges)}
    source, target = preprocess(graph, False, True)["edge_index"]
    tensors = {"#source": source, "#target": target}
    for name, feature in data.features(edges).items():
        if not feature.is_floating_point():
            raise InputError(f"data.add_self_loops: a loop has no value for the whole numbers of {edges}/{name}")
        tensors[name] = preprocess(graph | {"edge_attr": feature}, False, True)["edge_attr"]
    order = owners[target].argsort(stable=True)  # Each graph's edges stay together.
    sizes = owners[target].bincount(minlength=data.num_graphs)
    return {f"{edges}/{name}": value[order] for name, value in tensors.items()} | {f"{edges}/#size": sizes}
