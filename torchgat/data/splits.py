"""Which rows are for training, validation and testing. Draws go by `lots`, a distinct random number for each row."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torchgat.data.graphs import Labels
from torchgat.errors import InputError

SPLITS = ("train", "val", "test")
# For each drawn split: whether it came out of the training rows, and the highest lot that it took.
Cuts = dict[str, dict[str, Any]]


def split_rows(
    labelled: Tensor,
    masks: Mapping[str, Tensor],
    lots: Tensor,
    fractions: Mapping[str, float],
    index: int = 0,
    earlier: Cuts | None = None,
) -> tuple[dict[str, Tensor], Cuts]:
    """The sorted row numbers of each split, among the rows where `labelled` [N] is true.

    A mask is [N], or [N, K] with `index` choosing a column. A "val" or "test" split without a mask is drawn, as its
    fraction of the labelled rows, from those that no mask uses or else from the training rows. Without a "train"
    mask, training gets what is left. With the cuts of an `earlier` draw, a row's lot alone decides its split.
    """
    choices = max([mask.size(1) for mask in masks.values() if mask.dim() == 2], default=1)
    if not 0 <= index < choices:
        raise InputError(f"data.split_index: expected 0 to {choices - 1} for this dataset, found {index}")
    chosen = {split: (mask[:, index] if mask.dim() == 2 else mask).bool() & labelled for split, mask in masks.items()}
    unused = labelled.clone()
    for mask in chosen.values():
        unused &= ~mask
    training = chosen.setdefault("train", unused)

    cuts = dict(earlier or {})
    for split in ("test", "val"):
        if not 0 <= fractions[split] <= 1:
            raise InputError(f"data.{split}_fraction: expected 0 to 1, found {fractions[split]}")
        if split in chosen:
            continue
        count = round(fractions[split] * int(labelled.sum()))
        from_training = cuts[split]["from_training"] if split in cuts else int(unused.sum()) < count
        pool = training if from_training else unused
        if split not in cuts:
            drawn = lots[pool].sort().values[:count]
            cuts[split] = {"from_training": from_training, "highest": int(drawn[-1]) if len(drawn) else -1}
        chosen[split] = pool & (lots <= cuts[split]["highest"])
        pool &= ~chosen[split]
    return {split: chosen[split].nonzero().squeeze(1) for split in SPLITS}, cuts


def fold_rows(labels: Labels, lots: Tensor, folds: int, index: int) -> dict[str, Tensor]:
    """Fold `index` for testing, the next for validation and the rest for training. Classes are spread evenly."""
    rows = labels.known.nonzero().squeeze(1)
    if not 3 <= folds <= len(rows):
        raise InputError(f"data.folds: expected 3 to {len(rows)}, the number of labels, found {folds}")
    if not 0 <= index < folds:
        raise InputError(f"data.split_index: expected a fold from 0 to {folds - 1}, found {index}")
    rows = rows[lots[rows].argsort()]
    if labels.kind == "multiclass":
        rows = rows[labels.values[rows].argsort(stable=True)]
    distance = (torch.arange(len(rows)) - index) % folds
    chosen = {"train": distance > 1, "val": distance == 1, "test": distance == 0}
    return {split: rows[mask].sort().values for split, mask in chosen.items()}
