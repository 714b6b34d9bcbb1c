"""Writes a file whole or not at all, and never lets more users read it than could before."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

ACCESS_LIST = "system.posix_acl_access"

_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO


@contextlib.contextmanager
def _name_in(folder: Path) -> Iterator[Path]:
    path = folder / f".farseal-{os.urandom(8).hex()}"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(
    path: Path,
    private: bool = False,
    name_in: Callable[[Path], contextlib.AbstractContextManager[Path]] = _name_in,
) -> Iterator[BinaryIO]:
    """An existing file stays as it is unless the block ends well. Only its owner can read a private one.

    `name_in` gives an unused name in a folder, and removes what is left there.
    """
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        with path.open("wb") as file:
            yield file
        return
    final = Path(os.path.realpath(path))
    existed = final.exists()
    with name_in(final.parent) as draft:
        # Whoever opens the draft can read it from then on, so it starts with the narrowest mode.
        descriptor = os.open(
            draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private or existed else 0o666
        )
        with open(descriptor, "wb") as file:
            if private and os.fstat(descriptor).st_mode & _GROUP_AND_OTHERS:
                raise OSError(errno.EPERM, "its file system would let other users read it")
            if existed and not private:
                _copy_access(final, descriptor)
            yield file
            file.flush()
            os.fsync(descriptor)
        draft.replace(final)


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
