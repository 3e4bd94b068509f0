"""From any of the ways to name a checkpoint to its prefix."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

from google.protobuf import text_encoding

from torchgat.errors import FileError
from torchgat.tfio.files import read_file

_STATE_FILE = "checkpoint"
# Not `._*`, which macOS adds to archives beside each file, and no prefix that is `.` or `..`.
_CHECKPOINT_FILE = re.compile(r"(?!\._|\.\.)(.+)\.(index|meta|data-[0-9]+-of-[0-9]+)")
_LATEST = re.compile(r"""^\s*model_checkpoint_path\s*:\s*(["'])(.*)\1""", re.MULTILINE)
_STATE_FILE_LIMIT = 1 << 14  # The line that we need comes first.


def find_checkpoint(path: Path) -> Path | None:
    """The prefix of the checkpoint that `path` names as a prefix, a file or a folder, if there is one."""
    if path.is_dir():
        # A prefix may also be the name of a folder beside it; the folder's own content comes first.
        return _find_in_folder(path) or (path if Path(f"{path}.index").is_file() else None)
    if Path(f"{path}.index").exists():
        return path
    if not path.exists():
        return path if path.parent.is_dir() and path.name in _prefixes(path.parent) else None
    if path.name == _STATE_FILE:
        return _find_in_folder(path.parent)
    match = _CHECKPOINT_FILE.fullmatch(path.name)
    return path.with_name(match[1]) if match else None


def _find_in_folder(folder: Path) -> Path | None:
    prefixes = _prefixes(folder)
    latest = _latest_names(folder / _STATE_FILE)
    for name in latest:
        if name in prefixes:
            return folder / name
    # With no index at all, the remaining files still tell which one is missing.
    candidates = [name for name in prefixes if (folder / f"{name}.index").exists()] or prefixes
    if len(candidates) > 1:
        raise FileError(
            f"{folder} holds several checkpoints and no `checkpoint` file that names one of them. "
            f"Add one of these to the path: {', '.join(candidates)}."
        )
    if latest and candidates:
        warnings.warn(
            f"{folder / _STATE_FILE} names {latest[0]!r}, which is absent; using {candidates[0]!r}", stacklevel=2
        )
    return folder / candidates[0] if candidates else None


def _prefixes(folder: Path) -> list[str]:
    matches = (_CHECKPOINT_FILE.fullmatch(file.name) for file in folder.iterdir())
    return sorted({match[1] for match in matches if match})


def _latest_names(state_file: Path) -> list[str]:
    """Readings of the last component of the recorded path. Its folder is often one on another machine."""
    if not state_file.is_file():
        return []
    try:
        match = _LATEST.search(read_file(state_file, _STATE_FILE_LIMIT).decode("utf-8-sig", "replace"))
    except FileError:
        return []
    if match is None:
        return []
    # TensorFlow escapes backslashes and non-ASCII bytes; someone who edits the file does not.
    readings = [match[2]]
    if not re.search(r"\\[^\\0-7'\"]", match[2].replace("\\\\", "")):
        with suppress(ValueError):
            readings.insert(0, text_encoding.CUnescape(match[2]).decode())
    return [re.split(r"[/\\]", reading)[-1] for reading in readings]
