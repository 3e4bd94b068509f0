"""The container of a .ckpt: a zip archive of tensors, and a pickle that may only describe tensors and plain data."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from torchgat.archives import open_archive
from torchgat.errors import FileError, UnsupportedError
from torchgat.limits import MAX_TEXT_BYTES, check_limit, check_nesting
from torchgat.models.pickle_scan import check_pickle

_FOLDER_FLAG = 0x10  # torch leaves the tensor of a member with this flag unfilled.


def read_plain_checkpoint(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            _check_archive(open_archive(file), path)
            file.seek(0)
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        check_nesting(checkpoint, "the checkpoint")
    except FileError:
        raise
    except UnsupportedError as error:
        raise FileError(f"{path}: {error}") from error
    except pickle.UnpicklingError as error:
        raise FileError(f"{path}: damaged, or holds more than tensors and plain data") from error
    except Exception as error:  # torch.load has no error type of its own.
        raise FileError(f"{path}: missing, truncated, or not a checkpoint of `torchgat fit`") from error
    return checkpoint


def _check_archive(archive: zipfile.ZipFile, path: Path) -> None:
    members = archive.infolist()
    packed = any(m.compress_type != zipfile.ZIP_STORED or m.external_attr & _FOLDER_FLAG for m in members)
    if packed or any(member.filename.endswith("/constants.pkl") for member in members):  # The latter is TorchScript.
        raise FileError(f"{path}: not a checkpoint of `torchgat fit`")
    pickles = [member for member in members if member.filename.lower().endswith(".pkl")]
    check_limit(sum(member.file_size for member in pickles), MAX_TEXT_BYTES, "bytes beside its tensors")
    if damaged := archive.testzip():  # torch.load ignores the archive's checksums.
        raise FileError(f"{path}: damaged: the checksum of {damaged} does not match")
    for member in pickles:
        check_pickle(archive.read(member))
