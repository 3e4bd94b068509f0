"""A run that is stopped within an epoch goes on from that step, and ends as one that was left alone."""

import contextlib
import gzip
import signal
from pathlib import Path
from unittest import mock

import lightning
import numpy as np
import pytest
import torch

import torchgat
from tests.train.pairs import clubs, payments
from tests.train.runs import stars, table, weights
from tests.train.test_streaming import ROOTS, streaming, write_shards
from torchgat import TorchGATError
from torchgat.train.module import TaskModule
from torchgat.train.run import folder, logs

pytestmark = pytest.mark.usefixtures("without_kernels")

MODEL = {"num_layers": 1, "num_heads": 1, "schedule": "cosine"}  # It has dropout.


@pytest.fixture(autouse=True)
def _without_pictures(monkeypatch):
    monkeypatch.setattr(logs, "draw_curves", mock.Mock())


def graphs():
    np.savez("g.npz", **stars(level="graph"))
    return {"npz": "g.npz", "batch_size": 8}  # An epoch has five steps.


def fit(root, data, ckpt_path=None, at_step=None, **trainer):
    """Returns the rows of each step of training. `at_step` is a number of steps, and what happens in the next."""
    rows, training_step = [], TaskModule.training_step

    def recording(module, batch):
        if at_step is not None and len(rows) == at_step[0]:
            at_step[1]()
        rows.append(batch.part.positions.tolist())
        return training_step(module, batch)

    trainer = {"max_epochs": 2, "default_root_dir": root, "enable_progress_bar": False} | trainer
    stopping = contextlib.nullcontext() if at_step is None else pytest.raises((TorchGATError, Crash))
    with mock.patch.object(TaskModule, "training_step", recording), stopping:
        torchgat.fit(None, data, MODEL, trainer, ckpt_path=ckpt_path)
    return rows


def resume(data, root="cut", **trainer):
    return fit(root, data, f"{root}/version_0/last.ckpt", **trainer)


class Crash(Exception):
    pass


def crash():
    raise Crash


def sigterm():
    signal.raise_signal(signal.SIGTERM)


def assert_same_files(root="cut"):
    for name in ("best.ckpt", "last.ckpt"):
        ours, theirs = (Path(run, "version_0", name) for run in (root, "whole"))
        torch.testing.assert_close(weights(ours), weights(theirs), rtol=0, atol=0)
    for ours, theirs in zip(*(table(f"{run}/version_0/metrics.csv") for run in (root, "whole")), strict=True):
        assert {key: float(ours[key]) for key in ours} == pytest.approx({key: float(theirs[key]) for key in theirs})


def labelled_edges():
    nodes, edges, labels = payments(count=100)
    return {"nodes": nodes, "edges": edges | {"label": labels["verdict"]}, "batch_size": 16}


DATA = {
    "compressed records": lambda: {"records": write_shards(gzip.compress), "batch_size": 12, **ROOTS},
    "sampled links": lambda: clubs() | {"task": "links", "fan_out": [2], "batch_size": 20},
    "labelled edges": labelled_edges,
}


@pytest.mark.parametrize("kind", DATA)
def test_sigterm(kind):
    data = DATA[kind]()
    with streaming():
        expected = fit("whole", data)
        step = len(expected) // 2 + 1
        assert fit("cut", data, at_step=(step, sigterm)) == expected[: step + 1] != expected
        assert resume(data) == expected[step + 1 :]
    assert_same_files()


def test_max_steps_with_validation_inside_the_epoch():
    data, options = graphs(), {"val_check_interval": 2}
    expected = fit("whole", data, **options)
    found = fit("cut", data, max_steps=5, **options)  # At an epoch's end,
    for max_steps in (9, -1):  # and after the best validation of all.
        found += resume(data, max_steps=max_steps)
        assert len(found) == (max_steps if max_steps > 0 else 10)
    assert found == expected
    assert_same_files()


def test_a_long_epoch_is_saved_as_it_goes_and_only_with_whole_gradients(monkeypatch):
    monkeypatch.setattr(folder, "_SECONDS_BETWEEN_SAVED_STEPS", 0)
    data, options = graphs(), {"accumulate_grad_batches": 2}
    arrays = stars(level="graph")
    arrays["y"][36:] = (arrays["y"][36:] + 1) % 3  # The better it learns, the worse it validates.
    np.savez("g.npz", **arrays, train_index=np.arange(36), val_index=np.arange(36, 60), test_index=[])
    expected = fit("whole", data, **options)
    assert torch.load("whole/version_0/best.ckpt")["epoch"] == 0  # Its scores must not pass for those of the next.
    fit("cut", data, at_step=(8, crash), **options)
    assert resume(data) == expected[7:]
    assert_same_files()


def test_with_other_steps_the_epoch_starts_again():
    data = graphs()
    fit("cut", data, max_steps=8)
    with pytest.warns(UserWarning, match="epoch 1 was stopped after 3 steps, but the data is now cut into other steps"):
        steps = resume(data | {"batch_size": 20}, max_steps=-1)
    assert len(steps) == 2 and len({*steps[0], *steps[1]}) == 36


@pytest.mark.filterwarnings("error:.*not resumable")
def test_a_trainer_and_checkpoints_of_ones_own():
    def train(**resuming):
        torch.manual_seed(0)
        data = torchgat.GraphDataModule(**graphs())
        module = torchgat.GraphLightningModule(data, **MODEL)
        saving = lightning.pytorch.callbacks.ModelCheckpoint(".", "{step}", save_top_k=-1, every_n_train_steps=1)
        trainer = lightning.Trainer(max_epochs=2, logger=False, enable_progress_bar=False, callbacks=[saving])
        trainer.fit(module, datamodule=data, **resuming)
        return module.state_dict()

    expected = train()
    for step in (5, 7):
        torch.testing.assert_close(train(ckpt_path=f"step={step}.ckpt"), expected, rtol=0, atol=0)
