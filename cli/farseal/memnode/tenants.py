"""Adds a tenant to a tenants file."""

import contextlib
import fcntl
import os
import re
import secrets
import stat
from pathlib import Path

from farseal.errors import FarsealError
from farseal.files.text_file import decode
from farseal.memnode.daemon import tenant_names
from farseal.units import MIB, format_size

_HEADING = "format 1\n# NAME SECRET [QUOTA]\n"
_LARGEST_FILE_BYTES = MIB  # that a node reads: see base/posix/word_file.cc


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _addition(before: bytes, entry: str) -> bytes:
    """The bytes that add `entry` to a file, in its own encoding and with its own line ending."""
    text, encoding = decode(before)
    ending = found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"
    lead = _HEADING if not text else "" if text.endswith(("\r", "\n")) else "\n"
    return f"{lead}{entry}\n".replace("\n", ending).encode(encoding)


def add_tenant(name: str, quota_bytes: int | None, tenants: Path, credential: Path) -> None:
    """Changes nothing unless a node would accept the result."""
    if not re.fullmatch(r"[A-Za-z0-9._-]+", name.strip()):
        raise FarsealError(f"{name!r} is not a name: use letters, digits, dots, dashes and underscores")
    line = f"{name.strip()} {secrets.token_hex(16)}"
    entry = line if quota_bytes is None else f"{line} {quota_bytes}"
    tenant_names(tenants, _addition(b"", entry))
    if credential.exists() or os.path.realpath(credential) == os.path.realpath(tenants):
        raise FarsealError(f"{credential} would be overwritten; name a new file")
    if not credential.parent.is_dir():
        raise FarsealError(f"cannot write {credential}: there is no folder {credential.parent}")
    if tenants.exists() and not tenants.is_file():
        raise FarsealError(f"{tenants} is not a regular file, so no tenant can be added to it")

    with open(tenants, "ab+", buffering=0, opener=_private) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        before = file.read(_LARGEST_FILE_BYTES)
        added = _addition(before, entry)
        if len(before + added) > _LARGEST_FILE_BYTES:
            raise FarsealError(
                f"{tenants} would be too large: a tenants file can have {format_size(_LARGEST_FILE_BYTES)}"
            )
        tenant_names(tenants, before + added)
        # A node's own user may read the file through its group, but only where that was somebody's choice.
        if (mode := os.fstat(file.fileno()).st_mode) & stat.S_IRWXO:
            os.fchmod(file.fileno(), mode & stat.S_IRWXU)
        with contextlib.ExitStack() as undo:
            with open(credential, "x", opener=_private) as own:
                undo.callback(credential.unlink)
                own.write(f"format 1\n{line}\n")
            undo.callback(file.truncate, len(before))
            while added:
                added = added[file.write(added) :]
            os.fsync(file.fileno())
            undo.pop_all()
