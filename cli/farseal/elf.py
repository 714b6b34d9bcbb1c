"""Checks that the unikernel can load a program, so that the user hears why not before anything boots."""

import struct
from typing import NamedTuple

from farseal.errors import FarsealError

_HEADER = struct.Struct("<4sBB10xHH4xQQ14xHH6x")
_SEGMENT = struct.Struct("<IIQQ8xQQ8x")
_X86_64 = (2, 1, 62)  # 64-bit, little-endian, and the machine
_EXECUTABLE_TYPES = (2, 3)
_LOAD, _INTERPRETER = 1, 3
_WRITABLE = 2


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_bytes: int
    memory_bytes: int


def writable_bytes(program: bytes, name: str) -> int:
    """How much of the program the kernel has to copy. Raises FarsealError if it cannot be loaded."""
    if not program.startswith(b"\x7fELF") or len(program) < _HEADER.size:
        raise FarsealError(f"{name} is not an ELF program")
    _, word, order, kind, machine, entry, table, entry_size, count = _HEADER.unpack_from(program)
    if (word, order, machine) != _X86_64 or kind not in _EXECUTABLE_TYPES or entry == 0:
        raise FarsealError(f"{name} is not an x86-64 program")
    if entry_size != _SEGMENT.size or table + count * entry_size > len(program):
        raise FarsealError(f"{name} is cut short or damaged")

    segments = [
        _Segment(*_SEGMENT.unpack_from(program, table + index * entry_size)) for index in range(count)
    ]
    if any(segment.kind == _INTERPRETER for segment in segments):
        raise FarsealError(
            f"{name} is dynamically linked; the unikernel runs static programs (link with -static)"
        )
    loaded = [segment for segment in segments if segment.kind == _LOAD]
    if not loaded or any(segment.offset + segment.file_bytes > len(program) for segment in loaded):
        raise FarsealError(f"{name} is cut short or damaged")
    return sum(segment.file_bytes for segment in loaded if segment.flags & _WRITABLE)
