"""Which rows are for training, validation and testing, so that those that a model was trained on are not scored later.

Draws go by `lots`, a distinct random number for each row, which follows from its id.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchgat.data.config import DataConfig
from torchgat.data.graphs import GraphData, Labels
from torchgat.data.row_ids import hash_rows, row_keys
from torchgat.errors import InputError
from torchgat.spec.keys import SPLITS, is_edge_set
from torchgat.spec.recipe import Cut, SplitOptions, SplitRecord

SPLIT_FLAGS = SplitOptions.__struct_fields__
# A held-out link is missing from the graph too, so fewer are.
_FOR_LINKS = SplitOptions(val_fraction=0.05, test_fraction=0.1)
_SAMPLE_SIZE = 64
# Unrelated data may use the same ids, but then its labels agree only by chance.
_LEAST_AGREEMENT = 0.75


@dataclass(frozen=True)
class Splits:
    """The sorted row numbers of each split, and how to find them again."""

    rows: dict[str, Tensor]
    record: SplitRecord
    is_arbitrary: bool  # Neither the data, the flags nor a trained model had any say in them.


def choose_splits(data: GraphData, labels: Labels, config: DataConfig, stored: SplitRecord | None) -> Splits:
    """`stored` is the record of a trained model. It holds for that model's own data, also if reordered or edited."""
    every_key = row_keys(data, labels.piece)
    known = labels.known.numpy()
    keys, marks = every_key[known], _marks(labels)[known]
    if labels.piece in data.ends:  # Edges that share a key need not share their label.
        keys = hash_rows(keys, marks)
    if stored is not None and not _agrees(stored, keys, marks):
        stored = None
    options = _options(config, stored, _FOR_LINKS if labels.kind == "links" else SplitOptions())
    lots = torch.from_numpy(hash_rows(every_key, np.full(len(every_key), options.split_seed % 2**63)))
    by_time = labels.piece in data.times
    if by_time and options.folds is not None:
        raise InputError("data.folds: would train on later rows than it tests; leave out the folds or the time column")
    if by_time:
        lots = _latest_first(data.times[labels.piece])

    record = SplitRecord(options, _sample(keys, marks), by_time=by_time)
    if options.folds is not None:
        record = record.replace(checksum=int(np.bitwise_xor.reduce(hash_rows(keys, marks))))
    else:
        record = record.replace(drawn=tuple(split for split in SPLITS if split not in data.masks))
    if stored is not None and _is_alike(stored, record):
        cuts = _moved_on(stored.cuts, labels.known, data.masks, lots, options) if by_time else stored.cuts
        record = record.replace(cuts=cuts)
    elif stored is not None:
        warnings.warn(
            f"{data.name}: the model was trained on these labels under another split, "
            "so its scores may include rows that it was trained on",
            stacklevel=2,
        )

    if options.folds is not None:
        rows = fold_rows(labels, lots, options.folds, options.split_index)
    else:
        rows, cuts = split_rows(labels.known, data.masks, lots, options, record.cuts)
        record = record.replace(cuts=cuts)
    is_asked_for = _asks_for_fractions(config) or config.folds is not None or by_time
    if labels.kind == "links":  # If all were scored, none would be left to carry messages.
        is_asked_for = True
    return Splits(rows, record, is_arbitrary=not (data.masks or is_asked_for or stored))


def split_rows(
    labelled: Tensor, masks: Mapping[str, Tensor], lots: Tensor, options: SplitOptions, earlier: Mapping[str, Cut]
) -> tuple[dict[str, Tensor], dict[str, Cut]]:
    """The sorted row numbers of each split, among the rows where `labelled` [N] is true.

    A "val" or "test" split without a mask is drawn, as its fraction of the labelled rows, from those that no mask uses
    or else from the training rows. Without a "train" mask, training gets what is left. With the cuts of an `earlier`
    draw, a row's lot alone decides its split.
    """
    chosen = {split: mask & labelled for split, mask in _one_of_stacked(masks, options.split_index).items()}
    unused = labelled.clone()
    for mask in chosen.values():
        unused &= ~mask
    training = chosen.setdefault("train", unused)

    cuts = dict(earlier)
    for split, fraction in (("test", options.test_fraction), ("val", options.val_fraction)):
        if not 0 <= fraction <= 1:
            raise InputError(f"data.{split}_fraction: expected 0 to 1, found {fraction}")
        if split in chosen:
            continue
        if split not in cuts:
            count = round(fraction * int(labelled.sum()))
            from_training = int(unused.sum()) < count
            drawn = lots[training if from_training else unused].sort().values[:count]
            cuts[split] = Cut(from_training, highest=int(drawn[-1]) if len(drawn) else -1)
        pool = training if cuts[split].from_training else unused
        chosen[split] = pool & (lots <= cuts[split].highest)
        pool &= ~chosen[split]
    return {split: chosen[split].nonzero().squeeze(1) for split in SPLITS}, cuts


