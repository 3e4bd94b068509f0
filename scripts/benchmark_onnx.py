"""One exported GATv2 layer in onnxruntime, against PyG's own export of its layer. Prints a Markdown table."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch_geometric.nn import GATv2Conv

import torchgat

NODES, EDGES, INPUTS, HEADS, CHANNELS = 20_000, 200_000, 128, 8, 16


def export_all(folder):
    theirs = GATv2Conv(INPUTS, CHANNELS, heads=HEADS, add_self_loops=False, bias=False).eval()
    ours = torchgat.nn.GATv2Conv(INPUTS, HEADS, CHANNELS, activation=None, use_bias=False)
    ours.load_state_dict(
        {"query.weight": theirs.lin_r.weight, "sender.weight": theirs.lin_l.weight, "attention": theirs.att[0]}
    )
    paths = {name: Path(folder, f"{i}.onnx") for i, name in enumerate(("PyG", "portable", "for onnxruntime"))}
    torch.onnx.export(
        theirs,
        (torch.randn(30, INPUTS), torch.randint(30, (2, 70))),
        paths["PyG"],
        input_names=["x", "edge_index"],
        dynamic_shapes=({0: "nodes"}, {1: "edges"}),
        opset_version=18,
        verbose=False,
    )
    torchgat.export_onnx(ours, paths["portable"])
    torchgat.export_onnx(ours, paths["for onnxruntime"], optimize_for="onnxruntime")
    return paths


def graphs():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((NODES, INPUTS), np.float32)
    popularity = 1 / np.arange(1, NODES + 1)
    receivers = {
        "uniform": rng.integers(NODES, size=EDGES),
        "power law": rng.choice(NODES, EDGES, p=popularity / popularity.sum()),
    }
    return {
        kind: {"x": x, "edge_index": np.stack([rng.integers(NODES, size=EDGES), r])} for kind, r in receivers.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=3, help="the best of this many counts")
    calls = parser.parse_args().calls
    with tempfile.TemporaryDirectory() as folder:
        paths = export_all(folder)
        print("| graph | threads | PyG | portable | for onnxruntime |\n|---|---|---|---|---|")
        for kind, graph in graphs().items():
            for threads in (1, 2):
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = threads
                best, results = {}, []
                for name, path in paths.items():
                    session, times = onnxruntime.InferenceSession(path, options), []
                    for _ in range(calls):
                        start = time.perf_counter()
                        (result,) = session.run(None, graph)
                        times.append(time.perf_counter() - start)
                    best[name] = min(times)
                    results.append(result)
                    np.testing.assert_allclose(result, results[0], atol=1e-4)
                cells = [
                    f"{1e3 * t:.0f} ms" + f", {best['PyG'] / t:.1f}x" * (name != "PyG") for name, t in best.items()
                ]
                print(f"| {kind} | {threads} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
