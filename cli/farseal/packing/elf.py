"""Reads ELF files, so that the user hears why one cannot be loaded before anything boots.

It reads what ld.so does: segments, and names as bytes. pyelftools' ELFFile also needs sound section headers
and names in UTF-8, which a working program may lack, so only the library's record parsers are used."""

import functools
import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from elftools.construct import Construct
from elftools.elf.structs import ELFStructs

from farseal.errors import FarsealError

MAGIC = b"\x7fELF"

_HEADER_BYTES = 64
_LONGEST_PATH, _LONGEST_SEARCH_PATH = 1 << 12, 1 << 20
_MOST_TAGS = 1 << 14


class Linking(NamedTuple):
    """What a file asks of the dynamic linker."""

    interpreter: str | None = None
    needed: tuple[str, ...] = ()
    soname: str | None = None
    rpath: str | None = None
    runpath: str | None = None


@functools.cache
def _parsers() -> ELFStructs:
    parsers = ELFStructs(little_endian=True, elfclass=64)
    parsers.create_basic_structs()
    parsers.create_advanced_structs(e_machine="EM_X86_64")
    return parsers


def _records(parser: Construct, data: bytes | memoryview, start: int, count: int) -> Iterator[Any]:
    size = parser.sizeof()
    return (parser.parse(bytes(data[at : at + size])) for at in range(start, start + count * size, size))


def _header(data: bytes | memoryview) -> Any:
    """None unless the file is a program or a shared library for x86-64."""
    if len(data) < _HEADER_BYTES or data[:6] != MAGIC + b"\2\1":  # 64-bit, little-endian
        return None
    (header,) = _records(_parsers().Elf_Ehdr, data, 0, 1)
    return header if header.e_machine == "EM_X86_64" and header.e_type in ("ET_EXEC", "ET_DYN") else None


def is_x86_64(start: bytes | memoryview) -> bool:
    """Whether a file that starts so is a program or a shared library for the guest."""
    return _header(start) is not None


def has_fixed_address(program: bytes) -> bool:
    return is_x86_64(program) and _header(program).e_type == "ET_EXEC"


def check_program(program: bytes | memoryview, name: str) -> Linking:
    """Raises FarsealError if the program cannot be loaded."""
    if program[: len(MAGIC)] != MAGIC or len(program) < _HEADER_BYTES:
        raise FarsealError(f"{name} is not an ELF program")
    if not is_x86_64(program) or _header(program).e_entry == 0:
        raise FarsealError(f"{name} is not an x86-64 program")
    return linking(program, name)


def linking(data: bytes | memoryview, name: str) -> Linking:
    """For a file that is_x86_64(). Raises FarsealError if it is damaged."""
    segments = _segments(data, name)
    interpreter = next((_string(data, s.p_offset, name) for s in segments if s.p_type == "PT_INTERP"), None)
    tags = _tags(data, segments, name)
    last = dict(tags)
    if last.keys().isdisjoint(("DT_NEEDED", "DT_SONAME", "DT_RPATH", "DT_RUNPATH")):
        return Linking(interpreter)

    address = last.get("DT_STRTAB", -1)
    holders = [s for s in segments if s.p_type == "PT_LOAD" and 0 <= address - s.p_vaddr < s.p_filesz]
    if not holders:
        raise _damaged(name)
    table = holders[0].p_offset + address - holders[0].p_vaddr
    needed = tuple(_string(data, table + value, name) for tag, value in tags if tag == "DT_NEEDED")
    soname, rpath, runpath = (
        _string(data, table + last[tag], name, longest) if tag in last else None
        for tag, longest in (
            ("DT_SONAME", _LONGEST_PATH),
            ("DT_RPATH", _LONGEST_SEARCH_PATH),
            ("DT_RUNPATH", _LONGEST_SEARCH_PATH),
        )
    )
    return Linking(interpreter, needed, soname, rpath, runpath)


def _damaged(name: str) -> FarsealError:
    return FarsealError(f"{name} is cut short or damaged")


def _segments(data: bytes | memoryview, name: str) -> list[Any]:
    header, parser = _header(data), _parsers().Elf_Phdr
    if header.e_phentsize != parser.sizeof() or header.e_phoff + header.e_phnum * parser.sizeof() > len(data):
        raise _damaged(name)
    segments = _records(parser, data, header.e_phoff, header.e_phnum)
    used = [segment for segment in segments if segment.p_type in ("PT_LOAD", "PT_DYNAMIC", "PT_INTERP")]
    if all(s.p_type != "PT_LOAD" for s in used) or any(s.p_offset + s.p_filesz > len(data) for s in used):
        raise _damaged(name)
    return used


def _tags(data: bytes | memoryview, segments: list[Any], name: str) -> list[tuple[str, int]]:
    """The entries of the last dynamic segment, which is the one that ld.so reads."""
    segment = next((s for s in reversed(segments) if s.p_type == "PT_DYNAMIC"), None)
    if segment is None:
        return []
    parser = _parsers().Elf_Dyn
    entries = _records(
        parser, data, segment.p_offset, min(segment.p_filesz // parser.sizeof(), _MOST_TAGS + 1)
    )
    tags = [
        (each.d_tag, each.d_val)
        for each in itertools.takewhile(lambda each: each.d_tag != "DT_NULL", entries)
    ]
    if len(tags) > _MOST_TAGS:
        raise _damaged(name)
    return tags


def _string(data: bytes | memoryview, offset: int, name: str, longest: int = _LONGEST_PATH) -> str:
    string, ended, _ = bytes(data[offset : offset + longest]).partition(b"\0")
    if not ended:
        raise _damaged(name)
    return os.fsdecode(string)
