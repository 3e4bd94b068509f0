"""The child process that runs hdf5_worker.py. It starts on first use, and again after a file has ended it."""

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchgat.errors import TorchGATError
from torchgat.tfio.files import Malformed

_lock = threading.Lock()
_workers: dict[int, Any] = {}  # By the id of their parent, as a fork must not share one.


def ask(request: dict[str, Any], content: memoryview | None = None) -> dict[str, Any]:
    """The worker's reply. The bytes that follow it fill `content`."""
    with _lock:
        try:
            reply = _exchange(_worker(), request, content)
        except (OSError, EOFError, ValueError):
            _stop()
            raise Malformed("the HDF5 library crashed on it, or ran past its time") from None
        except BaseException:  # After an interrupt, half a reply may be left in the pipe.
            _stop()
            raise
    if "error" in reply:
        raise Malformed(reply["error"])
    return reply


def _exchange(worker: Any, request: dict[str, Any], content: memoryview | None) -> dict[str, Any]:
    worker.stdin.write(json.dumps(request).encode() + b"\n")
    worker.stdin.flush()
    reply = json.loads(worker.stdout.readline())
    if content and "error" not in reply and worker.stdout.readinto(content) != len(content):
        raise EOFError
    return reply


def _worker() -> Any:
    if os.getpid() in _workers and _workers[os.getpid()].poll() is None:
        return _workers[os.getpid()]
    _stop()
    command = [sys.executable, "-P", str(Path(__file__).with_name("hdf5_worker.py"))]
    settings = {"HDF5_PLUGIN_PRELOAD": "::", "OPENBLAS_NUM_THREADS": "1"}  # "::" lets no file load a filter plugin.
    with suppress(OSError):
        worker: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=os.environ | settings
        )
        _workers[os.getpid()] = worker
        if worker.stdout.readline().strip() == b"ready":
            return worker
    raise TorchGATError(f"the reader of HDF5 files does not start; run `{' '.join(command)}` to see why")


@atexit.register
def _stop() -> None:
    if worker := _workers.pop(os.getpid(), None):
        with suppress(OSError), worker:
            worker.kill()
