"""Runs a TF1 graph's steps on two small graphs, whatever number of nodes the file fixes, for patterns and the proof."""

import itertools
import math
from collections import Counter

import torch
from torch import Tensor

from torchgat.convert.gat2018.dropout import remove_dropout
from torchgat.convert.gat2018.parts import NotUnderstood, require
from torchgat.functional.overrides import overriding
from torchgat.models.compare import largest_difference
from torchgat.models.description import OUTPUT
from torchgat.models.rewrite.samples import part_of_sparse_matrix, random_weights
from torchgat.models.rewrite.spellings import RESHAPES, unshaped
from torchgat.models.rewrite.steps import RANDOM_STEPS, Node, StepGraph, ancestors

_NODE_COUNTS = (7, 11)  # Primes, so that a reshape which suits both suits any count.
_MAX_RANK = 5
_ADJACENCIES = ({"mask"}, {"pairs", "values"}, {"pairs", "values", "shape"})


class Trial:
    """A graph without its dropout, fed as the original code feeds it, with `weights` in place of the stored ones.

    The adjacency is a mask of 0 and -1e9, or a sorted sparse matrix of ones. All graphs of a batch have the same edges.
    """

    def __init__(self, graph: StepGraph) -> None:
        self.graph = graph
        self.features = _find_features(graph)
        *batch, self._stated_nodes, self._width = graph.description.inputs[self.features.target].shape or []
        # An open batch is one graph, which is what the converted model takes.
        self._batch = [size if isinstance(size, int) else 1 for size in batch]
        _remove_identities(graph)
        _remove_neutral_numbers(graph)
        self._roles = self._find_adjacency()
        self._remove_products_with_ones()
        self.dropouts = remove_dropout(graph)

        self.weights = random_weights(graph)
        self._generator = torch.Generator().manual_seed(0)
        self._pairs = [self._random_pairs(nodes) for nodes in _NODE_COUNTS]
        self._samples = [self._sample(nodes, pairs) for nodes, pairs in zip(_NODE_COUNTS, self._pairs, strict=True)]
        self._run_for_patterns()

    @property
    def is_sparse(self) -> bool:
        return "pairs" in self._roles.values()

    def check_adjacency(self) -> None:
        roles = Counter(self._roles.values())
        require(max(roles.values(), default=0) <= 1, "its heads attend over different graphs")
        require(set(roles) in _ADJACENCIES, "its edges are neither a dense mask nor a sparse matrix that is fed")

    def difference(self, model: torch.nn.Module, result: Node) -> float:
        """How far from the step `result` a `model` is that has this trial's weights."""
        self.graph.run(self._samples, self.weights)
        differences = []
        for x, pairs, expected in zip(self.features.samples, self._pairs, result.samples, strict=True):
            rows = x.flatten(0, -2)
            starts = range(0, len(rows), x.size(-2))
            edge_index = torch.cat([pairs.flip(1).T + start for start in starts], 1)
            with torch.no_grad(), overriding(backend="reference"):
                found = model(rows, edge_index)
            differences.append(largest_difference({OUTPUT: found.flatten()}, {OUTPUT: expected.flatten()})[0])
        return max(differences)

    def _find_adjacency(self) -> dict[Node, str]:
        """The inputs that hold the edges, each with its role."""
        roles = {}
        for node in self.graph.inputs.values():
            sparse_part = part_of_sparse_matrix(node)
            if sparse_part is not None:
                roles[node] = sparse_part
        for node in self.graph.live():
            for given, other in itertools.permutations(node.args if node.calls("add", "multiply") else [], 2):
                while given.calls(*RESHAPES):
                    given = given.args[0]
                if given.kind != "input" or given is self.features:
                    continue
                if node.calls("multiply") and other.calls("dense_at"):
                    roles[given] = "values"
                elif node.calls("add") and self._is_square(given):
                    roles[given] = "mask"
        return roles

    def _is_square(self, given: Node) -> bool:
        shape = self.graph.description.inputs[given.target].shape or []
        return len(shape) in (2, 3) and all(isinstance(size, str) or size == self._stated_nodes for size in shape[-2:])

    def _remove_products_with_ones(self) -> None:
        """The sparse variant puts the nodes' scores on the edges by multiplying the matrix with them."""
        for node in self.graph.live():
            for values, other in itertools.permutations(node.args if node.calls("multiply") else [], 2):
                if self._roles.get(values) == "values" and other.calls("dense_at"):
                    self.graph.replace(node, other)

    def _random_pairs(self, nodes: int) -> Tensor:
        """Sorted rows of (receiver, sender), with every loop."""
        is_edge = torch.rand(nodes, nodes, generator=self._generator) < 0.3
        return is_edge.fill_diagonal_(True).nonzero()

    def _sample(self, nodes: int, pairs: Tensor) -> dict[str, Tensor]:
        mask = torch.full((nodes, nodes), -1e9).index_put_(tuple(pairs.T), torch.zeros(()))
        by_role = {"pairs": pairs, "values": torch.ones(len(pairs)), "shape": torch.tensor([nodes, nodes])}
        sample = {self.features.target: torch.randn([*self._batch, nodes, int(self._width)], generator=self._generator)}
        for node, role in self._roles.items():
            if role == "mask":
                batch = (self.graph.description.inputs[node.target].shape or [])[:-2]
                sample[node.target] = mask.repeat(*(size if isinstance(size, int) else 1 for size in batch), 1, 1)
            else:
                sample[node.target] = by_role[role]
        return sample

    def _run_for_patterns(self) -> None:
        """A step that fails, or reads another input, is left without samples, as is all that follows it."""
        graph = self.graph
        graph.feed(self._samples, self.weights)
        nodes = graph.call("size", self.features, -2)
        for node in graph.live():
            if node.kind != "function" or node.calls(*RANDOM_STEPS) or not all(each.samples for each in node.inputs):
                continue
            if node.calls("reshape_rows") and isinstance(node.args[1], list):
                node.args[1] = self._opened(node.args[1], node.args[0], nodes)
            elif node.target.startswith("sparse_"):
                self._open_sparse_sizes(node, nodes)
            elif node.calls("dense_at") and node.args[1].rank == 3 and set(node.args[1].rows) == {1}:
                node.args[1] = graph.call("take_at", node.args[1], 0, 0)  # The matrix had a batch axis of 1 too.
            graph.evaluate(node)
            if node.is_float and is_projection(node):
                # Deep in a model, the nodes may be all alike or all 0, and would then prove no pattern.
                node.samples = [torch.randn(sample.shape, generator=self._generator) for sample in node.samples]

    def _open_sparse_sizes(self, node: Node, nodes: Node) -> None:
        stated = self._stated_nodes
        for position, arg in enumerate(node.args):
            is_constant = isinstance(arg, Node) and arg.kind == "tensor" and arg.rank == 1 and not arg.is_float
            if is_constant and arg.samples[0].tolist() in ([stated, stated], [1, stated, stated]):
                node.args[position] = self.graph.call("sizes_as_tensor", [nodes, nodes], arg)
        if node.calls("sparse_matmul") and node.args[2] == stated:
            node.args[2] = nodes

    def _opened(self, sizes: list[Node | int], tensor: Node, nodes: Node) -> list[Node | int]:
        """A reshape's `sizes` with the count of `nodes` in place of the stated one, where that makes `tensor` fit.

        At the stated size that changes nothing, even if a width is mistaken for the count.
        """
        if not isinstance(self._stated_nodes, int) or len(sizes) > _MAX_RANK:
            return sizes
        opened: dict[Node | int, Node] = {}
        for graphs in (*self._batch, 1):
            opened[graphs * self._stated_nodes] = self.graph.call("size_arithmetic", "*", graphs, nodes)
        # Nodes come ahead of channels, so the first axes are tried first.
        choices = itertools.product(*((opened.get(size, size), size) for size in sizes))
        for choice in (sizes, *map(list, choices)):
            if _fits(choice, tensor):
                return choice
        return sizes


