"""Which rows are for training, validation and testing."""

from collections.abc import Mapping

import torch
from torch import Tensor

from torchgat.errors import InputError

SPLITS = ("train", "val", "test")


def split_rows(
    labelled: Tensor, masks: Mapping[str, Tensor], fractions: Mapping[str, float], seed: int = 0, index: int = 0
) -> dict[str, Tensor]:
    """The sorted row numbers of each split, among the rows where `labelled` [N] is true.

    A mask is [N], or [N, K] with `index` choosing a column. A "val" or "test" split without a mask is drawn, as its
    fraction of the labelled rows, from those that no mask uses or else from the training rows. Without a "train"
    mask, training gets what is left.
    """
    choices = max([mask.size(1) for mask in masks.values() if mask.dim() == 2], default=1)
    if not 0 <= index < choices:
        raise InputError(f"data.split_index: expected 0 to {choices - 1} for this dataset, found {index}")
    chosen = {split: (mask[:, index] if mask.dim() == 2 else mask).bool() & labelled for split, mask in masks.items()}
    unused = labelled.clone()
    for mask in chosen.values():
        unused &= ~mask

    generator = torch.Generator().manual_seed(seed)
    for split in ("test", "val"):
        if not 0 <= fractions[split] < 1:
            raise InputError(f"data.{split}_fraction: expected 0 to below 1, found {fractions[split]}")
        if split in chosen:
            continue
        count = round(fractions[split] * int(labelled.sum()))
        pool = unused if int(unused.sum()) >= count else chosen.get("train", unused)
        rows = pool.nonzero().squeeze(1)
        if len(rows) < count:
            raise InputError(f"data.{split}_fraction: asks for {count} rows, but only {len(rows)} are left")
        drawn = rows[torch.randperm(len(rows), generator=generator)[:count]]
        chosen[split] = torch.zeros_like(labelled).index_fill(0, drawn, True)
        pool[drawn] = False
    chosen.setdefault("train", unused)
    return {split: chosen[split].nonzero().squeeze(1) for split in SPLITS}
