"""The folders in which the host's ld.so finds libraries, and an ld.so.cache that tells the guest's."""

import glob
import os
import re
import stat
import struct
from collections.abc import Sequence

from farseal.packing.payload import Entry
from farseal.packing.tree import Tree

CONFIGURATION = "/etc/ld.so.conf"

_CACHE = "/etc/ld.so.cache"
_BUILT_IN = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")
_HEADER = struct.Struct("<20sIIB19x")
_ENTRY = struct.Struct("<III12x")
_LITTLE_ENDIAN = 2
_X86_64_LIBRARY = 0x303


def system_folders() -> list[str]:
    return list(dict.fromkeys([*_configured(CONFIGURATION, set()), *_BUILT_IN]))


def _configured(path: str, seen: set[str]) -> list[str]:
    if not os.path.isfile(path) or os.path.realpath(path) in seen:
        return []
    seen.add(os.path.realpath(path))
    try:
        with open(path, errors="surrogateescape") as file:
            lines = [re.split(r"[#\0]", line)[0].strip() for line in file]  # ldconfig reads C strings
    except OSError:
        return []
    folders = []
    for line in lines:
        if line.startswith("/"):
            folders.append(os.path.normpath(line))
        elif line.split()[:1] == ["include"]:
            for pattern in line.split()[1:]:
                for included in sorted(glob.glob(os.path.join(os.path.dirname(path), pattern))):
                    folders += _configured(included, seen)
    return folders


def add_cache(tree: Tree, folders: Sequence[str]) -> None:
    """Lists the tree's own libraries. The host's cache would change with every package installed there."""
    libraries: dict[str, list[str]] = {}
    for path in tree.entries:
        folder, name = os.path.split(path)
        if ".so" in name:
            libraries.setdefault(folder, []).append(name)
    paths: dict[str, str] = {}
    for folder in folders:
        for name in libraries.get(tree.resolve(folder) or "", ()):
            paths.setdefault(name, os.path.join(folder, name))

    strings_at = _HEADER.size + len(paths) * _ENTRY.size
    table, strings = b"", b""
    for name in sorted(paths, key=_order, reverse=True):
        path_at = strings_at + len(strings)
        strings += os.fsencode(paths[name]) + b"\0"
        name_at = strings_at + len(strings) - len(os.fsencode(name)) - 1
        table += _ENTRY.pack(_X86_64_LIBRARY, name_at, path_at)
    header = _HEADER.pack(b"glibc-ld.so.cache1.1", len(paths), len(strings), _LITTLE_ENDIAN)
    place = tree.place_for(_CACHE)
    if place not in tree.sources and tree.kind(place) != stat.S_IFDIR:
        tree.put(Entry(place, stat.S_IFREG | 0o644, header + table + strings))


def _order(name: str) -> list[tuple[bool, int]]:
    """ld.so bisects the table, comparing signed characters, all of which come before a run of digits."""
    parts = re.findall(rb"[0-9]+|.", os.fsencode(name) + b"\0", re.DOTALL)
    return [(True, int(part)) if part.isdigit() else (False, struct.unpack("b", part)[0]) for part in parts]
