"""The tree of Python objects that a TF2 checkpoint records. It says which tensor is whose."""

from dataclasses import dataclass
from typing import Any

from torchgat.limits import MAX_NODES, check_limit
from torchgat.tfio import schema
from torchgat.tfio.bundle import Bundle, Entry
from torchgat.tfio.files import Malformed, blaming

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


@dataclass(frozen=True)
class ObjectNode:
    """One object. Ids are positions in the list of nodes; an object may have several parents, or a cycle."""

    children: dict[str, int]
    checkpoint_key: str | None  # Where a variable's value is in the bundle; None for other objects.
    full_name: str  # A variable's name in TensorFlow, which need not be unique.
    slot_variables: tuple[int, ...]  # The state that an optimizer keeps per variable.


def read_object_graph(bundle: Bundle) -> list[ObjectNode] | None:
    """All objects, the root first; None for a TF1 checkpoint, which knows its variables only by name."""
    if OBJECT_GRAPH_KEY not in bundle.entries:
        return None
    with blaming(bundle.index_path, "the object graph"):
        if bundle.entries[OBJECT_GRAPH_KEY] != Entry("string", ()):
            raise Malformed("it is not a single string")
        proto = schema.parse("ObjectGraph", bundle.read(OBJECT_GRAPH_KEY).item())
        check_limit(len(proto.nodes), MAX_NODES, "objects")
        nodes = [_decode_node(node) for node in proto.nodes]
        if not nodes:
            raise Malformed("it has no root")
        for node in nodes:
            if not all(0 <= i < len(nodes) for i in (*node.children.values(), *node.slot_variables)):
                raise Malformed("it refers to an object that does not exist")
    return nodes


def _decode_node(proto: Any) -> ObjectNode:
    value = next((attribute for attribute in proto.attributes if attribute.name == "VARIABLE_VALUE"), None)
    return ObjectNode(
        children={child.local_name: child.node_id for child in proto.children},
        checkpoint_key=None if value is None else value.checkpoint_key,
        full_name="" if value is None else value.full_name,
        slot_variables=tuple(slot.slot_variable_node_id for slot in proto.slot_variables),
    )
