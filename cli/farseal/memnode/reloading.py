"""Puts a changed tenants file in force on a running node, or else changes nothing."""

import contextlib
import fcntl
import os
import signal
from pathlib import Path
from typing import NamedTuple

from farseal.errors import FarsealError
from farseal.memnode.daemon import Change, Daemon, tenant_quotas
from farseal.memnode.tenants_text import CLOSING_LINE, LARGEST_FILE_BYTES, TenantsText, revocation
from farseal.units import format_size


class Outcome(NamedTuple):
    succeeded: bool
    line: str  # as it was logged


def read_tenants(path: Path) -> bytes:
    """Never waits, and refuses a file that is still being written, if Linux will tell us."""
    try:
        if path.exists() and not path.is_file():
            raise FarsealError(f"the tenants file {path} is not a regular file, so it cannot be read again")
        with path.open("rb") as file:
            # A read lease keeps writers out. Each that comes raises a signal, so choose a harmless one.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:  # only the file's owner and root get a lease
                if isinstance(error, BlockingIOError) and _gives_leases(path):
                    raise FarsealError(f"the tenants file {path} is still open for writing") from None
            return file.read(LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise FarsealError(f"cannot read the tenants file {path}: {error.strerror}") from error


def _gives_leases(path: Path) -> bool:
    """NFS and SMB refuse a lease whenever their server has not delegated the file, writer or no writer."""
    device = path.stat().st_dev
    mounts = (line.split() for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    kinds = (words[words.index(b"-") + 1] for words in mounts if words[2] == number)
    return not any(kind.startswith((b"nfs", b"cifs", b"smb")) for kind in kinds)


def _refuse_accidents(
    path: Path, text: TenantsText, in_force: TenantsText, tenants: dict[str, dict[str, int]]
) -> None:
    """A revocation erases memory, so it must look meant."""
    if text.is_cut_from(in_force):
        raise FarsealError(
            f"the tenants file {path} seems cut short; if it is whole, end it with the line `{CLOSING_LINE}`"
        )
    running = {name for name, tenant in tenants.items() if tenant["sessions"]}
    if name := min(running - text.accounted_for(in_force), default=None):
        raise FarsealError(
            f"the tenants file {path} lacks {name}, which has running programs, so it may be an older copy;"
            f" to revoke {name} and erase their memory, add the line `{revocation(name)}`"
        )


def _describe(change: Change, before: dict[str, dict[str, int]]) -> str:
    name, quota = change.name, change.quota_bytes
    held, sessions = (before.get(name, {}).get(field, 0) for field in ("held_bytes", "sessions"))
    limit = "no quota" if quota is None else f"a quota of {format_size(quota)}"
    if change.kind == "added":
        return f"added {name}, with {limit}"
    if change.kind == "revoked":
        ended = f", ending {sessions} session{'s' * (sessions > 1)} with {format_size(held)}"
        return f"revoked {name}{ended if sessions else ''}"
    if change.kind == "secret":
        return f"{name} has a new secret"
    over = f", and gets no more until it is under that (it holds {format_size(held)})"
    return f"{name} now has {limit}{over if quota is not None and held > quota else ''}"


class Reloader:
    """Make it just before the daemon, which reads the file for itself."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._in_force = b""
        with contextlib.suppress(OSError):  # the daemon will say so if it cannot start
            if path and path.is_file():
                with path.open("rb") as file:
                    self._in_force = file.read(LARGEST_FILE_BYTES + 1)
        self._own_file_held = self._in_force
        self.counts = {"reloads": 0, "reload_failures": 0, "last_reload_failed": 0}

    def reload(self, daemon: Daemon) -> Outcome:
        try:
            text = read_tenants(path := self._own_path())
        except FarsealError as error:
            return self.fail(daemon, str(error))
        # Under systemd the node's own file is a copy from its start, which must not undo a later reload.
        if text == self._own_file_held != self._in_force:
            line = f"{path} has not changed, so the tenants that were last handed to this node stay"
            daemon.log(line)
            return Outcome(True, line)
        outcome = self.apply(daemon, path, text)
        if outcome.succeeded:
            self._own_file_held = text
        return outcome

    def apply(self, daemon: Daemon, path: Path, text: bytes) -> Outcome:
        before = daemon.status()["tenants"]
        try:
            self._own_path()
            tenant_quotas(path, text)  # first, since its messages name the line
            _refuse_accidents(path, TenantsText(text), TenantsText(self._in_force), before)
            changes = [_describe(change, before) for change in daemon.set_tenants(path, text)]
        except FarsealError as error:
            return self.fail(daemon, str(error))
        self._in_force = text
        self.counts["reloads"] += 1
        self.counts["last_reload_failed"] = 0
        line = f"reloaded {path}: {'; '.join(changes) or 'nothing changed'}"
        daemon.log(line)
        return Outcome(True, line)

    def fail(self, daemon: Daemon, cause: str) -> Outcome:
        self.counts["reload_failures"] += 1
        self.counts["last_reload_failed"] = 1
        line = f"did not reload, so the tenants stay as they were: {cause}"
        daemon.log(line)
        return Outcome(False, line)

    def _own_path(self) -> Path:
        if self._path is None:
            raise FarsealError("this node was started without --tenants")
        return self._path
