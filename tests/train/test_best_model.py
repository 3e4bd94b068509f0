"""Whatever the trainer's options, best.ckpt, `run.model` and the printed scores are of one and the same model."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from lightning.pytorch import callbacks

import torchgat
from tests.train.runs import BEST, LAST, command, stars, table, weights
from torchgat import TorchGATError
from torchgat.models.recipes import recipe_of
from torchgat.train.run import logs

DATA = {"npz": "g.npz", "batch_size": 8}
NO_VALIDATION = {"limit_val_batches": 0}


@pytest.fixture(autouse=True)
def _graphs(_in_scratch_folder):
    np.savez("g.npz", **stars(level="graph"))


def fit(trainer=None, **sections):
    sections = {"data": DATA, "model": {"num_heads": 1, "learning_rate": 0.05}} | sections
    with mock.patch.object(logs, "draw_curves"):
        return torchgat.fit(trainer={"max_epochs": 3, "enable_progress_bar": False} | (trainer or {}), **sections)


def assert_one_model(run):
    best = run.folder / "best.ckpt"
    torch.testing.assert_close(run.model.state_dict(), weights(best), rtol=0, atol=0)
    again = command(f"validate --ckpt_path {best}")
    assert again == pytest.approx({name: run.metrics[name] for name in again}, rel=1e-5)
    row = table(run.folder / "metrics.csv")[torch.load(best)["epoch"]]
    assert float(row["val_loss"]) == run.metrics["val_loss"]


@pytest.mark.parametrize(
    ("monitor", "trainer"),
    [
        ("val_loss", lambda: {"val_check_interval": 2, "num_sanity_val_steps": 1}),
        ("train_loss", lambda: {"val_check_interval": 3}),
        ("val_accuracy", lambda: {"val_check_interval": 7, "check_val_every_n_epoch": None}),
        ("val_loss", lambda: {"callbacks": [callbacks.EMAWeightAveraging(decay=0.5, update_starting_at_epoch=0)]}),
        ("val_loss", lambda: {"callbacks": [callbacks.WeightAveraging()], "val_check_interval": 0.5}),
        ("val_loss", lambda: {"callbacks": [callbacks.ModelPruning("l1_unstructured", amount=0.2)]}),
    ],
)
def test_the_best_checkpoint_gives_the_printed_scores(monitor, trainer):
    assert_one_model(fit(trainer(), checkpoint={"monitor": monitor}))


@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
def test_precision_leaves_the_labels_and_the_scores_alone(precision):
    np.savez("g.npz", **stars(level="graph", kind="regression"))
    assert_one_model(fit({"precision": precision, "max_epochs": 1}))


def test_the_threshold_is_that_of_the_best_validation():
    graphs = stars(level="graph")
    np.savez("g.npz", **graphs | {"y": np.random.default_rng(0).integers(2, size=60)})

    def spoil_the_last_step(trainer, module, *_):
        for weight in module.parameters() if trainer.is_last_batch else ():
            weight.data.mul_(3)

    spoiler = callbacks.LambdaCallback(on_train_batch_end=spoil_the_last_step)
    run = fit(
        {"val_check_interval": 1, "max_epochs": 1, "callbacks": [spoiler]},
        model={"threshold": "f1", "learning_rate": 0.05},
    )
    assert_one_model(run)
    assert Path(BEST).read_bytes() != Path(LAST).read_bytes()
    assert recipe_of(torchgat.load(BEST)).target.threshold == run.metrics["val_threshold"]


def test_without_validation_the_model_is_the_stored_average():
    run = fit(NO_VALIDATION | {"callbacks": [callbacks.WeightAveraging()]}, checkpoint={"monitor": "train_loss"})
    torch.testing.assert_close(run.model.state_dict(), weights(BEST), rtol=0, atol=0)


def test_on_changed_data_the_best_epoch_is_chosen_anew():
    fit()
    before = Path(BEST).read_bytes()
    graphs = stars(level="graph")
    np.savez("g.npz", **graphs | {"x": np.random.default_rng(0).normal(size=graphs["x"].shape)})
    with pytest.warns(UserWarning, match="has changed since epoch .*: its val_loss was"):
        run = fit({"max_epochs": 4}, ckpt_path=LAST)
    assert_one_model(run)
    assert torch.load(BEST)["epoch"] == 3
    assert (run.folder / "best_before_epoch_3.ckpt").read_bytes() == before


def test_changed_labels_are_noticed_without_validation():
    fit(NO_VALIDATION | {"max_epochs": 1}, checkpoint={"monitor": "train_loss"})
    np.savez("g.npz", **stars(level="graph", count=50))
    with pytest.warns(UserWarning, match="other numbers of rows or labels"):
        fit({"max_epochs": 2}, ckpt_path=LAST)


@pytest.mark.filterwarnings("error:.*has changed since")
@pytest.mark.parametrize("writes_files", [True, False])
def test_an_unbeaten_best_epoch_is_the_model_of_the_resumed_run(writes_files):
    first = fit({"val_check_interval": 3, "max_epochs": 2})
    resumed = fit({"enable_checkpointing": writes_files}, model={"learning_rate": 5.0}, ckpt_path=LAST)
    assert resumed.metrics == first.metrics
    torch.testing.assert_close(resumed.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)


@pytest.mark.filterwarnings("error:.*has changed since")
def test_scores_that_validate_will_not_repeat_are_marked(capsys):
    flags = "--data.fan_out [1,1] --trainer.limit_val_batches 1 --trainer.max_epochs"
    command(f"fit --data.dataset KarateClub {flags} 1")
    assert "Validation was on sampled neighbours and on a limited number of batches" in capsys.readouterr().err
    command(f"fit --ckpt_path {LAST} --trainer.max_epochs 2")


def test_a_run_that_never_validated_says_so(capsys):
    command("fit --data.npz g.npz --trainer.max_epochs 1 --trainer.check_val_every_n_epoch 2")
    assert "No epoch was validated" in capsys.readouterr().out


def test_epochs_have_one_number_everywhere(capsys):
    command("fit --data.npz g.npz --trainer.max_epochs 2")
    printed = capsys.readouterr()
    assert "Epoch 1/1" in printed.err and "Best epoch 1:" in printed.out
    assert [row["epoch"] for row in table("lightning_logs/version_0/metrics.csv")] == ["0", "1"]


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        ({"callbacks": [callbacks.StochasticWeightAveraging(0.01)]}, "use WeightAveraging"),
        ({"strategy": "ddp_spawn", "accelerator": "cpu"}, "ddp_spawn.*use ddp"),
        ({"default_root_dir": "memory://bucket/runs"}, "memory://bucket/runs: is a URL"),
    ],
)
def test_options_whose_result_would_be_lost_are_refused(trainer, message):
    with pytest.raises(TorchGATError, match=message):
        fit(trainer)
    assert list(Path().iterdir()) == [Path("g.npz")]


@pytest.mark.parametrize("kind", ["two classes", "multiclass", "regression"])
def test_val_score_follows_the_metrics_that_the_task_has_also_when_resumed(kind):
    graphs = stars(level="graph", kind="regression" if kind == "regression" else "multiclass")
    if kind == "two classes":
        graphs["y"] = graphs["y"].clip(max=1)
    np.savez("g.npz", **graphs)
    whole = fit({"max_epochs": 6, "default_root_dir": "whole"}, checkpoint={"monitor": "val_score"})
    merits = [
        (float(row.get("val_auroc", 0)) + float(row.get("val_accuracy", 0)), -float(row["val_loss"]))
        for row in table(whole.folder / "metrics.csv")
    ]
    fit({"num_sanity_val_steps": 1}, checkpoint={"monitor": "val_score"})
    assert command(f"fit --ckpt_path {LAST} --trainer.max_epochs 6") == pytest.approx(whole.metrics)
    assert torch.load(BEST)["epoch"] == merits.index(max(merits))
