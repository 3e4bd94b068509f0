"""Inputs on which an op graph runs. It does not say what its inputs mean, so their forms are found by trying."""

import heapq
import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchgat.limits import MAX_MADE_VALUES, OverLimit
from torchgat.models.allowance import Allowance
from torchgat.models.build import attached_description
from torchgat.models.description import Description, Input
from torchgat.models.functions import FUNCTIONS
from torchgat.models.graph_forms import FORMS, GraphParts, as_input, own_shape
from torchgat.models.random_graphs import random_graph
from torchgat.models.rewrite.steps import Node, StepGraph, ancestors

Forms = dict[str, str]  # Each input's key, with the name of its form.

_MAX_TRIALS = 60
_MAX_TOTAL = 1 << 29  # Values computed on the samples.
_CALLS_PER_STEP = 5000
_MAX_REDRAWN = 1 << 20


@dataclass(frozen=True)
class Counts:
    """The size of a sample, whose graphs are equally large."""

    graphs: int
    nodes_each: int
    edges_each: int

    def of(self, axis: str) -> int:
        return {
            "graphs": self.graphs,
            "splits": self.graphs + 1,
            "nodes": self.graphs * self.nodes_each,
            "edges": self.graphs * self.edges_each,
            "nodes each": self.nodes_each,
            "edges each": self.edges_each,
        }[axis]


# No count of one sample equals another, so that no two axes are taken for each other.
_COUNTS = (Counts(2, 7, 19), Counts(4, 11, 29))


def run_on_samples(graph: StepGraph, given: Mapping[str, str] | None = None) -> Forms | None:
    """Run `graph` as far as it will go on two samples. Returns the forms of its inputs if all of it ran."""
    inputs, weights = graph.description.inputs, random_weights(graph)
    if "graph" in graph.description.annotations:  # The inputs are those of a GraphTensor, and declare their meaning.
        if all(spec.shape is not None for spec in inputs.values()):
            graph.run([_declared_sample(graph.description, counts) for counts in _COUNTS], weights)
        return None
    forms = _find_forms(graph, weights, given or {})
    if forms is None:
        return None
    failed = graph.run(sample_inputs(inputs, forms), weights)
    return None if failed else forms


def op_graph_samples(model: torch.nn.Module) -> list[dict[str, Tensor]]:
    """Two inputs of different sizes for a model whose signature does not say what its inputs mean; or none."""
    description = attached_description(model)
    if description is None or not description.takes_dict or description.annotations.get("graph"):
        return []
    if any("$module" in spec and spec["$module"] != "EdgeAttention" for spec in description.modules.values()):
        return []
    if any(spec.shape is None or spec.below or spec.sums_to for spec in description.inputs.values()):
        return []
    state = model.state_dict()
    with suppress(OverLimit), allowance_for(description, state):
        forms = run_on_samples(StepGraph(description, state))
        if forms is not None:
            return sample_inputs(description.inputs, forms)
    return []


def allowance_for(description: Description, state: Mapping[str, Tensor]) -> Allowance:
    """Bounds what a file's ops may compute on the samples, whatever sizes they declare."""
    sizes = [tensor.numel() for tensor in state.values()]
    calls = _CALLS_PER_STEP * (len(description.steps) + 100)
    return Allowance(max([MAX_MADE_VALUES, *sizes]), _MAX_TOTAL + 8 * sum(sizes), calls)


def sample_inputs(inputs: Mapping[str, Input], forms: Forms) -> list[dict[str, Tensor]]:
    """Two batches of different sizes, with unsorted edges, a repeated edge, a loop and a last node without edges."""
    return [_sample(inputs, forms, counts) for counts in _COUNTS]


def _declared_sample(description: Description, counts: Counts) -> dict[str, Tensor]:
    sample = random_graph(description.inputs, 0, counts.nodes_each, counts.graphs, description.fixed_sizes)
    for key, spec in description.inputs.items():
        if "int" in spec.dtype and not spec.below and not spec.sums_to:
            sample[key] %= 2  # It may pick a row of a small table.
    return sample


def _find_forms(graph: StepGraph, weights: Mapping[str, Tensor], given: Mapping[str, str]) -> Forms | None:
    """The forms on which most steps run. Each trial changes the form of one input that a failed step depends on."""
    inputs = graph.description.inputs
    choices = {key: _likely_forms(graph.inputs[key], spec) for key, spec in inputs.items()}
    choices |= {key: [name] for key, name in given.items()}
    if not all(choices.values()):
        return None
    order = {node: position for position, node in enumerate(graph.live())}
    first = (0,) * len(inputs)
    pending, seen = [(0, 0, first)], {first}
    best, furthest = None, -1
    for _ in range(_MAX_TRIALS):
        if not pending:
            break
        picks = heapq.heappop(pending)[2]
        forms = {key: choices[key][pick] for key, pick in zip(inputs, picks, strict=True)}
        progress, suspects = -1, set(inputs)
        if fixed_counts(inputs, forms) is not None and not _lacks_node_features(inputs, forms):
            failed = graph.run([_sample(inputs, forms, _COUNTS[0])], weights)
            if failed is None:
                return forms
            progress = order[failed]
            suspects = {node.target for node in ancestors([failed]) if node.kind == "input"}
        if progress > furthest:
            best, furthest = forms, progress
        for position, key in enumerate(inputs):
            for pick in range(len(choices[key])):
                changed = (*picks[:position], pick, *picks[position + 1 :])
                if key in suspects and changed not in seen:
                    seen.add(changed)
                    heapq.heappush(pending, (-progress, sum(changed), changed))
    return best


