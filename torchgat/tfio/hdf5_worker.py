"""The program that calls the HDF5 library for us, since that can crash or loop on a damaged file.

It runs as a script. Each request and each reply is a line of JSON; an array's bytes follow its reply.
"""

import json
import signal
import sys
from pathlib import Path
from typing import Any

import h5py
import numpy as np

_STEP_SECONDS = 1.0  # Of processor time, for one group or array.
_BYTES_PER_SECOND = 10_000_000
_BASE_MEMORY = 2 << 30


def _allow(size: int) -> None:
    """Bound the next step, which handles `size` bytes. Past its time, the system ends this process."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, _STEP_SECONDS + size / _BYTES_PER_SECOND)
    if sys.platform == "linux":
        import resource

        wanted, (_, hard) = _BASE_MEMORY + 4 * size, resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (wanted if hard < 0 else min(wanted, hard), hard))


def _index(file: h5py.File, max_parts: int) -> dict[str, Any]:
    groups: dict[str, list[str]] = {}
    arrays: dict[str, Any] = {}

    def visit(name: str, item: Any) -> None:
        _allow(0)
        if len(groups) + len(arrays) >= max_parts:
            raise ValueError(f"groups and arrays: more than the limit of {max_parts:,}")
        if not isinstance(name, str):
            raise ValueError(f"the name {name!r} is not text")
        if isinstance(item, h5py.Group):
            groups[name] = _names(item, "weight_names")
        elif isinstance(item, h5py.Dataset):
            _check_inside(item)
            arrays[name] = [item.dtype.str, list(item.shape), item.compression is not None]

    file.visititems(visit)  # Follows hard links only, so it never leaves the file.
    config = file.attrs.get("model_config")
    return {
        "groups": groups,
        "arrays": arrays,
        "layers": _names(file["model_weights" if "model_weights" in groups else "/"], "layer_names"),
        "config": None if config is None else _text(config),
    }


def _check_inside(dataset: h5py.Dataset) -> None:
    if dataset.external or dataset.is_virtual:
        raise ValueError(f"{dataset.name} is stored in another file")


def _names(group: h5py.Group, attribute: str) -> list[str]:
    """Keras cuts a long list of names into `attribute0`, `attribute1` and so on."""
    chunks = [attribute] if attribute in group.attrs else [f"{attribute}{i}" for i in range(len(group.attrs))]
    return [_text(name) for chunk in chunks for name in group.attrs.get(chunk, ())]


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _answer(request: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    _allow(request["size"])
    # Given an open file, the library has no way to open another by name.
    with Path(request["path"]).open("rb") as stream, h5py.File(stream, "r") as file:
        if "key" not in request:
            return _index(file, request["max_parts"]), b""
        dataset = file[request["key"]]
        _check_inside(dataset)
        if [dataset.dtype.str, list(dataset.shape)] != request["form"]:
            raise ValueError(f"{request['key']} changed after the file was opened")
        return {}, np.ascontiguousarray(dataset[()]).reshape(-1).view(np.uint8).data


def _serve() -> None:
    print("ready", flush=True)
    for line in sys.stdin.buffer:
        try:
            reply, content = _answer(json.loads(line))
        except Exception as error:  # h5py maps the library's faults onto most built-in exception types.
            reply, content = {"error": str(error) or type(error).__name__}, b""
        sys.stdout.buffer.write(json.dumps(reply).encode() + b"\n")
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        del content


if __name__ == "__main__":
    _serve()
