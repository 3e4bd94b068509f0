"""The table that `predict` writes."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

from torch import Tensor

from torchgat.atomic import atomic_write
from torchgat.errors import InputError


def check_table_path(path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise InputError(f"--output: expected a .csv file, found {path}")


def write_predictions(batches: Iterable[Mapping[str, Tensor]], num_classes: int, path: Path) -> None:
    """One line per node: its id, its likeliest class and each class's probability."""
    with atomic_write(path) as scratch, scratch.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "prediction", *(f"probability_{label}" for label in range(num_classes))])
        for batch in batches:
            for row, probabilities in zip(batch["rows"].tolist(), batch["probabilities"].numpy(), strict=True):
                table.writerow([row, probabilities.argmax(), *probabilities])
