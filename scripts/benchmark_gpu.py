"""Time and peak memory of a training step: PyG's attention layers against their `from_pyg` copies, on a GPU."""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch_geometric.nn
from torch import Tensor

import torchgat.nn
from torchgat.kernels.cuda.support import has_kernel
from torchgat.kernels.operands import Operands

LAYERS = ("GATv2Conv", "GATConv", "TransformerConv")
Step = Callable[[], tuple[Tensor, ...]]


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def graphs(nodes: int, edges: int, device: torch.device) -> dict[str, Tensor]:
    """In the second, the k-th node's degree falls as k^(-3/4), on both ends."""
    uniform = torch.randint(nodes, (2, edges), device=device)
    skewed = (torch.rand(2, edges, device=device) ** 4 * nodes).long().clamp(max=nodes - 1)
    return {"uniform": uniform, "power law": skewed}


def training_step(layer: torch.nn.Module, x: Tensor, edges: list[Tensor], d_output: Tensor) -> Step:
    """`edges` holds the index, and any features. The step returns the output, then the gradients."""

    def step() -> tuple[Tensor, ...]:
        output = layer(x, *edges)
        return output.detach(), *torch.autograd.grad(output, [x, *layer.parameters()], d_output)

    return step


def measure(step: Step, calls: int) -> Cost:
    """The fastest call, and the most memory allocated beyond the inputs and the weights."""
    best, before = float("inf"), torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(calls):
        torch.cuda.synchronize()
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        best = min(best, time.perf_counter() - start)
    return Cost(best, torch.cuda.max_memory_allocated() - before)


def largest_difference(ours: Step, theirs: Step) -> float:
    """In the output or the input's gradient, relative to that tensor's largest entry."""
    pairs = zip(ours()[:2], theirs()[:2], strict=True)
    return float(
        torch.stack([(found - expected).abs().max() / expected.abs().max() for found, expected in pairs]).max()
    )


def print_table(options: argparse.Namespace, device: torch.device) -> None:
    torch.manual_seed(0)
    x = torch.randn(options.nodes, options.inputs, device=device, requires_grad=True)
    d_output = torch.randn(options.nodes, options.heads * options.channels, device=device)
    print("| layer | graph | torchgat | PyG | speed over PyG | torchgat peak | PyG peak | share | difference |")
    print("|---" * 9 + "|")
    for graph, edge_index in graphs(options.nodes, options.edges, device).items():
        edges = [edge_index]
        if options.edge_features:
            edges.append(torch.randn(options.edges, options.edge_features, device=device))
        for name in LAYERS:
            kind = getattr(torch_geometric.nn, name)
            layer = kind(options.inputs, options.channels, options.heads, edge_dim=options.edge_features or None)
            layer.to(device)
            steps = [training_step(each, x, edges, d_output) for each in (torchgat.nn.from_pyg(layer), layer)]
            difference = largest_difference(*steps)  # Also compiles the kernels.
            ours, theirs = (measure(step, options.calls) for step in steps)
            print(
                f"| {name} | {graph} | {ours.seconds * 1e3:.2f} ms | {theirs.seconds * 1e3:.2f} ms "
                f"| {theirs.seconds / ours.seconds:.1f}x | {ours.peak_bytes / 1e6:.0f} MB "
                f"| {theirs.peak_bytes / 1e6:.0f} MB | 1/{theirs.peak_bytes / ours.peak_bytes:.1f} | {difference:.0e} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"nodes": 100_000, "edges": 5_000_000, "inputs": 64, "heads": 8, "channels": 16, "edge_features": 0}
    for name, default in (defaults | {"calls": 10}).items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "torch sees no CUDA device. For the CPU, run scripts/benchmark.py.\n")
    rows, ends = torch.empty(1, options.heads, options.channels, device="cuda"), torch.empty(0)
    if not has_kernel(Operands(rows, rows, None, ends, ends, None, None, None)):
        parser.exit(1, "The Triton kernels cannot run here; docs/gpu.md lists what they need.\n")

    print(", ".join(f"{getattr(options, name):,} {name}" for name in defaults))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, forward + backward, best of {options.calls}\n")
    print_table(options, rows.device)


if __name__ == "__main__":
    main()