def _likely_forms(node: Node, spec: Input) -> list[str]:
    """The forms to try for an input, in order. Running does not tell a form from its reverse, or features from ones."""
    if spec.shape is None and "int" not in spec.dtype:
        return ["zero", "ones", "matrix"]  # Most likely a dropout rate or a training flag.
    names: list[str] = []
    for name, form in FORMS.items():
        if form.fits(spec) and form.reverse not in names and name not in ("ones", "one"):
            names.append(name)
    if "edge" in node.target.lower() or "bond" in node.target.lower():
        names.sort(key=lambda name: "edge" not in f"{name} {FORMS[name].axes}")
    sparse_form = part_of_sparse_matrix(node)
    names.sort(key=lambda name: name != sparse_form)
    if "shape" in names and sparse_form != "shape" and spec.shape != [2]:
        names.remove("shape")  # Most lists would do as one, and a graph would then have two edges.
    return names


def part_of_sparse_matrix(node: Node) -> str | None:
    """The form "pairs" or "shape", if a sparse op reads the input as that. TensorFlow 1 leaves all their sizes open."""
    for source in (node, *(user for user in node.users if user.calls("cast"))):
        for user in source.users:
            if user.calls("sparse_softmax", "sparse_order", "sparse_keys", "sparse_matmul"):
                if user.args[0] is source:
                    return "pairs"
                if user.args[-1] is source:
                    return "shape"
    return None


def _lacks_node_features(inputs: Mapping[str, Input], forms: Forms) -> bool:
    """Most models also run with a row of node features per edge, as the indices are then in range."""
    is_named = any("edge" in key.lower() for key in inputs if FORMS[forms[key]].reads == "edge_attr")
    reads = {FORMS[name].reads for key, name in forms.items() if len(own_shape(inputs[key])) > 1}
    return "edge_attr" in reads and "x" not in reads and not is_named


def fixed_counts(inputs: Mapping[str, Input], forms: Forms) -> dict[str, int] | None:
    """The counts that the inputs' shapes fix, or None if they contradict each other."""
    fixed: dict[str, int] = {}
    for key, spec in inputs.items():
        for axis, size in zip(FORMS[forms[key]].axes, own_shape(spec), strict=False):
            if isinstance(axis, str) and isinstance(size, int) and fixed.setdefault(axis, size) != size:
                return None
    return fixed if all(fixed.values()) else None


def _sample(inputs: Mapping[str, Input], forms: Forms, counts: Counts) -> dict[str, Tensor]:
    fixed = fixed_counts(inputs, forms) or {}
    graphs = fixed.get("graphs", counts.graphs)
    if "nodes" in fixed or "edges" in fixed:
        graphs = 1
    nodes_each = fixed.get("nodes", fixed.get("nodes each", counts.nodes_each))
    counts = Counts(graphs, nodes_each, fixed.get("edges", fixed.get("edges each", counts.edges_each)))
    generator = torch.Generator().manual_seed(counts.edges_each)
    batch = torch.arange(counts.graphs).repeat_interleave(counts.nodes_each)
    sample = {}
    for key, spec in inputs.items():
        form = FORMS[forms[key]]
        row_shape = [int(size) for size in own_shape(spec)[len(form.axes) :]] if form.reads else []
        x = _features([counts.of("nodes"), *row_shape], spec, form.reads == "x", generator)
        edge_attr = _features([counts.of("edges"), *row_shape], spec, form.reads == "edge_attr", generator)
        # Each input gets edges of its own, so that two lists of ends differ.
        parts = GraphParts(_call, x, _edges(counts, generator), edge_attr, batch)
        sample[key] = as_input(_call, form.make(parts), form, spec)
    return sample


def _call(function: str, *args: Any) -> Any:
    return FUNCTIONS[function](*args)


def _features(shape: list[int], spec: Input, is_read: bool, generator: torch.Generator) -> Tensor:
    if not is_read:
        return torch.zeros(shape[:1])
    if "float" not in spec.dtype:
        return torch.randint(2, shape, generator=generator)
    if len(shape) == 1:  # Weights, of which a model may take roots or logarithms.
        return 0.5 + torch.rand(shape, generator=generator)
    return torch.randn(shape, generator=generator)


def _edges(counts: Counts, generator: torch.Generator) -> Tensor:
    shape = (2, counts.graphs, counts.edges_each)
    ends = torch.randint(max(min(counts.nodes_each - 1, counts.edges_each // 3), 1), shape, generator=generator)
    if counts.edges_each > 2:
        ends[:, :, 1] = ends[:, :, 0]
        ends[0, :, 2] = ends[1, :, 2]
    starts = torch.arange(counts.graphs) * counts.nodes_each
    return (ends + starts.unsqueeze(1)).flatten(1)


def random_weights(graph: StepGraph) -> dict[str, Tensor]:
    """A proof must hold after training too, and would say nothing on weights that are zero or that saturate."""
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for name, spec in graph.tensors.items():
        if spec["trainable"] and math.prod(spec["shape"]) <= _MAX_REDRAWN:
            stored = graph.state[name]
            scale = max(itertools.chain(stored.shape, [1])) ** -0.5
            weights[name] = scale * torch.randn(stored.shape, generator=generator, dtype=stored.dtype)
    return weights
