"""Checks the core of the scenario `alone_crash`."""

import mmap
import struct

import numpy as np

from helpers import PAGE

_LOAD = 1


def mapped(file):
    return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


def memory(core, address, size, whole=True):
    """What an ELF core holds of that range. With `whole`, None unless it holds all of it."""
    table, count = struct.unpack_from("<Q", core, 32)[0], struct.unpack_from("<H", core, 56)[0]
    segments = [struct.unpack_from("<IIQQQQ", core, table + 56 * index) for index in range(count)]
    found = b""
    for kind, _, offset, start, _, stored in sorted(segments, key=lambda segment: segment[3]):
        at = address + len(found)
        if kind == _LOAD and start <= at < start + stored:
            found += core[offset + at - start : offset + min(stored, address + size - start)]
    return found if len(found) == size or not whole else None


def filled(pages):
    return (np.arange(1, pages * PAGE // 8 + 1, dtype="u8") * np.uint64(0x9E3779B97F4A7C15)).tobytes()


def held(core, output, pages):
    """The names of the regions that the core holds. Each must have the right bytes."""
    right = filled(pages)
    found = {name: memory(core, int(at, 16), len(right)) for name, at in map(str.split, output.splitlines())}
    assert [name for name, contents in found.items() if contents not in (None, right)] == []
    return {name for name, contents in found.items() if contents}
