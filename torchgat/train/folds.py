"""The splits of k-fold cross-validation."""

import torch
from torch import Tensor

from torchgat.data.graphs import Labels
from torchgat.errors import InputError


def fold_rows(labels: Labels, folds: int, index: int, seed: int) -> dict[str, Tensor]:
    """Fold `index` for testing, the next for validation and the rest for training. Classes are spread evenly."""
    rows = labels.known.nonzero().squeeze(1)
    if not 3 <= folds <= len(rows):
        raise InputError(f"data.folds: expected 3 to {len(rows)}, the number of labels, found {folds}")
    if not 0 <= index < folds:
        raise InputError(f"data.split_index: expected a fold from 0 to {folds - 1}, found {index}")
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))]
    if labels.kind == "multiclass":
        rows = rows[labels.values[rows].argsort(stable=True)]
    distance = (torch.arange(len(rows)) - index) % folds
    chosen = {"train": distance > 1, "val": distance == 1, "test": distance == 0}
    return {split: rows[mask].sort().values for split, mask in chosen.items()}
