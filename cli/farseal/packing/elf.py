"""Reads ELF files, so that the user hears why one cannot be loaded before anything boots."""

import itertools
import os
import struct
from typing import NamedTuple

from farseal.errors import FarsealError

MAGIC = b"\x7fELF"

_HEADER = struct.Struct("<4sBB10xHH4xQQ14xHH6x")
_SEGMENT = struct.Struct("<IIQQ8xQQ8x")
_TAG = struct.Struct("<qQ")
_X86_64 = (2, 1, 62)  # 64-bit, little-endian, and the machine
_FIXED, _RELOCATABLE = 2, 3
_LOAD, _DYNAMIC, _INTERPRETER = 1, 2, 3
_NEEDED, _STRINGS, _SONAME, _RPATH, _RUNPATH = 1, 5, 14, 15, 29
_WRITABLE = 2
_LONGEST_PATH, _LONGEST_SEARCH_PATH = 1 << 12, 1 << 20
_MOST_TAGS = 1 << 14


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_bytes: int
    memory_bytes: int


class Linking(NamedTuple):
    """What a file asks of the dynamic linker."""

    interpreter: str | None = None
    needed: tuple[str, ...] = ()
    soname: str | None = None
    rpath: str | None = None
    runpath: str | None = None


def is_x86_64(start: bytes | memoryview) -> bool:
    """Whether a file that starts so is a program or a shared library for the guest."""
    if len(start) < _HEADER.size:
        return False
    magic, word, order, kind, machine, *_ = _HEADER.unpack_from(start)
    return magic == MAGIC and (word, order, machine) == _X86_64 and kind in (_FIXED, _RELOCATABLE)


def has_fixed_address(program: bytes) -> bool:
    return is_x86_64(program) and _HEADER.unpack_from(program)[3] == _FIXED


def check_program(program: bytes | memoryview, name: str) -> Linking:
    """Raises FarsealError if it cannot be loaded."""
    if program[: len(MAGIC)] != MAGIC or len(program) < _HEADER.size:
        raise FarsealError(f"{name} is not an ELF program")
    if not is_x86_64(program) or _HEADER.unpack_from(program)[5] == 0:
        raise FarsealError(f"{name} is not an x86-64 program")
    return linking(program, name)


def writable_bytes(program: bytes, name: str) -> int:
    """The size of the program's initialised data. Raises FarsealError if it cannot be loaded."""
    check_program(program, name)
    loaded = (segment for segment in _segments(program, name) if segment.kind == _LOAD)
    return sum(segment.file_bytes for segment in loaded if segment.flags & _WRITABLE)


def linking(data: bytes | memoryview, name: str) -> Linking:
    """Of a file that is_x86_64(). Raises FarsealError if it is damaged."""
    segments = _segments(data, name)
    interpreter = next((_string(data, s.offset, name) for s in segments if s.kind == _INTERPRETER), None)
    tags = _tags(data, segments, name)
    last = dict(tags)
    if last.keys().isdisjoint((_NEEDED, _SONAME, _RPATH, _RUNPATH)):
        return Linking(interpreter)

    address = last.get(_STRINGS, -1)
    holders = [s for s in segments if s.kind == _LOAD and 0 <= address - s.address < s.file_bytes]
    if not holders:
        raise _damaged(name)
    table = holders[0].offset + address - holders[0].address
    needed = tuple(_string(data, table + value, name) for tag, value in tags if tag == _NEEDED)
    soname, rpath, runpath = (
        _string(data, table + last[tag], name, longest) if tag in last else None
        for tag, longest in (
            (_SONAME, _LONGEST_PATH),
            (_RPATH, _LONGEST_SEARCH_PATH),
            (_RUNPATH, _LONGEST_SEARCH_PATH),
        )
    )
    return Linking(interpreter, needed, soname, rpath, runpath)


def _damaged(name: str) -> FarsealError:
    return FarsealError(f"{name} is cut short or damaged")


def _segments(data: bytes | memoryview, name: str) -> list[_Segment]:
    *_, table, entry_size, count = _HEADER.unpack_from(data)
    if entry_size != _SEGMENT.size or table + count * entry_size > len(data):
        raise _damaged(name)
    segments = [
        _Segment(*fields) for fields in _SEGMENT.iter_unpack(data[table : table + count * entry_size])
    ]
    used = [segment for segment in segments if segment.kind in (_LOAD, _DYNAMIC, _INTERPRETER)]
    if all(s.kind != _LOAD for s in used) or any(s.offset + s.file_bytes > len(data) for s in used):
        raise _damaged(name)
    return used


def _tags(data: bytes | memoryview, segments: list[_Segment], name: str) -> list[tuple[int, int]]:
    """Of the last dynamic segment, which is the one that ld.so reads."""
    segment = next((s for s in reversed(segments) if s.kind == _DYNAMIC), None)
    if segment is None:
        return []
    end = segment.offset + min(segment.file_bytes // _TAG.size, _MOST_TAGS + 1) * _TAG.size
    tags = list(itertools.takewhile(lambda tag: tag[0] != 0, _TAG.iter_unpack(data[segment.offset : end])))
    if len(tags) > _MOST_TAGS:
        raise _damaged(name)
    return tags


def _string(data: bytes | memoryview, offset: int, name: str, longest: int = _LONGEST_PATH) -> str:
    string, ended, _ = bytes(data[offset : offset + longest]).partition(b"\0")
    if not ended:
        raise _damaged(name)
    return os.fsdecode(string)
