"""Which of two validations or epochs is the better one, by `checkpoint.monitor`."""

from collections.abc import Mapping

from torchgat.train.ranking import defined

Scores = Mapping[str, float]

# For configs that name no data. ROC-AUC alone would take a model that ranks well and still gives every row one class.
ANY_TASK = "val_score"
_PARTS_OF_SCORE = ("val_auroc", "val_accuracy")

_OF_DECISIONS = ("accuracy", "f1")
_OF_RANKS = ("auroc", "average_precision", "mrr", "recall_at_1", "recall_at_10", "recall_at_20")


def is_among(monitor: str, scores: Scores) -> bool:
    """Whether `scores` can be judged by `monitor`."""
    return ("val_loss" if monitor == ANY_TASK else monitor) in scores


def beats(monitor: str, scores: Scores, others: Scores) -> bool:
    """Anything beats no scores at all, and nothing beats its equal."""
    if not others:
        return True
    if monitor == ANY_TASK:
        parts = [name for name in _PARTS_OF_SCORE if name in defined(scores) and name in defined(others)]
        return _merit(scores, parts, "val_loss") > _merit(others, parts, "val_loss")
    if monitor.endswith(_OF_RANKS):
        loss = "val_loss" if monitor.startswith("val_") else "train_loss"
        return _merit(scores, [monitor], loss) > _merit(others, [monitor], loss)
    if monitor.endswith(_OF_DECISIONS):
        return scores[monitor] > others[monitor]
    return scores[monitor] < others[monitor]


def _merit(scores: Scores, names: list[str], loss: str) -> tuple[float, float]:
    """The loss breaks ties: a ranking can be perfect long before the probabilities are of any use."""
    return sum(scores[name] for name in names), -scores[loss]
