"""Reads ELF files, so that the user hears why one cannot be loaded before anything boots."""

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
_LONGEST_STRING = 1 << 16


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
    tags = _tags(data, segments)
    named = [(tag, value) for tag, value in tags if tag in (_NEEDED, _SONAME, _RPATH, _RUNPATH)]
    if not named:
        return Linking(interpreter)

    address = dict(tags).get(_STRINGS, -1)
    holders = [s for s in segments if s.kind == _LOAD and 0 <= address - s.address < s.file_bytes]
    if not holders:
        raise _damaged(name)
    table = holders[0].offset + address - holders[0].address
    strings = [(tag, _string(data, table + value, name)) for tag, value in named]
    needed = tuple(string for tag, string in strings if tag == _NEEDED)
    last = dict(strings)
    return Linking(interpreter, needed, last.get(_SONAME), last.get(_RPATH), last.get(_RUNPATH))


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


def _tags(data: bytes | memoryview, segments: list[_Segment]) -> list[tuple[int, int]]:
    tags = []
    for segment in (segment for segment in segments if segment.kind == _DYNAMIC):
        end = segment.offset + segment.file_bytes // _TAG.size * _TAG.size
        for tag, value in _TAG.iter_unpack(data[segment.offset : end]):
            if tag == 0:
                break
            tags.append((tag, value))
    return tags


def _string(data: bytes | memoryview, offset: int, name: str) -> str:
    string, ended, _ = bytes(data[offset : offset + _LONGEST_STRING]).partition(b"\0")
    if not ended:
        raise _damaged(name)
    return os.fsdecode(string)
