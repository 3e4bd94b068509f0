"""Runs that are killed, that fail, and that are shared between processes."""

import os
import re
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboardX.proto.event_pb2 import Event

from tests.paths import ROOT
from tests.train import two_processes
from tests.train.runs import BEST, LAST, SMALL, command, stars, table, weights
from torchgat import TorchGATError
from torchgat.train.module import TaskModule

FIT = f"fit --data.npz g.npz {SMALL} --data.batch_size 16 --model.dropout 0.2 --model.edge_dropout 0.2"


@pytest.fixture(autouse=True)
def _graphs(_in_scratch_folder):
    np.savez("g.npz", **stars(level="graph"))


def tensorboard_losses(folder):
    """As TensorBoard reads them: a session's start drops what was logged from its step on."""
    losses = {}
    for path in sorted(Path(folder).glob("events.out.tfevents.*")):
        content = path.read_bytes()
        while len(content) >= 16 and len(content) >= 16 + (size := struct.unpack_from("<Q", content)[0]):
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            if event.HasField("session_log"):
                losses = {step: loss for step, loss in losses.items() if step < event.step}
            for value in event.summary.value:
                if value.tag == "val_loss":
                    assert event.step not in losses
                    losses[event.step] = value.simple_value
    return losses


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_weights_of_one_left_alone():
    endless = f"{FIT} --trainer.max_epochs -1 --early_stopping.patience null"
    with subprocess.Popen([sys.executable, "-m", "torchgat", *endless.split()], stderr=subprocess.DEVNULL) as process:
        while not Path(LAST).exists():
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(0.2)
        process.send_signal(signal.SIGKILL)
    epochs = len(table("lightning_logs/version_0/metrics.csv")) + 4
    command(f"fit --ckpt_path {LAST} --trainer.max_epochs {epochs}")
    command(f"{endless} --trainer.max_epochs {epochs}")
    for name in (BEST, LAST):
        torch.testing.assert_close(weights(name), weights(name.replace("_0", "_1")), rtol=0, atol=0)
    history = table("lightning_logs/version_0/metrics.csv")
    assert history == table("lightning_logs/version_1/metrics.csv")
    assert tensorboard_losses("lightning_logs/version_0") == {int(r["epoch"]): float(r["val_loss"]) for r in history}
    command(f"{endless} --trainer.max_epochs 1 --seed_everything 1")
    assert table("lightning_logs/version_2/metrics.csv")[0] != history[0]


def test_a_nan_in_mid_epoch_stops_the_run_and_keeps_the_epochs_before_it(monkeypatch):
    command(f"{FIT} --trainer.max_epochs 3 --trainer.default_root_dir sound")
    forward = TaskModule.forward
    monkeypatch.setattr(TaskModule, "forward", lambda task, part: forward(task, part) / (task.global_step != 10))
    with pytest.raises(TorchGATError, match="train_loss is nan in epoch 3; try a lower"):
        command(FIT)
    torch.testing.assert_close(weights(LAST), weights("sound/version_0/last.ckpt"), rtol=0, atol=0)


@pytest.mark.slow
def test_two_processes_match_one():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    loopback = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    shared = os.environ | loopback | {"WORLD_SIZE": "2", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    two_processes.write_inputs()
    processes = [  # With the environment that torchrun gives.
        subprocess.Popen(
            [sys.executable, two_processes.__file__],
            env=shared
            | {
                "RANK": rank,
                "LOCAL_RANK": rank,
                "GROUP_RANK": "0",
                "LOCAL_WORLD_SIZE": "2",
                "TORCHELASTIC_RUN_ID": "test",
            },
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        alone = two_processes.run_all("alone", devices=1)
        folds = two_processes.all_folds("alone", devices=1)
        printed = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    printed = [re.sub(r"\[Gloo\].*\n", "", text) for text in printed]  # Some releases of torch announce the connection.
    assert [process.returncode for process in processes] == [0, 0] and printed[0] and not printed[1]
    together = torch.load("results.pt")
    assert together["folds"] == pytest.approx(folds, rel=1e-4, abs=1e-6) and "val_auroc_std" in folds
    whole, stopped = (Path(run, "version_0") for run in ("whole", "stopped"))
    torch.testing.assert_close(weights(stopped / "last.ckpt"), weights(whole / "last.ckpt"), rtol=0, atol=0)
    assert table(stopped / "metrics.csv") == table(whole / "metrics.csv")
    for case, results in alone.items():
        assert len(results["gradients"]) > 1
        torch.testing.assert_close(
            together[case], results, rtol=1e-4, atol=1e-6, msg=lambda text, case=case: f"{case}: {text}"
        )
        assert sorted(path.name for path in Path("together", case).iterdir()) == ["predictions.csv", "version_0"]
        assert len(list(Path("together", case, "version_0").glob("events.*"))) == 1
        ours, theirs = (
            np.loadtxt(f"{run}/{case}/predictions.csv", delimiter=",", skiprows=1) for run in ("together", "alone")
        )
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
