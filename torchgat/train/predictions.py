"""The table that `predict` writes."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from torchgat.atomic import atomic_write
from torchgat.errors import InputError
from torchgat.train.objectives import Objective


def check_table_path(path: Path, sources: Iterable[str]) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--output: expected a .csv or .parquet file, found {path}")
    if path.exists() and any(Path(source).exists() and path.samefile(source) for source in sources):
        raise InputError(f"--output: {path} is one of the data's own files; choose another")


def gathered(batches: list[Any], trainer: Trainer) -> list[Any]:
    """In the first process the batches of all, and in the others none."""
    if trainer.world_size == 1:
        return batches
    shares: list[Any] = [[]] * trainer.world_size
    torch.distributed.gather_object(batches, shares if trainer.is_global_zero else None)
    return [batch for share in shares for batch in share]


def write_predictions(
    batches: Sequence[tuple[Tensor, Tensor]], ids: dict[str, np.ndarray], objective: Objective, path: Path
) -> None:
    """One line per row of the source, in its order, from `batches` of positions and their scores."""
    import pyarrow.csv
    import pyarrow.parquet

    if not batches:
        raise InputError(f"{path} was not written: there is nothing to predict")
    positions, order = torch.cat([positions for positions, _ in batches]).sort()
    scores = torch.cat([scores for _, scores in batches])[order]
    columns: dict[str, Any] = {name: column[positions.numpy()] for name, column in ids.items()}
    table = pyarrow.table(columns | objective.columns(scores))
    with atomic_write(path) as scratch:
        if path.suffix.lower() == ".csv":
            pyarrow.csv.write_csv(table, scratch)
        else:
            pyarrow.parquet.write_table(table, scratch)
