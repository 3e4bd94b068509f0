"""The checks that need a process of their own."""

import sys
import time

import torch

import torchgat.nn
from benchmarks.measure import resident_bytes
from benchmarks.workloads import uniform


def large(threads: str) -> str:
    torch.set_num_threads(int(threads))
    graph = uniform(nodes=1_000_000, edges=20_000_000)
    model = torchgat.nn.GAT(64, 8, num_heads=8, per_head_channels=8, dropout=0.6, edge_dropout=0.6, add_self_loops=True)
    labels = torch.randint(8, (len(graph.x),))
    start = time.perf_counter()
    torch.nn.functional.cross_entropy(model(graph.x, graph.edge_index), labels).backward()
    return f"{resident_bytes('VmHWM') / 1e9:.1f} GB for the whole process, {time.perf_counter() - start:.0f} s"


def startup() -> str:
    graph, layer = uniform(nodes=500, edges=2000), torchgat.nn.GATv2Conv(64, 8, 16)
    start = time.perf_counter()
    layer(graph.x, graph.edge_index).sum().backward()
    return str(time.perf_counter() - start)


if __name__ == "__main__":
    print(large(sys.argv[2]) if sys.argv[1] == "large" else startup())
