"""Reproduce the accuracy table of docs/training.md.

    python scripts/reproduce.py --root data                 # Everything.
    python scripts/reproduce.py --root data cora --runs 3

A recipe's runs differ in their seed and, where the data has several splits or folds, in those too. Each run's test
score is that of the epoch that its validation chose. PyG downloads the citation graphs and MUTAG if need be.
Minesweeper and Tolokers are read from ROOT/heterophilous/NAME.npz, the files of yandex-research/heterophilous-graphs.
"""

import argparse
import contextlib
import io
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

import torchgat
from torchgat import nn
from torchgat.cli.training import run

Scores = dict[str, float]


def fit_and_test(flags: list[str], seed: int, folder: Path) -> Scores:
    flags = [*flags, "--seed_everything", str(seed)]
    flags += ["--trainer.default_root_dir", str(folder), "--trainer.enable_progress_bar", "false"]
    with contextlib.redirect_stdout(io.StringIO()):
        best = run(["fit", *flags])
        return best | run(["test", "--ckpt_path", str(folder / "version_0" / "best.ckpt")])


def packaged_config(name: str, seed: int, root: str, folder: Path) -> Scores:
    flags = ["--config", name, "--data.root", root]
    if name == "mutag":
        flags += ["--data.split_index", str(seed % 10)]
    return fit_and_test(flags, seed, folder)


def citation_links(name: str, seed: int, root: str, folder: Path) -> Scores:
    """As in Kipf and Welling (2016), a tenth of the links is hidden for testing and a twentieth for validation."""
    flags = ["--data.dataset", name, "--data.root", root, "--data.task", "links", "--data.split_seed", str(seed)]
    return fit_and_test(flags, seed, folder)


def heterophilous(name: str, flags: list[str], seed: int, root: str, folder: Path) -> Scores:
    """A graph of Platonov et al. (2023), which lists each edge once and has ten splits."""
    with np.load(Path(root, "heterophilous", f"{name}.npz")) as file:
        masks = {f"{split}_mask": file[f"{split}_masks"][seed % 10] for split in ("train", "val", "test")}
        np.savez(folder / "g.npz", x=file["node_features"], edge_index=file["edges"].T, y=file["node_labels"], **masks)
    return fit_and_test([*flags, "--data.npz", str(folder / "g.npz"), "--data.undirected", "true"], seed, folder)


def cora_tables(preset: str, seed: int, root: str, folder: Path) -> Scores:
    """Cora as a user's own tables would hold it: with no splits, and with no setting but the preset."""
    from torch_geometric.datasets import Planetoid

    graph = Planetoid(root, "Cora")[0]
    words = {f"word{number}": column for number, column in enumerate(graph.x.numpy().T)}
    nodes = {"id": np.arange(graph.num_nodes), "label": graph.y.numpy(), **words}
    edges = dict(zip(("source", "target"), graph.edge_index.numpy(), strict=True))
    fitted = torchgat.fit(
        data={"nodes": pa.table(nodes), "edges": pa.table(edges), "split_seed": seed},
        model={"preset": preset},
        trainer={"enable_checkpointing": False, "enable_progress_bar": False},
        seed_everything=seed,
    )
    return fitted.metrics | fitted.test()


def mutag_folds(preset: str, seed: int, root: str, folder: Path) -> Scores:
    flags = ["--data.dataset", "TUDataset/MUTAG", "--data.root", root, "--model.preset", preset]
    return fit_and_test([*flags, "--data.folds", "10", "--data.split_index", str(seed % 10)], seed, folder)


def write_dictionary_lookup(path: Path, k: int, count: int) -> None:
    """The task of Brody, Alon and Yahav (2022). Each of a graph's k queries is joined to all of its k entries.

    An entry has a key and a value, and a query a key alone. Its label is the value of the entry with that key.
    """
    rng = np.random.default_rng(0)
    values = rng.permuted(np.tile(np.arange(k), (count, 1)), axis=1)
    x = np.zeros((count, 2 * k, 2 * k), np.float32)  # Queries, then entries; a one-hot key, then a one-hot value.
    x[:, :, :k] = np.tile(np.eye(k), (2, 1))
    x[:, k:, k:] = np.eye(k)[values]
    edges = np.stack([np.tile(np.arange(k, 2 * k), k), np.repeat(np.arange(k), k)])
    y = np.concatenate([values, np.full_like(values, -1)], 1).ravel()
    batch = np.repeat(np.arange(count), 2 * k)
    np.savez(
        path,
        x=x.reshape(-1, 2 * k),
        edge_index=np.concatenate([edges + 2 * k * graph for graph in range(count)], 1),
        batch=batch,
        y=y,
        train_mask=batch % 10 > 1,
        val_mask=batch % 10 == 1,
        test_mask=batch % 10 == 0,
    )


