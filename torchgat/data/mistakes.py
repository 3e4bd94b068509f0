"""Warnings about data on which training would run, and surely learn nothing of use."""

import re
import warnings

import numpy as np
from torch import Tensor

from torchgat.data.graphs import GraphData, Labels
from torchgat.data.sources.base import RawGraphs

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|idx|index|uid|uuid)$)|[a-z](Id|ID)$")
_TIME_NAME = re.compile(r"(?i)(^|[\W_])(time|timestamp|date|datetime)$")
_FEWEST_ROWS = 5  # Among fewer, values differ by chance.
_FEWEST_CLASSES = 10
_ROWS_AT_A_TIME = 1 << 14


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def warn_of_id_features(raw: RawGraphs) -> None:
    for columns in raw.columns.values():
        for name, column in columns.items():
            if not is_id_name(name) or column.is_stated or len(column.cells) < _FEWEST_ROWS:
                continue
            if column.holds == "numbers":
                distinct = len(np.unique(column.cells.numbers(), axis=0))
            else:
                distinct = len(column.cells.text().unique())
            if distinct == len(column.cells):
                warnings.warn(
                    f"{column.cells.title} is used as a feature, but looks like an id: no two rows share a value. "
                    "List it under ignore in data.columns",
                    stacklevel=2,
                )


def warn_of_time_features(raw: RawGraphs, piece: str) -> None:
    """For a task on the edge set `piece`, which a random split would train on the future."""
    if piece in raw.graphs.times or raw.graphs.masks:
        return
    for name, column in raw.columns.get(piece, {}).items():
        if _TIME_NAME.search(name) and not column.is_stated:
            warnings.warn(
                f"{column.cells.title} is used as a feature, and the edges are split at random. "
                "To test on the latest ones, name it as time in data.columns",
                stacklevel=2,
            )


def warn_of_futile_training(graphs: GraphData, labels: Labels) -> None:
    if labels.kind == "multiclass":
        rows, classes = int(labels.known.sum()), len(labels.values[labels.known].unique())
        if classes >= _FEWEST_CLASSES and 2 * classes > rows:
            warnings.warn(
                f"{graphs.name}: has {classes:,} classes for {rows:,} labelled rows, so nearly every row has its own "
                "class. For amounts, set data.task to regression; if these are names, choose another data.label",
                stacklevel=2,
            )
    features = [graphs.tensors[key] for key in graphs.schema.flat_features]
    if not any(map(_varies, features)):
        warnings.warn(
            f"{graphs.name}: has no feature that differs between rows, so there is nothing to learn from: "
            "attention averages equal neighbours to the same answer for every node. "
            "See data.degrees and data.embed_ids",
            stacklevel=2,
        )


def _varies(feature: Tensor) -> bool:
    """A few rows at a time, since the first few nearly always tell, and the rest may be a mapped file."""
    return any((rows != feature[:1]).any() for rows in feature.split(_ROWS_AT_A_TIME))
