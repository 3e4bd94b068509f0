import math

import pytest

from torchgat.train.run.monitor import beats


def scores(auroc, accuracy, loss):
    return {"val_auroc": auroc, "val_accuracy": accuracy, "val_loss": loss}


@pytest.mark.parametrize(
    ("monitor", "better", "worse"),
    [
        ("val_score", scores(0.97, 0.94, 0.4), scores(0.95, 0.92, 0.2)),
        ("val_score", scores(0.99, 0.95, 0.2), scores(1.0, 0.5, 0.6)),
        ("val_score", scores(1.0, 1.0, 0.1), scores(1.0, 1.0, 0.6)),
        ("val_score", scores(math.nan, 0.9, 0.4), scores(math.nan, 0.8, 0.2)),
        ("val_score", {"val_loss": 0.1}, {"val_loss": 0.2}),
        ("val_auroc", scores(1.0, 0.5, 0.6), scores(0.99, 0.95, 0.2)),
        ("val_auroc", scores(1.0, 1.0, 0.1), scores(1.0, 0.5, 0.6)),
        ("val_loss", scores(0.95, 0.92, 0.2), scores(0.97, 0.94, 0.4)),
    ],
)
def test_which_is_better(monitor, better, worse):
    assert beats(monitor, better, worse)
    assert not beats(monitor, worse, better)
    assert not beats(monitor, better, better)


def test_the_first_of_equal_accuracies_stays_the_best():
    assert not beats("val_accuracy", scores(1.0, 0.9, 0.1), scores(0.9, 0.9, 0.6))
