"""Benchmark torchgat on the CPU: one GATv2 layer against its peers, then the checks of other layers and limits."""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import psutil
import torch
from benchmarks import checks, comparison, report
from benchmarks.workloads import WORKLOADS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
PAGE_PLOT = "images/benchmark.png"
MARKER = "<!-- benchmark -->\n"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, names, what in (
        ("--graphs", WORKLOADS, "rows of the table"),
        ("--peers", comparison.PEERS, "columns beside torchgat, PyG and the floor"),
        ("--checks", checks.CHECKS, "checks after the table"),
    ):
        parser.add_argument(flag, nargs="*", choices=names, default=list(names), help=f"{what}; all by default")
    parser.add_argument("--data", type=Path, help="holds Planetoid/Cora and TUDataset/MUTAG; else random stand-ins")
    parser.add_argument("--tf-python", help="the python of an environment with tensorflow-gnn")
    parser.add_argument("--plot", type=Path, default="benchmark.png", help="default %(default)s")
    parser.add_argument("--update-docs", action="store_true", help=f"replace the figures and plot of {PAGE.name}")
    return parser.parse_args()


def seconds_of_others() -> float:
    """CPU time used so far by everything but this process and its children, a hypervisor included."""
    machine, own = psutil.cpu_times(), os.times()
    busy = sum(getattr(machine, name, 0) for name in ("user", "nice", "system", "steal"))
    return busy - own.user - own.system - own.children_user - own.children_system


def sections(options: argparse.Namespace) -> Iterator[str]:
    """The report in Markdown, a piece at a time as it is measured."""
    start, others = time.perf_counter(), seconds_of_others()
    yield f"torch {torch.__version__}, PyG {version('torch-geometric')}, {torch.get_num_threads()} threads."
    if options.graphs:
        with tempfile.TemporaryDirectory() as folder:
            results = comparison.compare(options.graphs, options.peers, options.data, options.tf_python, Path(folder))
        yield f"\n{report.table(results)}"
        report.plot(results, PAGE.parent / PAGE_PLOT if options.update_docs else options.plot)
        yield f"\n![The table as bars]({PAGE_PLOT if options.update_docs else options.plot})"
    if options.checks:
        yield "\n| check | result |\n|---|---|"
    for name in options.checks:
        for label, result in checks.CHECKS[name](options.data):
            yield f"| {label} | {result} |"
    share = (seconds_of_others() - others) / (time.perf_counter() - start) / (os.cpu_count() or 1)
    yield f"\nOther work took {max(share, 0):.0%} of the machine during this run."


def main() -> None:
    options, printed = parse_options(), []
    for section in sections(options):
        print(section, flush=True)
        printed.append(section)
    if options.update_docs:
        before, _, after = PAGE.read_text().split(MARKER)
        PAGE.write_text(MARKER.join([before, "\n".join(["", *printed, "", ""]), after]))


if __name__ == "__main__":
    main()
