"""Writes the archive that Linux unpacks at boot, in the kernel's `newc` format. It needs no file on disk."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from farseal.packing.payload import Bytes, Entry

_LATEST_TIME = 0xFFFF_FFFF


def pack(entries: Iterable[Entry]) -> bytes:
    """Adds the folders that the entries need. Of two entries with one path, the later counts."""
    by_path: dict[str, Entry] = {}
    for entry in entries:
        for folder in map(str, reversed(PurePosixPath(entry.path).parents[:-1])):
            by_path.setdefault(folder, Entry(folder, stat.S_IFDIR | 0o755))
        by_path[entry.path] = entry
    return b"".join(
        piece for entry in [*by_path.values(), Entry("TRAILER!!!", 0)] for piece in _pieces(entry)
    )


def _pieces(entry: Entry) -> Iterator[Bytes]:
    name = os.fsencode(entry.path.lstrip("/")) + b"\0"
    modified = min(max(entry.modified, 0), _LATEST_TIME)
    # The inode, mode, user, group, links, time, size, two devices of two numbers, name's size and checksum.
    numbers = (0, entry.mode, 0, 0, 1, modified, len(entry.data), 0, 0, 0, 0, len(name), 0)
    for piece in (b"070701" + b"%08x" * len(numbers) % numbers + name, entry.data):
        yield piece
        yield bytes(-len(piece) % 4)
