"""What a GraphTensorSpec says: the sets of a graph, their features, and which node sets each edge set joins."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torchgat.errors import UnsupportedError
from torchgat.tfio.saved_objects import TypeSpec

CONTEXT = "context"


class Feature(NamedTuple):
    """`shape` is that of one row. A ragged or open axis is None."""

    dtype: str
    shape: tuple[int | None, ...]


@dataclass(frozen=True)
class GraphSpec:
    """Pieces are named as in the flat keys: "nodes/<set>", "edges/<set>" and "context"."""

    features: dict[str, dict[str, Feature]]
    ends: dict[str, tuple[str, str]] = field(default_factory=dict)  # An edge set's source and target piece.
    batch_rank: int = 0

    @property
    def arguments(self) -> dict[str, str] | None:
        """For a homogeneous graph, the flat key of `x` and of any `edge_attr`; otherwise None."""
        nodes = [piece for piece in self.features if piece.startswith("nodes/")]
        if len(nodes) != 1 or len(self.ends) != 1 or self.features.get(CONTEXT):
            return None
        x, edge_attr = ([f"{piece}/{name}" for name in self.features[piece]] for piece in (*nodes, *self.ends))
        if len(x) != 1 or len(edge_attr) > 1:
            return None
        return dict(zip(("x", "edge_attr"), x + edge_attr, strict=False))

    def to_plain(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def graph_spec(spec: TypeSpec) -> GraphSpec:
    data, batch_shape = spec.fields[:2]
    pieces = {CONTEXT: data["context"]}
    pieces |= {f"nodes/{name}": piece for name, piece in data["node_sets"].items()}
    pieces |= {f"edges/{name}": piece for name, piece in data["edge_sets"].items()}
    features, ends = {}, {}
    for key, piece in pieces.items():
        fields = piece.fields[0]
        # The context's oldest form is its features alone.
        named = fields if piece.name.endswith(".ContextSpec") else fields["features"]
        features[key] = {name: _feature(named[name], len(batch_shape)) for name in sorted(named)}
        if key.startswith("edges/"):
            node_sets = fields["adjacency"].fields[-1]
            if sorted(node_sets) != ["#index.0", "#index.1"]:
                raise UnsupportedError(f"{key} holds hyperedges, which torchgat's graphs cannot")
            ends[key] = (f"nodes/{node_sets['#index.0']}", f"nodes/{node_sets['#index.1']}")
    return GraphSpec(features, ends, len(batch_shape))


def readout_group(edge_set: str, side: str) -> str | None:
    """For the targets of a readout's edge set, a name that it shares with the other edge sets of its key."""
    is_readout = edge_set.startswith("edges/_readout") and side == "#target"
    return "/".join(edge_set.split("/")[:3]) if is_readout else None


def _feature(spec: TypeSpec, batch_rank: int) -> Feature:
    shape, dtype = spec.fields[:2]
    return Feature(dtype, tuple(shape[batch_rank + 1 :]))
