"""A write that fails or is killed leaves the earlier files whole."""

import errno
import os
import signal
import subprocess
import sys

import pytest

import torchgat
from torchgat import TorchGATError
from torchgat.atomic import atomic_write
from torchgat.nn import GAT

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and signals")

EARLIER = {"m.onnx": b"m.old.data", "m.old.data": b"old weights"}
# Killed just before the nth time that it flushes or moves a file.
KILLED_WRITER = """
import os, signal, sys
from torchgat.atomic import atomic_write

calls = []
def counted(function):
    def call(*args):
        if len(calls) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
        calls.append(function(*args))
    return call
os.fsync, os.replace = counted(os.fsync), counted(os.replace)
with atomic_write(sys.argv[1]) as scratch:
    scratch.write_bytes(b"m.new.data")
    scratch.with_name("m.new.data").write_bytes(b"new weights")
"""
# Killed by the system in the middle of the file.
KILLED_SAVER = """
import resource, signal, sys, torchgat
model, save = torchgat.nn.GAT(400, 3), torchgat.save
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
save(model, sys.argv[1])
"""


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def exported(tmp_path):
    for name, content in EARLIER.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path / "m.onnx"


@pytest.fixture
def saved(tmp_path):
    torchgat.save(GAT(4, 3), path := tmp_path / "m.safetensors")
    return path


@posix
def test_a_full_disk_leaves_the_earlier_model(saved):
    import resource

    before, model, limits = files(saved.parent), GAT(400, 3), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(TorchGATError, match=r"m\.safetensors: cannot be written"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        try:
            torchgat.save(model, saved)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files(saved.parent) == before
    assert list(saved.parent.iterdir()) == [saved]


@posix
def test_a_kill_during_save_leaves_the_earlier_model(saved):
    before = files(saved.parent)
    child = subprocess.run([sys.executable, "-c", KILLED_SAVER, saved], check=False)
    assert child.returncode == -signal.SIGXFSZ
    assert list(saved.parent.glob(".torchgat-*"))  # It was writing.
    assert files(saved.parent) == before


@pytest.mark.parametrize("flushed", [0, 1])
def test_a_disk_that_is_full_on_flushing_moves_no_file(exported, flushed, monkeypatch):
    outcomes = iter([None] * flushed)

    def flush(_):
        if next(outcomes, True):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", flush)
    with pytest.raises(TorchGATError, match="No space left"), atomic_write(exported) as scratch:
        scratch.write_bytes(b"new")
        scratch.with_name("m.old.data").write_bytes(b"new weights")
    assert files(exported.parent) == EARLIER
    assert len(list(exported.parent.iterdir())) == 2


@posix
@pytest.mark.parametrize("moment", range(5))
def test_after_a_kill_the_main_file_has_its_own_sidecar(exported, moment):
    child = subprocess.run([sys.executable, "-c", KILLED_WRITER, exported, str(moment)], check=False)
    finished, found = moment == 4, files(exported.parent)
    assert child.returncode == (0 if finished else -signal.SIGKILL)
    assert found[found["m.onnx"].decode()] == (b"new weights" if finished else b"old weights")


@posix
def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, kind in {tmp_path / "pipe": "special file", tmp_path: "folder"}.items():
        with pytest.raises(TorchGATError, match=f"it is a {kind}"):
            torchgat.save(GAT(4, 3), path)
    assert (tmp_path / "pipe").is_fifo()
