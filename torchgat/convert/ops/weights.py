"""An op graph's weights as the model's parameters and buffers."""

import re
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from torchgat.convert.conversion import WeightRow
from torchgat.convert.ops.inline import Nodes, origin
from torchgat.convert.ops.op import Op
from torchgat.convert.ops.rules import shapes
from torchgat.convert.ops.rules.variables import WRITERS
from torchgat.convert.ops.values import Tensor, Variable, our_dtype
from torchgat.errors import FileError
from torchgat.limits import Budget
from torchgat.models.program import Program
from torchgat.tfio.graph import MetaGraph, Node
from torchgat.tfio.object_graph import read_object_graph
from torchgat.tfio.saved_objects import SavedObjects
from torchgat.tfio.saver import SavedVariables
from torchgat.tfio.source import Source

_MAX_SPLAT = 1 << 24  # A frozen weight that the file gives as one repeated value.


class Weights:
    """Called on each variable or constant node. A variable is read from the checkpoint only if an op needs it."""

    def __init__(
        self, source: Source, objects: dict[str, int], nodes: Nodes, scheduled: list[Node], budget: Budget
    ) -> None:
        assert source.meta_graph is not None
        self._meta: MetaGraph = source.meta_graph
        self._source, self._objects, self._budget = source, objects, budget
        self._checkpoint = read_object_graph(source.bundle) if source.bundle and objects else None
        self._saved = SavedVariables(self._meta.graph, source.bundle) if source.bundle else None
        self._trainable = set(self._meta.trainable_variables)
        self._written = {origin(nodes, node.inputs[0]).node for node in scheduled if node.op in WRITERS and node.inputs}
        self._frozen = set() if source.bundle else _frozen_weights(nodes, scheduled)
        self.variables: dict[Any, Variable] = {}
        self.rows: list[WeightRow] = []

    def __call__(self, op: Op) -> Any:
        node = op.node
        if node.op != "Const":
            # Two nodes may be handles to one variable.
            identity = self._objects.get(node.name, node.attrs.get("shared_name") or node.name)
            return self.variables.setdefault(identity, Variable(partial(self._load, op, identity)))
        if node.name in self._frozen and (value := shapes.const(op)).size <= max(
            _MAX_SPLAT, value.size * any(value.strides)
        ):
            return self._add(op.program, node.name, value, trainable=True)
        return None

    def _load(self, op: Op, identity: Any) -> Tensor:
        node, bundle = op.node, self._source.bundle
        if bundle is None or self._saved is None:
            raise FileError(f"{self._source.path} reads the variable {node.name!r}, but holds no value for it")
        if isinstance(identity, int) and self._meta.objects and self._checkpoint:
            saved = self._meta.objects.objects[identity]
            key = self._checkpoint[identity].checkpoint_key if identity < len(self._checkpoint) else None
            name = saved.name or node.name
            trainable = bool(saved.trainable) and not _is_frozen(self._meta.objects, identity)
            entry, read = bundle.entries.get(key or ""), partial(bundle.read, key or "")
        else:
            name, trainable, entry = node.name, node.name in self._trainable, self._saved.entry(node.name)
            read = partial(self._saved.read, node.name, entry.dtype, entry.shape)
        declared = node.attrs.get("shape")
        if entry is None or (isinstance(declared, tuple) and None not in declared and declared != entry.shape):
            raise FileError(f"{bundle.index_path} does not belong to its graph: it lacks {name!r} of shape {declared}")
        if entry.dtype == "string":
            raise op.unsupported("it holds text")
        changes = node.name in self._written
        value = self._add(op.program, name, read(), trainable and not changes)
        if changes:
            self.variables[identity].stored = value
        return op.emit("clone", value) if changes else value

    def _add(self, program: Program, tf_name: str, array: np.ndarray, trainable: bool) -> Tensor:
        self._budget.spend(array.nbytes)
        array = np.require(array, our_dtype(array.dtype.name), ["C", "W"])
        name = program.new_name(tf_name.removesuffix("/ReadVariableOp/resource"))
        program.state[name] = array
        self.rows.append(WeightRow(tf_name, array.shape, name))
        value = program.tensor(name, array.shape, array.dtype.name, trainable and array.dtype.kind == "f")
        return Tensor(value.name, array.shape, array.dtype.name)


def _is_frozen(saved: SavedObjects, variable: int) -> bool:
    """Freezing a Keras layer leaves its variables' own flag alone, and only takes them off the model's list."""
    root = saved.objects[0].children
    if not {"variables", "trainable_variables"} <= set(root):
        return False
    listed = (saved.objects[root[name]].children.values() for name in ("variables", "trainable_variables"))
    return [variable in variables for variables in listed] == [True, False]


def _frozen_weights(nodes: Nodes, scheduled: list[Node]) -> set[str]:
    """The float constants of a frozen graph that were variables: those read as one, or used as a kernel or table."""
    uses: dict[str, list[Node]] = defaultdict(list)
    for node in scheduled:
        for port in node.inputs[:1] if node.op in ("Identity", "GatherV2", "Gather") else ():
            uses[origin(nodes, port).node].append(node)
    found = set()
    for name, users in uses.items():
        is_float = nodes[name].op == "Const" and "float" in nodes[name].attrs.get("dtype", "")
        was_variable = any(re.search(r"ReadVariableOp(_\d+)?$|/read$|embedding_lookup$", user.name) for user in users)
        # A batch norm's averages are read like weights, but must not be trained.
        is_average = any(
            re.search(r"moving_(mean|variance)|batchnorm/ReadVariableOp(_1)?$", n)
            for n in (name, *(u.name for u in users))
        )
        if is_float and was_variable and not is_average:
            found.add(name)
    return found