class LookupModel(torch.nn.Module):
    """As in that paper: an embedding of each node, one attention layer with one head, and a linear classifier."""

    def __init__(self, conv: Callable[..., torch.nn.Module], k: int, width: int = 128) -> None:
        super().__init__()
        self.embed = nn.Dense(2 * k, width, activation="relu")
        torch.nn.init.normal_(self.embed.weight)  # As for an embedding table. From small weights some seeds stall.
        self.conv = conv(width, 1, width, activation=None)  # With a ReLU here, some seeds stall too.
        self.classify = nn.Dense(width, k)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.classify(self.conv(self.embed(x), edge_index))


def dictionary_lookup(conv: Callable[..., torch.nn.Module], seed: int, root: str, folder: Path) -> Scores:
    write_dictionary_lookup(folder / "lookup.npz", k=10, count=1000)
    torch.manual_seed(seed)
    fitted = torchgat.fit(
        data={"npz": folder / "lookup.npz"},
        model={"init_from": LookupModel(conv, k=10), "learning_rate": 0.001},
        trainer={"max_epochs": 40, "enable_checkpointing": False, "enable_progress_bar": False},
        seed_everything=False,
    )
    return fitted.metrics | fitted.test()


@dataclass(frozen=True)
class Recipe:
    """`scores` takes a seed, the folder of the data and a scratch folder."""

    scores: Callable[[int, str, Path], Scores]
    metric: str = "accuracy"


RECIPES = {
    "minesweeper": Recipe(partial(heterophilous, "minesweeper", []), "auroc"),
    "tolokers": Recipe(partial(heterophilous, "tolokers", []), "auroc"),
    "minesweeper-deep": Recipe(partial(heterophilous, "minesweeper", ["--config", "deep"]), "auroc"),
    "cora-links": Recipe(partial(citation_links, "Cora"), "auroc"),
    "citeseer-links": Recipe(partial(citation_links, "CiteSeer"), "auroc"),
    "cora-tables": Recipe(partial(cora_tables, "standard")),
    "cora-tables-plain": Recipe(partial(cora_tables, "plain")),
    "mutag-defaults": Recipe(partial(mutag_folds, "standard")),
    "mutag-plain": Recipe(partial(mutag_folds, "plain")),
    **{name: Recipe(partial(packaged_config, name)) for name in ("cora", "citeseer", "pubmed", "mutag")},
    "lookup-gatv2": Recipe(partial(dictionary_lookup, nn.GATv2Conv)),
    "lookup-gat": Recipe(partial(dictionary_lookup, nn.GATConv)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipes", nargs="*", metavar="RECIPE", help=f"any of {', '.join(RECIPES)}; all by default")
    parser.add_argument("--root", default="data", help="a writable folder with the data")
    parser.add_argument("--runs", type=int, default=10, help="seeds from 0, for each recipe")
    options = parser.parse_args()
    if unknown := set(options.recipes) - set(RECIPES):
        parser.error(f"no such recipe: {', '.join(sorted(unknown))}")
    if options.runs < 1:
        parser.error("--runs: expected a whole number from 1")
    print(
        "| recipe | metric | test, % | lowest | highest | validation, % |",
        "|---" * 6 + "|",
        sep="\n",
    )
    for name in options.recipes or RECIPES:
        recipe, tests, validations = RECIPES[name], [], []
        for seed in range(options.runs):
            with tempfile.TemporaryDirectory() as folder:
                scores = recipe.scores(seed, options.root, Path(folder))
            tests.append(100 * scores[f"test_{recipe.metric}"])
            validations.append(100 * scores[f"val_{recipe.metric}"])
            print(f"{name}, seed {seed}: validation {validations[-1]:.1f}, test {tests[-1]:.1f}", file=sys.stderr)
        spread = statistics.stdev(tests) if len(tests) > 1 else float("nan")
        print(
            f"| `{name}` | {recipe.metric} | {statistics.mean(tests):.2f} ± {spread:.2f} "
            f"| {min(tests):.1f} | {max(tests):.1f} | {statistics.mean(validations):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
