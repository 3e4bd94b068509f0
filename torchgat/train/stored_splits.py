"""Splitting data so that the rows which a model was trained on are not scored later."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgat.data.graphs import GraphData
from torchgat.data.row_ids import hash_rows, row_keys
from torchgat.data.splits import fold_rows, split_rows

SPLIT_DEFAULTS = {"val_fraction": 0.2, "test_fraction": 0.2, "split_seed": 0, "split_index": 0, "folds": None}
_SAMPLE_SIZE = 64
# Unrelated data may use the same ids, but then its labels agree only by chance.
_LEAST_AGREEMENT = 0.75


class Splits(NamedTuple):
    rows: dict[str, Tensor]
    drawn: list[str]
    is_new_and_unsplit: bool
    record: dict[str, Any]  # Plain JSON, to store with the model.


def choose_splits(data: GraphData, flags: Mapping[str, Any], stored: Mapping[str, Any] | None) -> Splits:
    """`stored` is the record of a trained model. It holds for that model's own data, also if reordered or edited."""
    labels = data.labels
    assert labels is not None
    keys, known = row_keys(data, labels.piece), labels.known.numpy()
    values = labels.values.numpy()
    marks = hash_rows(values) if labels.kind == "multiclass" else hash_rows(*values.view(np.int32).T)
    if stored and not _agrees(stored["sample"], keys[known], marks[known]):
        stored = None
    asked = {name: flags[name] for name in SPLIT_DEFAULTS if flags[name] is not None}
    options: dict[str, Any] = SPLIT_DEFAULTS | (stored["options"] if stored else {}) | asked
    if "folds" not in asked and asked.keys() & {"val_fraction", "test_fraction"} and options["folds"]:
        options |= {"folds": None, "split_index": asked.get("split_index", 0)}
    lots = torch.from_numpy(hash_rows(keys, np.full(len(keys), options["split_seed"] % 2**63)))

    record: dict[str, Any] = {"options": options, "sample": _sample(keys[known], marks[known])}
    repeats = stored is not None and options == stored["options"]
    if options["folds"] is not None:
        rows, drawn = fold_rows(labels, lots, options["folds"], options["split_index"]), []
        record["checksum"] = int(np.bitwise_xor.reduce(hash_rows(keys[known], marks[known])))
        repeats &= stored is not None and record["checksum"] == stored.get("checksum")
    else:
        drawn = [split for split in ("train", "val", "test") if split not in data.masks]
        repeats &= stored is not None and drawn == stored.get("drawn")
        fractions = {split: options[f"{split}_fraction"] for split in ("val", "test")}
        earlier = stored["cuts"] if stored and repeats else None
        rows, cuts = split_rows(labels.known, data.masks, lots, fractions, options["split_index"], earlier)
        record |= {"drawn": drawn, "cuts": cuts}
    if stored and not repeats:
        warnings.warn(
            f"{data.name}: the model was trained on these labels under another split, "
            "so its scores may include rows that it was trained on",
            stacklevel=2,
        )
    unsplit = not data.masks and not asked.keys() & {"val_fraction", "test_fraction", "folds"}
    return Splits(rows, drawn, unsplit and not stored, record)


def _sample(keys: np.ndarray, marks: np.ndarray) -> list[list[int]]:
    """A few rows' keys and label hashes. Labels take turns, or one large class would agree with any data."""
    order = np.lexsort((keys, marks))
    turn = np.arange(len(order)) - np.searchsorted(marks[order], marks[order])
    chosen = order[np.lexsort((keys[order], turn))[:_SAMPLE_SIZE]]
    return np.stack([keys[chosen], marks[chosen]], 1).tolist()


def _agrees(sample: list[list[int]], keys: np.ndarray, marks: np.ndarray) -> bool:
    expected = {row[0]: row[1] for row in sample}
    shared = np.isin(keys, list(expected))
    agreeing = sum(expected[key] == mark for key, mark in zip(keys[shared], marks[shared], strict=True))
    return agreeing > _LEAST_AGREEMENT * shared.sum()
