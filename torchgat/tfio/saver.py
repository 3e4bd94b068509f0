"""The values of a TF1 graph's variables, which its `Saver` may store under other names."""

from collections import defaultdict

import numpy as np

from torchgat.errors import FileError
from torchgat.tfio.bundle import Bundle
from torchgat.tfio.graph import Graph, Node, Port


class SavedVariables:
    def __init__(self, graph: Graph, bundle: Bundle) -> None:
        self._bundle = bundle
        self._keys: dict[str, set[str]] = defaultdict(set)
        for node in graph.nodes.values():
            if key := _restored_key(graph, node):
                self._keys[node.inputs[0].node].add(key)

    def key(self, variable: str) -> str:
        """The checkpoint key from which the graph restores the variable node of this name."""
        named = self._keys.get(variable, {variable})
        found = sorted(named & self._bundle.entries.keys())
        if not found:
            raise FileError(f"{self._bundle.index_path} has no tensor {min(named)!r}, which its graph needs.")
        if len(found) > 1:
            raise FileError(f"{self._bundle.index_path}: its graph restores {variable!r} from each of {found}.")
        return found[0]

    def read(self, variable: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        key = self.key(variable)
        entry = self._bundle.entries[key]
        if (entry.dtype, entry.shape) != (dtype, shape):
            raise FileError(
                f"{self._bundle.index_path} does not belong to its graph, which needs {key!r} as "
                f"{dtype} {list(shape)}; found {entry.dtype} {list(entry.shape)}."
            )
        return self._bundle.read(key)


def _restored_key(graph: Graph, node: Node) -> str | None:
    if node.op not in ("Assign", "AssignVariableOp") or len(node.inputs) != 2:
        return None
    port = _before_identity(graph, node.inputs[1])
    restore = graph.nodes[port.node]
    if restore.op != "RestoreV2" or len(restore.inputs) != 3:
        return None
    keys = np.asarray(graph.nodes[restore.inputs[1].node].attrs.get("value"))
    key = keys[port.output] if keys.ndim == 1 and port.output < len(keys) else None
    return key.decode(errors="backslashreplace") if isinstance(key, bytes) else None


def _before_identity(graph: Graph, port: Port) -> Port:
    node = graph.nodes[port.node]
    return node.inputs[0] if node.op == "Identity" and node.inputs else port
