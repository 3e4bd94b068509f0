"""Ranking metrics, decision thresholds and learning-rate schedules."""

import lightning
import numpy as np
import pytest
import torch
from torchmetrics.functional import classification

import torchgat
from tests.train.runs import BEST, LAST, command, table, weights
from torchgat.errors import InputError
from torchgat.models.recipes import recipe_of
from torchgat.train.config import ModelConfig
from torchgat.train.objectives import OBJECTIVES
from torchgat.train.ranking import Curve
from torchgat.train.schedule import Plateau, Schedule

QUIET = {"enable_checkpointing": False, "enable_progress_bar": False}


@pytest.fixture
def is_fraud():
    """The rare class has the name that comes first. The second half of the rows is for validation."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((120, 2), np.float32)
    is_fraud = x[:, 0] + rng.standard_normal(120) > 1.2
    held_out = np.arange(120) >= 60
    masks = {"train_mask": ~held_out, "val_mask": held_out}
    np.savez("g.npz", x=x, edge_index=rng.integers(120, size=(2, 200)), y=np.where(is_fraud, "fraud", "legit"), **masks)
    return torch.from_numpy(is_fraud)


@pytest.mark.parametrize(("kind", "width"), [("multiclass", 2), ("multiclass", 4), ("multilabel", 3)])
def test_ranking_metrics_are_those_of_torchmetrics(kind, width):
    torch.manual_seed(0)
    scores = torch.randint(3, (8, width)).float()[torch.randint(8, (200,))]  # With many ties.
    objective = OBJECTIVES[kind](list(map(str, range(width))))
    objective.ranks = True
    if kind == "multilabel":
        labels = truths = torch.randint(2, (200, width))
        probabilities = scores.sigmoid()
    else:
        labels = torch.randint(width, (200,))
        first = 1 if width == 2 else 0
        truths = torch.nn.functional.one_hot(labels)[:, first:]
        probabilities = scores.log_softmax(1).double().exp()[:, first:]
    for name in ("auroc", "average_precision"):
        metric = objective.metrics()[name]
        for rows in torch.arange(200).split(64):
            metric.update(*objective.compared_by_metric(scores[rows], labels[rows])[name])
        oracle = getattr(classification, f"binary_{name}")
        expected = np.mean([oracle(*column) for column in zip(probabilities.T, truths.T, strict=True)])
        assert metric.compute() == pytest.approx(expected, rel=1e-5)


def test_the_best_threshold_lies_between_two_probabilities():
    curve = Curve.of(np.float32([0.1, 0.4, 0.2, 0.3, 0.15]), np.array([0, 1, 0, 1, 0]))
    assert (curve.best_threshold(), curve.f1_at_best(), curve.accuracy_at_best()) == (pytest.approx(0.25), 1, 1)


def test_a_threshold_is_chosen_in_the_best_epoch_and_stored(is_fraud):
    run = torchgat.fit(
        data={"npz": "g.npz"},
        model={"num_heads": 1, "learning_rate": 0.3, "threshold": "f1"},
        trainer={"max_epochs": 6, "enable_progress_bar": False},
        checkpoint={"monitor": "val_average_precision"},
    )
    history = table(run.folder / "metrics.csv")
    assert run.metrics["val_average_precision"] == max(float(row["val_average_precision"]) for row in history)
    threshold = run.metrics["val_threshold"]
    assert threshold != float(history[-1]["val_threshold"])
    assert recipe_of(run.model).target.threshold == recipe_of(torchgat.load(BEST)).target.threshold == threshold

    predicted = torchgat.predict_table(BEST, {"npz": "g.npz"}).to_pydict()
    is_legit = np.array(predicted["probability_legit"]) >= threshold
    assert predicted["prediction"] == np.where(is_legit, "legit", "fraud").tolist()
    assert (is_legit != (np.array(predicted["probability_legit"]) >= 0.5)).any()

    scores = command(f"validate --ckpt_path {BEST}")
    for name in ("f1", "accuracy", "auroc", "average_precision"):
        assert scores[f"val_{name}"] == pytest.approx(run.metrics[f"val_{name}"])
    of_fraud = classification.binary_average_precision(torch.tensor(predicted["probability_fraud"])[60:], is_fraud[60:])
    assert scores["val_average_precision"] == pytest.approx(of_fraud)

    command(f"predict --ckpt_path {BEST} --model.threshold 0 -o p.csv")
    assert {row["prediction"] for row in table("p.csv")} == {"legit"}


def test_a_split_of_one_class_has_no_ranking():
    masks = {"train_mask": np.arange(6) < 4, "val_mask": np.arange(6) >= 4}
    np.savez("g.npz", x=np.eye(6, dtype="f"), edge_index=[[0], [1]], y=[0, 1, 0, 1, 1, 1], **masks)
    data, trainer = {"npz": "g.npz", "test_fraction": 0}, QUIET | {"max_epochs": 1}
    metrics = torchgat.fit(data=data, trainer=trainer).metrics
    assert "train_auroc" in metrics and "val_auroc" not in metrics
    with pytest.raises(InputError, match="val_auroc needs positive and negative rows"):
        torchgat.fit(data=data, trainer=trainer, checkpoint={"monitor": "val_auroc"})


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("constant", [0.5, 1, 1, 1]), ("linear", [0.5, 1, 2 / 3, 1 / 3]), ("cosine", [0.5, 1, 0.75, 0.25])],
)
def test_the_rates_of_a_schedule(schedule, expected):
    rates = Schedule(ModelConfig(schedule=schedule, warmup_epochs=1, learning_rate=1))
    assert [rates.rate(epoch, 4) for epoch in range(4)] == pytest.approx(expected)


def test_a_plateau_halves_the_rate():
    plateau, factors = Plateau(), []
    for loss in [2, 1] + [1] * 40:
        for _ in range(3):  # It counts epochs, however often each is validated.
            plateau.observe(loss)
        plateau.end_epoch()
        factors.append(plateau.factor)
    assert factors == [1] * 21 + [0.5] * 20 + [0.25]


class Halt(lightning.Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        trainer.should_stop = trainer.current_epoch == 3


@pytest.mark.parametrize("schedule", ["cosine", "plateau"])
def test_a_schedule_resumes_exactly(is_fraud, schedule, monkeypatch):
    monkeypatch.setattr("torchgat.train.schedule._PLATEAU_EPOCHS", 2)
    observe = Plateau.observe
    monkeypatch.setattr(Plateau, "observe", lambda plateau, loss: observe(plateau, 1.0))  # No epoch improves.
    monkeypatch.setattr("torchgat.train.run.logs.draw_curves", lambda history, best, path: path.touch())
    model = {"num_heads": 1, "learning_rate": 1.0, "schedule": schedule}
    for trainer in ({"callbacks": [Halt()]}, {"default_root_dir": "whole"}):
        torchgat.fit(data={"npz": "g.npz"}, model=model, trainer={"max_epochs": 8, **trainer})
    command(f"fit --ckpt_path {LAST}")
    torch.testing.assert_close(weights(LAST), weights("whole/version_0/last.ckpt"), rtol=0, atol=0)
    assert torch.load(LAST)["optimizer_states"][0]["param_groups"][0]["lr"] < 1


@pytest.mark.parametrize("validates", [True, False])
def test_the_model_is_the_running_mean_of_the_weights(is_fraud, validates):
    class Mean(lightning.Callback):
        weights = None

        def on_train_batch_end(self, trainer, pl_module, *_):
            latest = torch.nn.utils.parameters_to_vector(pl_module.parameters()).detach()
            self.weights = latest if self.weights is None else 0.75 * self.weights + 0.25 * latest

    mean = Mean()
    run = torchgat.fit(
        data={"npz": "g.npz"},
        model={"num_heads": 1, "dropout": 0, "learning_rate": 0.001, "weight_averaging": 0.75},
        trainer={"max_epochs": 3, "limit_val_batches": float(validates), "callbacks": [mean]},
        checkpoint={"monitor": "train_loss"},
    )
    for model in (run.model, torchgat.load(BEST)):
        torch.testing.assert_close(torch.nn.utils.parameters_to_vector(model.parameters()), mean.weights)


def test_a_checkpoint_alone_resumes_the_averaging(is_fraud):
    flags = "fit -c deep --model.num_layers 2 --data.npz g.npz"
    command(f"{flags} --trainer.max_epochs 2")
    command(f"{flags} --trainer.max_epochs 4 --trainer.default_root_dir whole")
    best = command(f"fit --ckpt_path {LAST} --trainer.max_epochs 4")
    torch.testing.assert_close(weights(LAST), weights("whole/version_0/last.ckpt"), rtol=0, atol=0)
    assert command(f"validate --ckpt_path {BEST}")["val_loss"] == pytest.approx(best["val_loss"])
    with pytest.raises(InputError, match="weight_averaging: expected null or a factor from 0 to below 1, found 1"):
        command(f"{flags} --model.weight_averaging 1")
