"""Takes dropout out of a TF1 graph's steps, which keeps it in inference too, and notes where it was."""

import math

import torch

from torchgat.convert.gat2018.parts import Dropout
from torchgat.models.rewrite.spellings import RESHAPES, SELECTIONS, scalings
from torchgat.models.rewrite.steps import RANDOM_STEPS, Node, StepGraph, ancestors

# For each product, the dropout on each of its factors.
Dropouts = dict[Node, list[Dropout | None]]

_FACTORS = {"conv2d": (0, 1), "matrix_product": (0, 1), "sparse_matmul": (1, 3)}


def remove_dropout(graph: StepGraph) -> Dropouts:
    _compute_scalars(graph)
    found: dict[Node, tuple[Node, Dropout]] = {}
    for node in graph.live():
        dropped = _as_dropout(node)
        if node.calls("choose"):  # `tf.cond(training, dropout, identity)`
            for branch, other in (node.args[1:], node.args[:0:-1]):
                if branch in found and found[branch][0] is other:
                    dropped = found[branch]
        if dropped is not None:
            found[node] = dropped

    def dropout_on(factor: Node) -> Dropout | None:
        while factor.calls(*RESHAPES, *SELECTIONS, "permute"):
            factor = factor.args[0]
        return found[factor][1] if factor in found else None

    dropouts = {}
    for node in graph.live():
        if node.calls(*_FACTORS):
            dropouts[node] = [dropout_on(node.args[position]) for position in _FACTORS[node.target]]
    for node, (whole, _) in found.items():
        graph.replace(node, whole)
    return dropouts


def _compute_scalars(graph: StepGraph) -> None:
    """Each fed number gets a trial value of its own, so that only a dropout's scale and mask cancel out."""
    rates = {}
    for position, (key, spec) in enumerate(graph.description.inputs.items(), 1):
        if spec.dtype == "float32" and not spec.shape:
            rates[key] = torch.tensor(0.1 + (position * math.sqrt(2)) % 0.3)
    graph.feed([rates], {})
    for node in graph.live():
        if node.kind == "function" and not node.calls(*RANDOM_STEPS) and all(each.rank == 0 for each in node.inputs):
            graph.evaluate(node)


def _number(node: Node) -> float | None:
    return node.samples[0].item() if node.rank == 0 else None


def _as_dropout(node: Node) -> tuple[Node, Dropout] | None:
    """`x * mask / keep` in any order, as `x` and its dropout. TensorFlow 2 applies the mask with `where`."""
    for masked, outer in [(node, 1.0), *scalings(node, _number)]:
        pairs = []
        if masked.calls("multiply"):
            pairs = [masked.args, masked.args[::-1]]
        elif masked.calls("where") and _number(masked.args[2]) == 0:
            pairs = [masked.args[:2]]
        for mask, scaled in pairs:
            share = _share_kept(mask)
            if share is None:
                continue
            keep, given = share
            for whole, inner in [*scalings(scaled, _number), (scaled, 1.0)]:
                if math.isclose(outer * inner * keep, 1, rel_tol=2e-6):  # The factors are rounded to float32.
                    is_fed = any(source.kind == "input" for source in ancestors([given]))
                    return whole, Dropout(0.0 if is_fed else round(1 - keep, 6), is_fed)
    return None


def _share_kept(mask: Node) -> tuple[float, Node] | None:
    """The share of ones in a random mask, and the step that gives that share or its complement."""
    if mask.calls("cast"):
        mask = mask.args[0]
    if mask.calls("ge") and _is_noise(mask.args[0]):
        rate = _number(mask.args[1])
        if rate is not None and 0 <= rate < 1:
            return 1 - rate, mask.args[1]
    if mask.calls("floor") and mask.args[0].calls("add"):  # Up to TensorFlow 1.13.
        for noise, offset in (mask.args[0].args, mask.args[0].args[::-1]):
            keep = _number(offset)
            if _is_noise(noise) and keep is not None and 0 < keep <= 1:
                return keep, offset
    return None


def _is_noise(node: Node) -> bool:
    """Uniform in [0, 1), which TensorFlow 1 writes as `noise * 1 + 0`."""
    for function, neutral in (("add", 0), ("multiply", 1)):
        others = [arg for arg in node.args if _number(arg) != neutral] if node.calls(function) else []
        if len(others) == 1:
            node = others[0]
    return node.calls("random_uniform")