def _fits(sizes: list[Node | int], tensor: Node) -> bool:
    for sample, count in enumerate(tensor.numel):
        known = math.prod(size if isinstance(size, int) else size.samples[sample] for size in sizes)
        if known != count and not (known < 0 and count % known == 0):  # One size may be -1.
            return False
    return True


def is_projection(node: Node) -> bool:
    """Whether `node` is a product with stored numbers."""
    return node.calls("conv2d", "matrix_product") and unmoved(node.args[1]).kind == "tensor"


def unmoved(node: Node) -> Node:
    """`unshaped`, which also looks through a transposition that leaves each element in its place."""
    node = unshaped(node)
    while node.calls("permute") and node.is_tensor and isinstance(node.args[1], list):
        long_axes = [axis % node.rank for axis in node.args[1] if node.args[0].samples[0].size(axis) > 1]
        if long_axes != sorted(long_axes):
            break
        node = unshaped(node.args[0])
    return node


def _remove_identities(graph: StepGraph) -> None:
    """Checks of a shape, stopped gradients, and the sorting of edges that are sorted."""
    for node in graph.live():
        if node.calls("checked_input", "detach") or (node.calls("gather") and node.args[1].calls("sparse_order")):
            graph.replace(node, node.args[0])


def _remove_neutral_numbers(graph: StepGraph) -> None:
    """`x + 0`, as Python's `sum` writes it, and `x * 1` or `x / 1`, as a temperature of 1 does.

    A factor of 1 stays between a pooling and the next projection, where it may be the mean of a single head.
    """
    fed: set[Node] = set()
    pooled: set[Node] = set()
    for node in graph.live():
        if node.calls("size", "shape_of"):
            continue
        if node.kind == "input" or not fed.isdisjoint(node.inputs):
            fed.add(node)
        if node.calls("conv2d", "matrix_product", "sparse_matmul"):
            if node.args[1] in fed:  # A projection has its kernel there.
                pooled.add(node)
        elif not pooled.isdisjoint(node.inputs):
            pooled.add(node)

        if node.calls("add"):
            _skip_operand(graph, node, 0)
        elif node.calls("multiply", "tf_divide") and node not in pooled:
            _skip_operand(graph, node, 1)


def _skip_operand(graph: StepGraph, node: Node, neutral: int) -> None:
    """Replace `node` by one of its operands, if the other is the constant scalar `neutral`."""
    orders = [node.args] if node.calls("tf_divide") else [node.args, node.args[::-1]]
    for kept, other in orders:
        if graph.number(other) == neutral and other.kind == "tensor" and not graph.tensors[other.target]["shape"]:
            graph.replace(node, kept)
            return


def _find_features(graph: StepGraph) -> Node:
    """The input that the first product reads."""
    first = [node for node in graph.live() if node.calls("conv2d", "matrix_product")][:1]
    for node in ancestors(first):
        if node.kind != "input":
            continue
        spec = graph.description.inputs[node.target]
        shape = spec.shape or []
        if spec.dtype == "float32" and len(shape) in (2, 3) and isinstance(shape[-1], int) and all(shape):
            return node
    raise NotUnderstood("it does not begin with a projection of a float32 placeholder of [nodes, features]")
