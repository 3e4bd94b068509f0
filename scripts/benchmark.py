"""Time torchgat's GATv2 layer against PyG's, and against a floor that does no attention at all.

The floor is the layer's two projections plus torch's CSR matrix product on a prebuilt matrix.
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch_geometric.nn
from torch import Tensor

import torchgat.nn


class Contender(NamedTuple):
    run: Callable[[Tensor], Tensor]
    parameters: list[Tensor]


def contenders(options: argparse.Namespace) -> dict[str, Contender]:
    """Each maps the node features to the layer's output, on one uniformly random graph."""
    nodes, inputs, heads, channels = options.nodes, options.inputs, options.heads, options.channels
    edge_index = torch.randint(nodes, (2, options.edges))
    # No self loops in PyG and no output activation here, so that the two do the same work.
    ours = torchgat.nn.GATv2Conv(inputs, num_heads=heads, per_head_channels=channels, activation=None)
    pyg = torch_geometric.nn.GATv2Conv(inputs, channels, heads=heads, add_self_loops=False)
    projections = torch.nn.ModuleList(torch.nn.Linear(inputs, heads * channels) for _ in range(2))
    with warnings.catch_warnings(action="ignore"):  # CSR tensors are "in beta".
        matrix = torch.sparse_coo_tensor(edge_index.flip(0), torch.ones(options.edges), (nodes, nodes))
        matrix = matrix.to_sparse_csr()
    return {
        "torchgat": Contender(lambda x: ours(x, edge_index), list(ours.parameters())),
        "PyG": Contender(lambda x: pyg(x, edge_index), list(pyg.parameters())),
        "floor": Contender(lambda x: matrix @ projections[0](x) + projections[1](x), list(projections.parameters())),
    }


def best_seconds(steps: dict[str, Callable[[], object]], rounds: int, calls: int) -> dict[str, float]:
    """The fastest call of each step. They take turns, so that a busy spell does not fall on one alone."""
    best = dict.fromkeys(steps, float("inf"))
    for _ in range(rounds):
        for name, step in steps.items():
            for _ in range(calls):
                start = time.perf_counter()
                step()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"nodes": 20_000, "edges": 200_000, "inputs": 64, "heads": 8, "channels": 16}
    for name, default in (defaults | {"rounds": 3, "calls": 5}).items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    options = parser.parse_args()

    torch.manual_seed(0)
    x = torch.randn(options.nodes, options.inputs, requires_grad=True)
    d_output = torch.randn(options.nodes, options.heads * options.channels)
    layers = contenders(options)

    def infer(layer: Contender) -> Callable[[], object]:
        return torch.no_grad()(lambda: layer.run(x))

    def train(layer: Contender) -> Callable[[], object]:
        return lambda: torch.autograd.grad(layer.run(x), [x, *layer.parameters], d_output)

    print(", ".join(f"{getattr(options, name):,} {name}" for name in defaults))
    load = f", load {os.getloadavg()[0]:.2f} at the start" if hasattr(os, "getloadavg") else ""
    print(f"{torch.get_num_threads()} threads, best of {options.rounds * options.calls}{load}\n")
    print("| pass | torchgat | PyG | floor | speed over PyG | time over floor |\n|---|---|---|---|---|---|")
    for label, make_step in (("forward", infer), ("forward + backward", train)):
        steps = {name: make_step(layer) for name, layer in layers.items()}
        best = best_seconds(steps, options.rounds, options.calls)
        times = " | ".join(f"{seconds * 1e3:.2f} ms" for seconds in best.values())
        ours = best["torchgat"]
        print(f"| {label} | {times} | {best['PyG'] / ours:.1f}x | {ours / best['floor']:.2f}x |")


if __name__ == "__main__":
    main()
