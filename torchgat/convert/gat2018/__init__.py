"""The TensorFlow 1 GAT of Veličković et al., 2018, and retrainings of it, as a sparse `GAT`.

The ops route turns the graph into steps, `trial` runs those on small graphs, and `models.rewrite` finds the attention
in them. `reading` adds the heads and layers around it, `output` picks the last layer, and `assemble` builds the model,
which must give the steps' numbers. Variable names and scopes play no part.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from torchgat import nn
from torchgat.convert.conversion import Conversion, Remark, WeightRow
from torchgat.convert.gat2018.assemble import build, fill, notes_on
from torchgat.convert.gat2018.output import Output, find_output
from torchgat.convert.gat2018.parts import NotUnderstood, layers_up_to, require
from torchgat.convert.gat2018.reading import Reading
from torchgat.convert.gat2018.trial import Trial, unmoved
from torchgat.convert.ops.inline import origin
from torchgat.convert.ops.likely_outputs import End, furthest_ends
from torchgat.convert.ops.route import Import, convert_ops
from torchgat.errors import InputError, UnsupportedError
from torchgat.models.compare import TOLERANCE
from torchgat.models.describe import describe
from torchgat.models.rewrite.samples import allowance_for
from torchgat.models.rewrite.steps import StepGraph
from torchgat.tfio.graph import MetaGraph, Node, Port
from torchgat.tfio.saver import SavedVariables
from torchgat.tfio.source import Source

__all__ = ["convert_gat2018", "logits_of"]


def convert_gat2018(source: Source) -> Conversion:
    """Convert a TF1 checkpoint with its `.meta`, or a TF1 SavedModel. Any other graph is refused."""
    return _recognise(source).conversion


def logits_of(source: Source) -> str:
    """The node of the TF1 graph that holds the result of `convert_gat2018`'s model."""
    return _recognise(source).logits


@dataclass(frozen=True)
class _Recognised:
    conversion: Conversion
    logits: str


def _recognise(source: Source) -> _Recognised:
    meta = source.meta_graph
    if meta is None or source.bundle is None:
        raise UnsupportedError(
            f"{source.path} needs both its weights and its op graph, which holds the activations and the "
            f"wiring. Put the .meta file that TensorFlow wrote beside it, as {source.path.name}.meta."
        )
    with _refusing(meta, {}):
        ends = furthest_ends(meta)
        has_softmax = any(node.op in ("Softmax", "SparseSoftmax") for node in meta.graph.nodes.values())
        require(ends and has_softmax, "it has no attention layer")
        imported = _import(source, meta, ends)
    description, state = describe(imported.model), imported.model.state_dict()
    variables = {row.parameter: row.tf_name for row in imported.weights}

    with _refusing(meta, imported.origins), allowance_for(description, state):
        is_single = not imported.half_precision and all(state[name].dtype != torch.float64 for name in variables)
        require(is_single, "it computes in another type than float32")
        require(not description.modules, "it has control flow or a custom gradient")
        require(not any(step.target == "assign" for step in description.steps), "it changes its variables")
        trial = Trial(StepGraph(description, state))
        results = {end: trial.graph.result[str(position)] for position, end in enumerate(ends)}
        output = find_output(Reading(trial, variables), results)
        trial.check_adjacency()
        layers = layers_up_to(output.layer)
        model = build(layers)
        used = {variables[part.variable] for part in fill(model, layers, {**state, **trial.weights})}
        leftover = [name for name in meta.trainable_variables if name not in used]
        require(not leftover, f"these trainable variables are left over: {', '.join(leftover)}")
        proof = _prove(model, trial, output)

    saved = SavedVariables(meta.graph, source.bundle)
    rows = [
        WeightRow(saved.key(variables[part.variable]), tuple(state[part.variable].shape), part.parameter)
        for part in fill(model, layers, state)
    ]
    notes = [*notes_on(layers, rows, trial.is_sparse, output.squashes), proof]
    return _Recognised(Conversion(model, "layers", rows, notes), _last_shape_of(output, trial, imported))


def _import(source: Source, meta: MetaGraph, ends: list[End]) -> Import:
    graph = dataclasses.replace(meta.graph, nodes=_left_open(meta.graph.nodes))
    opened = dataclasses.replace(meta, graph=graph, signatures={})
    outputs = {str(position): f"{end.port.node}:{end.port.output}" for position, end in enumerate(ends)}
    return convert_ops(dataclasses.replace(source, read_meta_graph=lambda: opened), outputs=outputs)


def _left_open(nodes: dict[str, Node]) -> dict[str, Node]:
    """With placeholders for defaults and conditions, so that no dropout is folded away; and for a loss's rows."""
    opened = dict(nodes)

    def feed(name: str, **attrs: object) -> None:
        opened[name] = Node(name, "Placeholder", (), (), attrs)

    for node in nodes.values():
        if node.op == "PlaceholderWithDefault":
            feed(node.name, dtype=node.attrs.get("dtype"), shape=node.attrs.get("shape"))
        elif node.op == "Switch" and len(node.inputs) == 2:
            condition = nodes[origin(nodes, node.inputs[1]).node]
            is_read = condition.op == "ReadVariableOp" and len(condition.inputs) == 1
            feed(condition.inputs[0].node if is_read else condition.name, dtype="bool", shape=())
        elif node.op.startswith("Gather") and node.attrs.get("Tparams") == "float32" and len(node.inputs) > 1:
            rows = Port(f"{node.name} rows")
            feed(rows.node, dtype="int64")
            opened[node.name] = dataclasses.replace(node, inputs=(node.inputs[0], rows, *node.inputs[2:]))
    return opened


def _prove(model: nn.GAT, trial: Trial, output: Output) -> Remark:
    difference = trial.difference(model, output.step)
    require(difference <= TOLERANCE, f"on a random graph, the layers and the op graph differ by {difference:.2g}")
    return Remark(f"Largest difference from the file's op graph on random graphs: {difference:.1e}.")


def _last_shape_of(output: Output, trial: Trial, imported: Import) -> str:
    """The last node that holds the whole of `output`, in the shape in which the graph goes on to use it."""
    # A node may have several steps, of which the last gives its value.
    steps = {imported.origins[step.name].name: step for step in trial.graph.nodes if step.name in imported.origins}
    return [name for name, step in steps.items() if unmoved(step) is output.step][-1]


@contextmanager
def _refusing(meta: MetaGraph, origins: dict[str, Node]) -> Iterator[None]:
    try:
        yield
    except (NotUnderstood, UnsupportedError, InputError) as error:
        reason = str(error).rstrip(".")
        if isinstance(error, NotUnderstood) and error.step is not None:
            node = origins.get(error.step.name)
            reason = f"op {node.op} at {node.name!r} {reason}" if node else f"{error.step.target!r} {reason}"
        raise UnsupportedError(
            f"{meta.path} is not a 2018 GAT that can be reproduced exactly: {reason}. "
            "Import it op by op, naming its result with outputs= (--output-tensor)."
        ) from None
