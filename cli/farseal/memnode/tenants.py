"""Adds a tenant to a tenants file."""

import codecs
import fcntl
import os
import secrets
from pathlib import Path

from farseal.errors import FarsealError
from farseal.memnode.daemon import tenant_names

_HEADING = "format 1\n# NAME SECRET [QUOTA]\n"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def add_tenant(name: str, quota_bytes: int | None, tenants: Path, credential: Path) -> None:
    """Changes nothing unless a node would accept the result."""
    line = f"{name} {secrets.token_hex(16)}"
    if len(line.split()) != 2 or "#" in name or not name.isascii():
        raise FarsealError(f"{name!r} is not a name: use letters, digits, dots, dashes and underscores")
    entry = line + (f" {quota_bytes}\n" if quota_bytes is not None else "\n")
    tenant_names(tenants, (_HEADING + entry).encode())
    if credential.exists() or credential.resolve() == tenants.resolve():
        raise FarsealError(f"{credential} would be overwritten; name a new file")

    with open(tenants, "ab+", opener=_private) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        before = file.read()
        encoding = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(
            before[:2], "ascii"
        )
        lead = "" if before.endswith("\n".encode(encoding)) else "\n" if before else _HEADING
        added = (lead + entry).encode(encoding)
        tenant_names(tenants, before + added)
        with open(credential, "x", opener=_private) as own:
            own.write(f"format 1\n{line}\n")
        file.write(added)
