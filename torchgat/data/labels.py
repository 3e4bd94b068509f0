"""Labels of any source as `Labels`, and their entry in an encoding."""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torchgat.data.graphs import Labels
from torchgat.errors import InputError

KINDS = ("multiclass", "multilabel", "regression")
# Names a row of labels in a message.
Place = Callable[[int], str]

# Whole numbers with more distinct values than this could as well be amounts.
MOST_GUESSED_CLASSES = 50
_MOST_CLASSES = 1 << 20


def check_kind(kind: str | None) -> None:
    if kind not in (None, *KINDS):
        raise InputError(f"kind: expected one of {', '.join(KINDS)}, found {kind!r}")


def one_label(label: str | Sequence[str] | None) -> str | None:
    """Only tables take several names."""
    if label is None or isinstance(label, str):
        return label
    if len(label) != 1:
        raise InputError(f"label: expected one name, whose array may have several columns, found {label}")
    return label[0]


def stored_label(encoding: Mapping[str, Any] | None, reader: str, name: str) -> dict[str, Any]:
    """The `key`, `kind` and `names` of the labels that a model was trained on; `key` only if `reader` read them."""
    encoding = encoding or {}
    if encoding.get("reader") == "tables" and reader != "tables":
        raise InputError(f"{name}: the model was trained on tables, whose columns it encodes itself; give it tables")
    stored = dict(encoding.get("label") or {})
    if encoding.get("reader") != reader:
        stored.pop("key", None)
    return stored


def label_entry(key: Any, labels: Labels | None) -> dict[str, Any] | None:
    return None if labels is None else {"key": key, "piece": labels.piece, "kind": labels.kind, "names": labels.names}


def make_labels(
    piece: str, values: np.ndarray, title: str, kind: str | None, names: list[str] | None, place: Place
) -> Labels:
    """Labels from numbers [R, ...] or str objects [R]. NaN, a negative class and "" mark a row without a label.

    `names` are those of a trained model; otherwise a number's column is named after `title`.
    """
    check_kind(kind)
    values = values.reshape(len(values), math.prod(values.shape[1:]))
    if not values.shape[1] or (values.dtype.kind in "OU" and values.shape[1] > 1):
        raise InputError(f"{place(0)}: expected one text or at least one number a row, found {values.shape[1]}")
    if values.dtype.kind in "OU":
        return _text_labels(piece, values[:, 0].tolist(), kind or "multiclass", names, place)
    numbers = values.astype(np.float64)
    _refuse(np.abs(numbers) > np.finfo(np.float32).max, numbers, "a finite number", place)
    missing = np.isnan(numbers)
    known = np.asarray(~missing.any(1))
    if partial := int((~known & ~missing.all(1)).sum()):
        warnings.warn(f"{title}: {partial} rows lack some of their labels, and count as unlabelled", stacklevel=2)
    numbers[~known] = 0
    kind = kind or _guess_kind(numbers[known], values.dtype.kind != "f", place)
    if kind == "multiclass":
        return _class_labels(piece, numbers, known, names, place)
    if kind == "multilabel":
        known &= ~(numbers == -1).all(1) if numbers.shape[1] > 1 and (numbers == 0).any() else True
        numbers[~known] = 0
        _refuse((numbers != 0) & (numbers != 1), numbers, "0 or 1", place)
    width = numbers.shape[1]
    if names is not None and len(names) != width:
        raise InputError(f"{place(0)}: the model has {len(names)} labels a row, found {width}")
    names = names or ([title] if width == 1 else [f"{title}_{column}" for column in range(width)])
    return Labels(piece, kind, torch.from_numpy(numbers).float(), torch.from_numpy(known), names)


def natural_order(texts: Iterable[str]) -> list[str]:
    """Distinct, and sorted with 2 before 10."""

    def key(text: str) -> tuple[list[str], str]:
        return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text.casefold())], text

    return sorted(set(texts), key=key)


def _guess_kind(numbers: np.ndarray, integer_dtype: bool, place: Place) -> str:
    if numbers.shape[1] > 1:
        if not np.isin(numbers, (0, 1)).all():
            return "regression"
        return "multiclass" if (numbers.sum(1) == 1).all() else "multilabel"
    if (numbers != numbers.round()).any():
        return "regression"
    if not integer_dtype and len(np.unique(numbers)) > MOST_GUESSED_CLASSES:
        raise InputError(f"{place(0)}: these whole numbers could be classes or amounts; name the kind of task")
    return "multiclass"


def _class_labels(piece: str, numbers: np.ndarray, known: np.ndarray, names: list[str] | None, place: Place) -> Labels:
    count = numbers.shape[1]
    if count > 1:
        _refuse((numbers != 0) & (numbers != 1) | (numbers.cumsum(1) > 1), numbers, "one class a row, as a 1", place)
        known, numbers = known & numbers.any(1), numbers.argmax(1)[:, None]
    limit = _MOST_CLASSES if names is None else len(names)
    _refuse((numbers != numbers.round()) | (numbers >= limit), numbers, f"a whole-number class below {limit}", place)
    if names is None and np.unique(numbers[known]).tolist() == [-1, 1]:
        raise InputError(f"{place(0)}: the classes are -1 and 1, but -1 marks a row without a label; use 0 and 1")
    known = known & (numbers[:, 0] >= 0)
    classes = np.where(known, numbers[:, 0], -1).astype(np.int64)
    names = names or [str(number) for number in range(max(count, int(classes.max(initial=0)) + 1))]
    return Labels(piece, "multiclass", torch.from_numpy(classes), torch.from_numpy(known), names)


def _text_labels(piece: str, texts: list[str], kind: str, names: list[str] | None, place: Place) -> Labels:
    known = torch.tensor([bool(text) for text in texts], dtype=torch.bool)
    if kind == "regression":
        raise InputError(f"{place(0)}: regression needs numbers, but the labels are text")
    members = {
        text: [part.strip() for part in re.split("[|;,]", text) if part.strip()] if kind == "multilabel" else [text]
        for text in dict.fromkeys(texts)
        if text
    }
    names = natural_order(name for parts in members.values() for name in parts) if names is None else names
    positions = {name: position for position, name in enumerate(names)}
    for text, parts in members.items():
        if unknown := [part for part in parts if part not in positions]:
            raise InputError(
                f"{place(texts.index(text))}: the model knows no label {unknown[0]!r}; "
                f"use one of {', '.join(names[:10])}{', ...' * (len(names) > 10)}, or leave it empty"
            )
    if kind == "multiclass":
        return Labels(piece, kind, torch.tensor([positions.get(t, -1) for t in texts], dtype=torch.int64), known, names)
    values = np.zeros((len(texts), len(names)), np.float32)
    for row, text in enumerate(texts):
        values[row, [positions[part] for part in members.get(text, ())]] = 1
    return Labels(piece, kind, torch.from_numpy(values), known, names)


def _refuse(faults: np.ndarray, numbers: np.ndarray, expected: str, place: Place) -> None:
    if faults.any():
        row, column = np.argwhere(faults)[0]
        raise InputError(f"{place(int(row))}: expected {expected}, found {numbers[row, column]:g}")
