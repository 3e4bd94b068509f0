"""Metrics that cost little at each step."""

from typing import Any

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.wrappers.abstract import WrapperMetric

_MOST_WAITING_STEPS, _MOST_WAITING_NUMBERS = 256, 2**16


class Deferred(WrapperMetric):
    """Gives `metric` the rows of many steps at once, since one update takes as long as a small model's layer."""

    def __init__(self, metric: Metric) -> None:
        super().__init__()
        self.metric = metric
        self.waiting: list[tuple[Tensor, ...]] = []

    def update(self, *rows: Tensor) -> None:
        self.waiting.append(rows)
        steps = len(self.waiting)
        if steps >= _MOST_WAITING_STEPS or steps * rows[0].numel() >= _MOST_WAITING_NUMBERS:
            self._pass_on()

    def compute(self) -> Tensor:
        self._pass_on()
        return self.metric.compute()

    def reset(self) -> None:
        self.waiting.clear()
        self.metric.reset()

    def so_far(self) -> dict[str, Any]:
        """All that it has been given in this pass, as a checkpoint can hold it."""
        return move_data_to_device({"waiting": self.waiting, "states": self.metric.metric_state}, "cpu")

    def go_on_from(self, so_far: dict[str, Any]) -> None:
        so_far = move_data_to_device(so_far, self.device)
        self.waiting = list(so_far["waiting"])
        for name in self.metric.metric_state:
            setattr(self.metric, name, so_far["states"][name])

    def _pass_on(self) -> None:
        if self.waiting:
            self.metric.update(*(torch.cat(parts) for parts in zip(*self.waiting, strict=True)))
            self.waiting.clear()


class MacroF1(Metric):
    """The mean F1 of the classes that are present or predicted, from two counts per class and no confusion matrix."""

    higher_is_better = True
    full_state_update = False
    hits: Tensor
    mentions: Tensor  # As the prediction, and as the label.

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        for name in ("hits", "mentions"):
            self.add_state(name, torch.zeros(num_classes, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, predictions: Tensor, labels: Tensor) -> None:
        both = torch.cat([predictions, labels])
        self.hits.index_add_(0, labels, (predictions == labels).long())
        self.mentions.index_add_(0, both, torch.ones_like(both))

    def compute(self) -> Tensor:
        scores = 2 * self.hits / self.mentions.clamp(min=1)
        return scores.sum() / self.mentions.count_nonzero().clamp(min=1)
