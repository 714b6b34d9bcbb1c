"""The memory node itself, which runs as native threads of this process."""

import json
import os
from ctypes import c_bool, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from farseal import native


def _call(name: str, result: Any, *arguments: Any) -> Any:
    answer = native.call(f"farseal_memnode_{name}", result, *arguments)
    if result is not None and not answer and answer != b"":
        raise native.last_error()
    return answer.decode() if result is c_char_p else answer


def checked_url(url: str) -> str:
    """A memory node's address as it is usually written. Raises FarsealError if it is none."""
    return str(_call("check_url", c_char_p, os.fsencode(url)))


def checked_pool(url: str) -> str:
    return str(_call("check_pool", c_char_p, os.fsencode(url)))


def _quota(word: str) -> int | None:
    return None if word == "none" else int(word)


def tenant_quotas(path: Path, text: bytes) -> dict[str, int | None]:
    """Reads the text of a tenants file as a node would."""
    lines = _call("tenant_quotas", c_char_p, os.fsencode(path), text, c_size_t(len(text))).splitlines()
    return {name: _quota(quota) for name, quota in map(str.split, lines)}


def credential_word(path: Path) -> str:
    """NAME:SECRET from a credential file, as the kernel's command line takes it."""
    return str(_call("credential_word", c_char_p, os.fsencode(path)))


class Change(NamedTuple):
    name: str
    quota_bytes: int | None
    kind: str  # added, revoked, secret or quota


class Daemon:
    """Wraps cli/native/memnode_calls.cc."""

    def __init__(
        self, listen: str, size_bytes: int, backing: Path | None, tenants: Path | None, abandon_after_ns: int
    ) -> None:
        files = (os.fsencode(path or "") for path in (backing, tenants))
        arguments = (os.fsencode(listen), c_uint64(size_bytes), *files, c_uint64(abandon_after_ns))
        self._handle = c_void_p(_call("start", c_void_p, *arguments))
        self.url: str = _call("url", c_char_p, self._handle)

    def close(self) -> None:
        _call("stop", None, self._handle)

    def announce(self, pool: str, advertised: str | None) -> None:
        _call("announce", c_bool, self._handle, os.fsencode(pool), os.fsencode(advertised or ""))

    def drain(self) -> None:
        _call("drain", None, self._handle)

    def set_tenants(self, path: Path, text: bytes) -> list[Change]:
        """Changes nothing unless the whole text is a good tenants file. `path` is for the message."""
        lines = _call("set_tenants", c_char_p, self._handle, os.fsencode(path), text, c_size_t(len(text)))
        return [Change(name, _quota(quota), kind) for name, quota, kind in map(str.split, lines.splitlines())]

    def log(self, line: str) -> None:
        """Never waits for standard error."""
        _call("log", None, line.encode(errors="backslashreplace"))

    def log_refusal(self, line: str) -> None:
        """The same, but repeats are only counted."""
        _call("log_refusal", None, line.encode())

    def sessions(self) -> list[dict[str, Any]]:
        return list(json.loads(_call("sessions", c_char_p, self._handle)))

    def status(self) -> dict[str, Any]:
        return dict(json.loads(_call("status", c_char_p, self._handle)))
