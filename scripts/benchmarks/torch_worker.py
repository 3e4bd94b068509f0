"""Measures the named contenders on each graph of a folder, into its costs.json."""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks.contenders import CONTENDERS, steps
from benchmarks.measure import costs
from benchmarks.workloads import Workload


def measure_graph(path: Path, names: list[str]) -> dict[str, dict[str, float]]:
    with np.load(path) as arrays:
        x, edge_index = torch.tensor(arrays["x"]), torch.tensor(arrays["edge_index"])
        graph = Workload(path.stem, x, edge_index, *arrays["shape"].tolist())
    torch.compiler.reset()  # Or the limit on recompiling would leave the later graphs uncompiled.
    layers = {name: steps(CONTENDERS[name](graph), graph) for name in names}
    return costs(*({name: pair[part] for name, pair in layers.items()} for part in range(2)))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    results = [measure_graph(path, sys.argv[2:]) for path in sorted(folder.glob("*.npz"))]
    (folder / "costs.json").write_text(json.dumps(results))
