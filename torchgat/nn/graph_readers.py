"""Modules that take a graph, as a flat dict, and return one tensor. They name features by their flat keys."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from torchgat.errors import InputError
from torchgat.functional import gather
from torchgat.functional.components import first_rows, ids_from_sizes, total_size
from torchgat.functional.pooling import place_rows, pool
from torchgat.nn.layer import Layer, check_choice


class Readout(Layer):
    """The feature `key`, such as "nodes/paper/hidden_state", passed through `transformation` if there is one."""

    def __init__(self, key: str, transformation: nn.Module | None = None) -> None:
        super().__init__()
        self.key, self.transformation = key, transformation

    def forward(self, graph: dict[str, Tensor]) -> Tensor:
        value = lookup(graph, self.key)
        return value if self.transformation is None else self.transformation(value)


class ReadoutFirstNode(Layer):
    """The node feature `key` at each graph's first node, which is the root of a sampled subgraph."""

    def __init__(self, key: str) -> None:
        super().__init__()
        self.key, self.sizes = key, _sizes_key(key)

    def forward(self, graph: dict[str, Tensor]) -> Tensor:
        values, sizes = lookup(graph, self.key), lookup(graph, self.sizes)
        return gather(values, first_rows(ids_from_sizes(sizes, values.size(0)), sizes.size(0)))


class StructuredReadout(Layer):
    """One row per readout node. `sources` maps each readout edge set to the feature at its sources."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        super().__init__()
        self.sources = {f"edges/{edge_set}": key for edge_set, key in sources.items()}

    def forward(self, graph: dict[str, Tensor]) -> Tensor:
        values = [gather(lookup(graph, key), lookup(graph, f"{edges}/#source")) for edges, key in self.sources.items()]
        targets = torch.cat([lookup(graph, f"{edges}/#target") for edges in self.sources])
        return place_rows(torch.cat(values), targets, targets.size(0))


class MakeEmptyFeature(Layer):
    """A state of width 0 for `piece`, such as "nodes/author", which has no features to start from."""

    def __init__(self, piece: str) -> None:
        super().__init__()
        self.sizes = f"{piece}/#size"

    def forward(self, graph: dict[str, Tensor]) -> Tensor:
        sizes = lookup(graph, self.sizes)
        return torch.zeros([total_size(sizes), 0], device=sizes.device)


class Pool(Layer):
    """Reduces the feature `key` to the context or, for an edge feature, to the nodes at one end.

    Args:
        key: The feature to pool.
        reduce_type: "sum", "mean", "prod", "max", "max_no_inf", "min", "min_no_inf", or several as in "mean|max".
        by: To pool to nodes, their indices, such as "edges/cites/#target".
        like: To pool to nodes, any feature of theirs.
    """

    def __init__(self, key: str, reduce_type: str, *, by: str | None = None, like: str | None = None) -> None:
        super().__init__()
        if (by is None) != (like is None):
            raise InputError("Pool: give both by and like to pool to nodes, or neither to pool to the context")
        self.key, self.reduce_type, self.to_context = key, reduce_type, by is None
        self.by, self.like = by or _sizes_key(key), like or _sizes_key(key)

    def forward(self, graph: dict[str, Tensor]) -> Tensor:
        values, by = lookup(graph, self.key), lookup(graph, self.by)
        receivers = ids_from_sizes(by, values.size(0)) if self.to_context else by
        return pool(values, receivers, lookup(graph, self.like).size(0), self.reduce_type)


class Broadcast(Layer):
    """Repeats a node feature for each edge (`by="edges/cites/#source"`), or the context's (`by=".../#size"`)."""

    def __init__(self, key: str, by: str) -> None:
        super().__init__()
        self.key, self.by = key, by

    def forward(self, graph: dict[str, Tensor]) -> Tensor:
        by = lookup(graph, self.by)
        return gather(lookup(graph, self.key), ids_from_sizes(by, total_size(by)) if self.by.endswith("#size") else by)


class Convolve(Layer):
    """Runs a convolution on a graph's features.

    Args:
        conv: A `GATv2Conv`, `MultiHeadAttentionConv` or `SimpleConv` whose `receiver_tag` is the default.
        receiver: The receivers' feature. With a feature of the context, each graph attends over its own rows.
        sender: The senders' feature, or None to use the edge feature alone.
        edge_set: The edges to send along, unless the context receives.
        edge_feature: Their feature's key.
        receiver_tag: Which end of the edges receives: "target" or "source".
    """

    def __init__(
        self,
        conv: nn.Module,
        *,
        receiver: str,
        sender: str | None = None,
        edge_set: str | None = None,
        edge_feature: str | None = None,
        receiver_tag: str = "target",
    ) -> None:
        super().__init__()
        check_choice("receiver_tag", receiver_tag, ("target", "source"))
        self.to_context = receiver.startswith("context/")
        if self.to_context != (edge_set is None) or not (sender or edge_feature):
            raise InputError("Convolve: needs a sender or edge_feature, and an edge_set unless the context receives")
        self.conv, self.receiver, self.edge_feature = conv, receiver, edge_feature or ""
        self.sender, self.sizes = sender or receiver, _sizes_key(sender or self.edge_feature)
        ends = [f"edges/{edge_set}/#source", f"edges/{edge_set}/#target"]
        self.ends = ends if receiver_tag == "target" else ends[::-1]

    def forward(self, graph: dict[str, Tensor]) -> Tensor:
        x = lookup(graph, self.sender)
        edge_attr = lookup(graph, self.edge_feature) if self.edge_feature != "" else None
        if self.to_context:
            ids = ids_from_sizes(lookup(graph, self.sizes), (x if edge_attr is None else edge_attr).size(0))
            edge_index = torch.stack([torch.arange(ids.size(0), device=ids.device), ids])
        else:
            edge_index = torch.stack([lookup(graph, end) for end in self.ends])
        receiver_x = None if self.receiver == self.sender else lookup(graph, self.receiver)
        return self.conv(x, edge_index, edge_attr, receiver_x)


def lookup(graph: dict[str, Tensor], key: str) -> Tensor:
    if key not in graph:
        raise InputError(f"graph: lacks {key}; it has {', '.join(list(graph.keys()))}")
    return graph[key]


def _sizes_key(feature: str) -> str:
    return f"{feature.rpartition('/')[0]}/#size"
