"""Zip archives (.ckpt, .keras, .npz), checked before any member is read. Member names never become paths."""

import zipfile
from typing import IO

from torchgat.limits import MAX_DEFLATE_RATIO, MAX_PARTS, check_limit

_RATIOS = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: MAX_DEFLATE_RATIO}
_END_MARK, _END_SIZE = b"PK\x05\x06", 22
_MANY = 0xFFFF  # Stands for any larger count.


def open_archive(file: IO[bytes]) -> zipfile.ZipFile:
    """Raises `BadZipFile` if the list of members, which has no checksum, does not fit the file."""
    size = file.seek(0, 2)
    file.seek(max(size - _END_SIZE, 0))
    end = file.read()
    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    check_limit(len(members), MAX_PARTS, "members of the archive")
    if end.startswith(_END_MARK) and int.from_bytes(end[10:12], "little") not in (len(members), _MANY):
        raise zipfile.BadZipFile("some of its members are not listed")
    if len({member.filename for member in members}) < len(members):
        raise zipfile.BadZipFile("two of its members have the same name")
    for member in members:
        if member.compress_type not in _RATIOS:
            raise zipfile.BadZipFile(f"{member.filename} is neither stored nor deflated")
        if member.file_size > member.compress_size * _RATIOS[member.compress_type]:
            raise zipfile.BadZipFile(f"{member.filename} declares more than the file holds")
    if sum(member.compress_size for member in members) > size:
        raise zipfile.BadZipFile("its members declare more than the file holds")
    return archive
