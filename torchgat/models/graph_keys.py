"""The flat keys of a model that took a GraphTensor, from the spec that its conversion recorded."""

from collections.abc import Mapping
from typing import Any

import torch

from torchgat.functional.components import ids_from_sizes
from torchgat.models.describe import annotations_of
from torchgat.models.interface import as_tensor, interface_of


def records_spec(model: torch.nn.Module) -> dict[str, Any] | None:
    """How to parse TFRecords for `model`: its sets, and the features that it reads."""
    spec = annotations_of(model).get("graph")
    if not spec:
        return None
    interface = interface_of(model)
    features = {f"{piece}/{name}": each for piece, named in spec["features"].items() for name, each in named.items()}
    like = {key: each for key, each in features.items() if key in interface.inputs or not interface.takes_dict}
    like |= {f"{piece}/#size": ("int64", []) for piece in spec["features"] if piece.startswith("nodes/")}
    return like | dict(spec["ends"])


def as_called(model: torch.nn.Module, graph: Mapping[str, Any]) -> Mapping[str, Any]:
    """`graph`, or if a homogeneous model is given one under flat keys, its `x`, `edge_index` and so on."""
    spec = annotations_of(model).get("graph")
    if not spec or "x" in graph or interface_of(model).takes_dict:
        return graph
    ((edges, (nodes, _)),) = spec["ends"].items()
    keys = {"x": nodes, "edge_attr": edges}
    keys = {argument: f"{piece}/{name}" for argument, piece in keys.items() for name in spec["features"][piece]}
    sides = [f"{edges}/#source", f"{edges}/#target"]
    if not {keys["x"], *sides} <= set(graph):
        return graph
    arguments = {argument: as_tensor(key, graph[key]) for argument, key in keys.items() if key in graph}
    arguments["edge_index"] = torch.stack([as_tensor(side, graph[side]) for side in sides])
    if (sizes := f"{nodes}/#size") in graph:
        arguments["batch"] = ids_from_sizes(as_tensor(sizes, graph[sizes]).long(), len(arguments["x"]))
    return arguments
