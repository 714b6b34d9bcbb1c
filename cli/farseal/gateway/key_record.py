"""The record of the keys that this machine's gateways have had, as ids that do not reveal them.

No packet can be a replay under a key that is new, so only such a key is spared the wait for a ticket.
"""

import os
from collections.abc import Sequence
from pathlib import Path

_FIRST_LINE = b"farseal gateway keys, format 1\n"


def path() -> Path:
    return Path(os.environ.get("FARSEAL_GATEWAY_RECORD") or "/var/lib/farseal/gateway-keys")


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _append(record: Path, ids: Sequence[bytes]) -> set[bytes]:
    record.parent.mkdir(exist_ok=True)
    with open(record, "a+b", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o600)) as file:
        file.seek(0)
        start = file.read(len(_FIRST_LINE))
        if start not in (b"", _FIRST_LINE) or not record.is_file():
            return set()  # it is some other file
        os.fchmod(file.fileno(), 0o600)
        text = file.read()
        known = set(text.split())
        new = {each for each in ids if each.hex().encode() not in known}
        if new:
            is_torn = text and not text.endswith(b"\n")
            file.write(b"\n" if is_torn else b"" if start else _FIRST_LINE)
            file.write("".join(f"{each.hex()}\n" for each in new).encode())
            file.flush()
            os.fsync(file.fileno())
            _sync_folder(record.parent)
            _sync_folder(record.parent.parent)
        return new


def add(record: Path, ids: Sequence[bytes]) -> set[bytes]:
    """Returns those that were new, once they are on disk. Where no record can be kept, none counts as new."""
    try:
        return _append(record, ids)
    except OSError:
        return set()
