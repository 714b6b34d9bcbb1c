"""Adds, changes and removes the tenants of a tenants file."""

import contextlib
import errno
import fcntl
import os
import re
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

from farseal.errors import FarsealError
from farseal.files.output_file import replacing
from farseal.memnode.daemon import credential_word, tenant_quotas
from farseal.memnode.tenants_text import LARGEST_FILE_BYTES, TenantsText
from farseal.units import format_size


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]+", name.strip()):
        shown = re.sub("[0-9A-Fa-f]{32,}", "...", name)  # it may be a whole line of a credential
        raise FarsealError(f"{shown!r} is not a name: use letters, digits, dots, dashes and underscores")
    return name.strip()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@contextlib.contextmanager
def _locked(tenants: Path, create: bool = False) -> Iterator[bytes]:
    """Gives the file's bytes, and keeps other edits out. A failure removes a file that this made."""
    if tenants.exists() and not tenants.is_file():
        raise FarsealError(f"{tenants} is not a regular file, so it cannot be a tenants file to change")
    access = os.O_RDONLY  # or a node that reloads meanwhile would take the file for half-written
    is_new = create and not tenants.exists()
    while True:
        with open(os.open(tenants, access | os.O_CREAT * create, 0o600), "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno != errno.EBADF or access == os.O_RDWR:
                    raise
                access = os.O_RDWR  # which NFS needs for a lock
                continue
            if not tenants.exists() or not os.path.samestat(os.fstat(file.fileno()), tenants.stat()):
                continue  # the edit that we waited for has replaced it
            before = file.read(LARGEST_FILE_BYTES + 1)
            try:
                yield before
            except BaseException:
                if is_new and tenants.stat().st_size == 0:
                    tenants.resolve().unlink()
                raise
            return


def _checked(tenants: Path, text: TenantsText) -> bytes:
    after = text.to_bytes()
    if len(after) > LARGEST_FILE_BYTES:
        raise FarsealError(
            f"{tenants} would be too large: a tenants file can have {format_size(LARGEST_FILE_BYTES)}"
        )
    tenant_quotas(tenants, after)
    return after


def _write(path: Path, contents: bytes, has_new_secret: bool = False) -> None:
    with contextlib.ExitStack() as stack:
        status = path.stat()
        # Only root can give a new file another's user or group, so such a file is written in place.
        is_ours = status.st_uid == os.geteuid() and status.st_gid in (os.getegid(), *os.getgroups())
        if os.geteuid() != 0 and not is_ours:
            path = Path(f"/proc/self/fd/{stack.enter_context(path.open('r+b')).fileno()}")
        # A node's own user may read the file through its group, but only where that was somebody's choice.
        if has_new_secret and status.st_mode & stat.S_IRWXO:
            path.chmod(status.st_mode & stat.S_IRWXU)
        stack.enter_context(replacing(path)).write(contents)


def _check_new_credential(credential: Path, tenants: Path) -> None:
    if credential.exists() or os.path.realpath(credential) == os.path.realpath(tenants):
        raise FarsealError(f"{credential} would be overwritten; name a new file")
    if not credential.parent.is_dir():
        raise FarsealError(f"cannot write {credential}: there is no folder {credential.parent}")


def _write_with_new_credential(tenants: Path, after: bytes, credential: Path, line: str) -> None:
    """The credential comes first, so that the tenants file never has a secret that nobody was given."""
    with contextlib.ExitStack() as undo:
        with open(credential, "x", opener=_private) as own:
            undo.callback(credential.unlink)
            own.write(f"format 1\n{line}\n")
            own.flush()
            os.fsync(own.fileno())
        _write(tenants, after, has_new_secret=True)
        undo.pop_all()


def _listing(tenants: Path, before: bytes, name: str) -> TenantsText:
    if name.lower() not in tenant_quotas(tenants, before):
        raise FarsealError(f"{tenants} has no tenant {name}; `farseal tenant list` shows those that it has")
    return TenantsText(before)


def add_tenant(name: str, quota_bytes: int | None, tenants: Path, credential: Path) -> None:
    """Changes nothing unless a node would accept the result. The same goes for the other edits."""
    line = f"{_checked_name(name)} {secrets.token_hex(16)}"
    tenant_quotas(tenants, line.encode())
    _check_new_credential(credential, tenants)
    with _locked(tenants, create=True) as before:
        text = TenantsText(before)
        text.add(line if quota_bytes is None else f"{line} {quota_bytes}")
        _write_with_new_credential(tenants, _checked(tenants, text), credential, line)


def change_tenant(name: str, tenants: Path, quota: int | str | None, credential: Path | None) -> None:
    """`quota` is in bytes, "" for no limit, or None to keep it. With `credential`, which is a new file or
    the tenant's present one, the tenant gets a new secret."""
    name, secret = _checked_name(name), secrets.token_hex(16)
    with _locked(tenants) as before:
        text = _listing(tenants, before, name)
        if quota is not None:
            text.set_quota(name, str(quota))
        if credential is None:
            return _write(tenants, _checked(tenants, text))
        text.set_secret(name, secret)
        after = _checked(tenants, text)
        if not credential.is_file() or credential.samefile(tenants):
            _check_new_credential(credential, tenants)
            return _write_with_new_credential(tenants, after, credential, f"{name} {secret}")

        if credential_word(credential).partition(":")[0] != name.lower():
            raise FarsealError(f"{credential} is another tenant's credential, and would be overwritten")
        own = TenantsText(old := credential.read_bytes())
        own.set_secret(name, secret)
        with contextlib.ExitStack() as undo:
            _write(credential, own.to_bytes(), has_new_secret=True)
            undo.callback(_write, credential, old)
            _write(tenants, after, has_new_secret=True)
            undo.pop_all()


def remove_tenant(name: str, tenants: Path) -> None:
    name = _checked_name(name)
    with _locked(tenants) as before:
        text = _listing(tenants, before, name)
        text.revoke(name)
        _write(tenants, _checked(tenants, text))


def list_tenants(tenants: Path) -> dict[str, int | None]:
    with tenants.open("rb") as file:
        return tenant_quotas(tenants, file.read(LARGEST_FILE_BYTES + 1))
