"""SOURCE_DATE_EPOCH, which keeps the time of a checkout out of an image."""

import os
import struct

from farseal.errors import FarsealError
from farseal.packing.payload import Entry

_STAMP = struct.Struct("<II")  # in a .pyc after its magic: no flags, and the time of its source


def source_date() -> int | None:
    text = os.environ.get("SOURCE_DATE_EPOCH", "").strip()
    if not text:
        return None
    if not (text.isascii() and text.isdigit() and len(text) <= 11):
        raise FarsealError(f"SOURCE_DATE_EPOCH is {text!r}, which is not a number of seconds since 1970")
    return int(text)


def clamped(entries: list[Entry]) -> list[Entry]:
    latest = source_date()
    if latest is None:
        return entries
    moved = {entry.path: entry.modified for entry in entries if entry.modified > latest}
    return [
        _restamped(entry, moved, latest)._replace(modified=min(entry.modified, latest)) for entry in entries
    ]


def _restamped(entry: Entry, moved: dict[str, int], latest: int) -> Entry:
    """Python would compile a module anew if its .pyc held another time than its source has."""
    folder, cache, name = entry.path.rpartition("/__pycache__/")
    before = moved.get(f"{folder}/{name.partition('.')[0]}.py") if cache and name.endswith(".pyc") else None
    if before is None or entry.data[4:12] != _STAMP.pack(0, before % 2**32):
        return entry
    return entry._replace(data=b"".join((entry.data[:4], _STAMP.pack(0, latest % 2**32), entry.data[12:])))
