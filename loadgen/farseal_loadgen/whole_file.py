"""Writes a file whole or not at all, and never lets more users read it than could before."""

import contextlib
import errno
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from farseal_loadgen.draft import name_in

ACCESS_LIST = "system.posix_acl_access"

_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO
# From a mount point, another user's file in a sticky folder, and a folder that we cannot write to.
_NAME_IS_FIXED = (errno.EBUSY, errno.EPERM, errno.EACCES, errno.EROFS)


@contextlib.contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """An existing file stays as it is unless the block ends well. Only its owner can read a private one.

    One that is not private is written in place, after the block, if its name cannot be given to a new file.
    """
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        with path.open("wb") as stream:
            yield stream
        return
    final = Path(os.path.realpath(path))
    existed = final.exists()
    if private and path.exists() and not (existed and final.samefile(path)):
        raise OSError(errno.EPERM, "it has no name, so it cannot be replaced by a private file")
    if not private and path.exists() and _names_descriptor(path):  # whose holder would keep the old file
        yield from _in_place(path)
        return

    def must_write_in_place(error: OSError) -> bool:
        return existed and not private and error.errno in _NAME_IS_FIXED

    with name_in(final.parent) as draft:
        # Whoever opens the draft can read it from then on, so it starts with the narrowest mode.
        mode = 0o600 if private or existed else 0o666
        try:
            descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        except OSError as error:
            if not must_write_in_place(error):
                raise
            yield from _in_place(final)
            return
        with open(descriptor, "r+b") as file:
            if private and os.fstat(descriptor).st_mode & _GROUP_AND_OTHERS:
                raise OSError(errno.EPERM, "its file system would let other users read it")
            if existed and not private:
                _copy_access(final, descriptor)
            yield file
            file.flush()
            os.fsync(descriptor)
            try:
                draft.replace(final)
            except OSError as error:
                if not must_write_in_place(error):
                    raise
                _copy_over(final, file)


def _names_descriptor(path: Path) -> bool:
    """As /dev/fd/3 and /dev/stdout do. The path exists, so its links end."""
    while path.is_symlink():
        folder = os.path.realpath(path.parent)
        if re.fullmatch(r"/proc/\d+(/task/\d+)?/fd", folder):
            return True
        path = Path(folder, path.readlink())
    return False


def _in_place(path: Path) -> Iterator[BinaryIO]:
    with tempfile.TemporaryFile() as draft:
        yield draft
        _copy_over(path, draft)


def _copy_over(path: Path, draft: BinaryIO) -> None:
    """What goes past the old end is written first, so a full disk leaves the old bytes."""
    size = draft.seek(0, os.SEEK_END)
    descriptor = os.open(path, os.O_WRONLY)
    try:
        old_size = os.fstat(descriptor).st_size
        try:
            _copy_from(old_size, draft, descriptor)
        except OSError:
            os.ftruncate(descriptor, old_size)
            raise
        _copy_from(0, draft, descriptor)
        os.ftruncate(descriptor, size)
    finally:
        os.close(descriptor)


def _copy_from(offset: int, draft: BinaryIO, descriptor: int) -> None:
    with open(descriptor, "wb", closefd=False) as file:
        file.seek(draft.seek(offset))
        shutil.copyfileobj(draft, file)
    os.fsync(descriptor)


def _copy_access(old: Path, draft: int) -> None:
    """Where that is not allowed, the draft stays its owner's alone."""
    status = old.stat()
    with contextlib.suppress(OSError):
        os.fchown(draft, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
        if has_access_list(old):
            os.setxattr(draft, ACCESS_LIST, os.getxattr(old, ACCESS_LIST))
        elif has_access_list(draft):  # its folder's default
            os.removexattr(draft, ACCESS_LIST)
        os.fchmod(draft, stat.S_IMODE(status.st_mode))


def has_access_list(file: str | Path | int) -> bool:
    try:
        return ACCESS_LIST in os.listxattr(file)
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return False
        raise
