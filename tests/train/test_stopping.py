"""A run that is stopped saves, says so, and does not pass for finished. Signals go to this very process."""

import signal
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import torchgat
from tests.train.runs import LAST, command, stars, table
from torchgat import TorchGATError
from torchgat.cli import main
from torchgat.train.module import TaskModule
from torchgat.train.run import logs

FIT = "fit --data.npz g.npz --model.num_heads 1 --trainer.max_epochs 4"  # An epoch has two steps.


@pytest.fixture(autouse=True)
def _graphs(_in_scratch_folder, monkeypatch):
    np.savez("g.npz", **stars(level="graph"))
    monkeypatch.setattr(logs, "draw_curves", mock.Mock())
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    yield
    signal.signal(signal.SIGINT, before)


def at_step(step, action):
    """Has `action` happen in the first call of the model after that many steps of training."""
    forward, pending = TaskModule.forward, [action]

    def acting(module, part):
        if module.global_step == step and pending:
            pending.pop()()
        return forward(module, part)

    return mock.patch.object(TaskModule, "forward", acting)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_saves_the_finished_epochs_and_sets_the_status(number, status, capsys):
    handler = signal.getsignal(number)
    with at_step(5, lambda: signal.raise_signal(number)), pytest.raises(SystemExit) as exiting:
        main(FIT.split())
    assert exiting.value.code == status and signal.getsignal(number) == handler
    printed, epoch = capsys.readouterr(), torch.load(LAST)["epoch"]
    assert epoch == {signal.SIGTERM: 2, signal.SIGINT: 1}[number]  # SIGTERM lets the step finish.
    assert f"saved up to epoch {epoch}. To go on: torchgat fit --ckpt_path {LAST}" in printed.err
    assert not printed.out

    with at_step(0, lambda: signal.raise_signal(number)), pytest.raises(SystemExit) as exiting:
        main(["predict", "--ckpt_path", LAST])
    assert exiting.value.code == status
    assert sorted(path.name for path in Path().iterdir()) == ["g.npz", "lightning_logs"]


@pytest.mark.parametrize("step", [0, 1], ids=["in the first epoch", "in the last step"])
def test_from_python_sigterm_is_an_error_and_no_exit(step):
    with at_step(step, lambda: signal.raise_signal(signal.SIGTERM)), pytest.raises(TorchGATError, match="SIGTERM"):
        torchgat.fit(data={"npz": "g.npz"}, trainer={"max_epochs": 1})
    assert torch.load(LAST)["global_step"] == step + 1


def test_the_death_of_another_process_is_one_line(capsys):
    def lose_peer():
        raise RuntimeError("[gloo/transport/tcp/pair.cc:544] Connection closed by peer")

    is_initialized = mock.patch("torchgat.train.run.stopping.torch")
    with at_step(5, lose_peer), is_initialized, pytest.raises(SystemExit, match="1"):
        main(FIT.split())
    errors = capsys.readouterr().err
    assert "saved up to epoch 1" in errors and "error: another process of this run has died" in errors


def test_a_live_run_keeps_its_folder_to_itself():
    refusals = []

    def resume():
        with pytest.raises(TorchGATError) as refusal:
            command(f"fit --ckpt_path {LAST}")
        refusals.append(str(refusal.value))

    def resume_elsewhere():
        other = threading.Thread(target=resume)
        other.start()
        other.join()

    with at_step(3, resume_elsewhere):
        command(FIT)
    with at_step(9, resume_elsewhere):
        command(f"fit --ckpt_path {LAST} --trainer.max_epochs 5")
    assert ["another run is writing to it" in refusal for refusal in refusals] == [True, True]
    assert len(table("lightning_logs/version_0/metrics.csv")) == 5