def _moved_on(
    stored: Mapping[str, Cut], labelled: Tensor, masks: Mapping[str, Tensor], lots: Tensor, options: SplitOptions
) -> dict[str, Cut]:
    """Cuts in time follow newer rows, so that those are trained on too. They never go back into what was trained on."""
    _, fresh = split_rows(labelled, masks, lots, options, {})
    return {split: min(cut, fresh.get(split, cut), key=lambda each: each.highest) for split, cut in stored.items()}


def fold_rows(labels: Labels, lots: Tensor, folds: int, index: int) -> dict[str, Tensor]:
    """Fold `index` for testing, the next for validation and the rest for training. Classes are spread evenly."""
    rows = labels.known.nonzero().squeeze(1)
    if not 3 <= folds <= len(rows):
        raise InputError(f"data.folds: expected 3 to {len(rows)}, the number of labels, found {folds}")
    if not 0 <= index < folds:
        raise InputError(f"data.split_index: expected a fold from 0 to {folds - 1}, found {index}")
    rows = rows[lots[rows].argsort()]
    turns = torch.arange(len(rows))
    if is_edge_set(labels.piece):  # The edges between two nodes share their lot, and stay together.
        turns = lots[rows].unique_consecutive(return_inverse=True)[1]
    elif labels.kind == "multiclass":
        rows = rows[labels.values[rows].argsort(stable=True)]
    distance = (turns - index) % folds
    chosen = {"train": distance > 1, "val": distance == 1, "test": distance == 0}
    return {split: rows[mask].sort().values for split, mask in chosen.items()}


def count_stacked(masks: Mapping[str, Tensor]) -> int:
    """How many ways of splitting the masks hold. Each is [N], or [N, K] with a column for each way."""
    return min([mask.size(1) for mask in masks.values() if mask.dim() == 2], default=1)


def _one_of_stacked(masks: Mapping[str, Tensor], index: int) -> dict[str, Tensor]:
    count = count_stacked(masks)
    if not 0 <= index < count:
        raise InputError(f"data.split_index: expected 0 to {count - 1} for this dataset, found {index}")
    return {split: (mask[:, index] if mask.dim() == 2 else mask).bool() for split, mask in masks.items()}


def _latest_first(times: Tensor) -> Tensor:
    """Lots from 0 that fall as the float64 `times` rise. A float's bits rise with its size."""
    sizes = times.abs().view(torch.int64) >> 1
    return 2**62 - torch.where(times < 0, -sizes, sizes)


def _options(config: DataConfig, stored: SplitRecord | None, defaults: SplitOptions) -> SplitOptions:
    if config.split_index == "all":
        raise InputError("data.split_index: all is for fit; a trained model has one split, and remembers it")
    options = defaults if stored is None else stored.options
    if options.folds is not None and config.folds is None and _asks_for_fractions(config):
        options = options.replace(folds=None, split_index=0)
    for flag in SPLIT_FLAGS:
        if getattr(config, flag) is not None:
            options = options.replace(**{flag: getattr(config, flag)})
    return options


def _asks_for_fractions(config: DataConfig) -> bool:
    return config.val_fraction is not None or config.test_fraction is not None


def _is_alike(first: SplitRecord, second: SplitRecord) -> bool:
    if first.by_time != second.by_time:
        return False
    return (first.options, first.drawn, first.checksum) == (second.options, second.drawn, second.checksum)


def _marks(labels: Labels) -> np.ndarray:
    """A hash of each row's label."""
    values = labels.values.numpy()
    if labels.kind == "multiclass":
        return hash_rows(values)
    return hash_rows(*values.view(np.int32).T)


def _sample(keys: np.ndarray, marks: np.ndarray) -> tuple[tuple[int, int], ...]:
    """A few rows' keys and marks. Labels take turns, or one large class would agree with any data."""
    order = np.lexsort((keys, marks))
    turn = np.arange(len(order)) - np.searchsorted(marks[order], marks[order])
    chosen = order[np.lexsort((keys[order], turn))[:_SAMPLE_SIZE]]
    return tuple(zip(keys[chosen].tolist(), marks[chosen].tolist(), strict=True))


def _agrees(stored: SplitRecord, keys: np.ndarray, marks: np.ndarray) -> bool:
    expected = dict(stored.sample)
    shared = np.isin(keys, list(expected))
    agreeing = sum(expected[key] == mark for key, mark in zip(keys[shared], marks[shared], strict=True))
    return agreeing > _LEAST_AGREEMENT * shared.sum()
