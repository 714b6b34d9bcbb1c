"""The bytes of an image's payload. docs/images.md has the layouts."""

import os
import stat
import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from farseal.errors import FarsealError

FORMAT = 3
MAGIC = b"FARSEAL\0"
LARGEST_STRINGS_BYTES = 1 << 20
LARGEST_BYTES = 1792 << 20  # it is loaded in one piece, below 2 GiB
LONGEST_PATH = 4095  # and the longest target of a link
LONGEST_NAME = 255

# An entry's flags. It has one at most.
PROTECTED = 1  # it came by --file, so the kernel refuses a change, which would be lost
SCRATCH = 2  # it came by --file with :scratch, so the user expects to lose a change

_PAGE = 4096
_PREFIX = struct.Struct("<8sII")  # the magic, the format, and the checksum of what follows
_HEADER_1 = struct.Struct("<IIQQQ")
_HEADER = struct.Struct("<IIQQQQ")  # of formats 2 and 3
_ENTRY = struct.Struct("<QQQqIHH")  # in format 2 the flags are the upper half of the mode, and zero
_ZEROS = memoryview(bytes(_PAGE))

Bytes = bytes | memoryview


class Entry(NamedTuple):
    """A folder, a regular file or a symbolic link, whose data is its target."""

    path: str
    mode: int
    data: Bytes = b""
    modified: int = 0
    flags: int = 0


SCRATCH_ROOT = Entry("/", stat.S_IFDIR | 0o755, flags=SCRATCH)  # otherwise / has no entry


class Payload(NamedTuple):
    path: str  # the program's; format 1 has none, and one entry that has none either
    argv: tuple[str, ...]
    environment: tuple[str, ...]
    entries: Sequence[Entry]
    working_folder: str = "/"


def whole_pages(size: int) -> int:
    return size + -size % _PAGE


def fits_the_guest(path: bytes) -> bool:
    return len(path) <= LONGEST_PATH and len(os.path.basename(path)) <= LONGEST_NAME


def check_size(size: int, cause: str = "its files") -> None:
    if size > LARGEST_BYTES:
        raise FarsealError(f"the image is too large with {cause}: it can have {LARGEST_BYTES / 2**30:g} GiB")


def pack(payload: Payload) -> list[Bytes]:
    """In pieces, which spares a copy of every file."""
    paths = (payload.path, payload.working_folder)
    words = [os.fsencode(word) for word in (*paths, *payload.argv, *payload.environment)]
    if any(b"\0" in word for word in words):
        raise FarsealError("an argument or a variable cannot hold a zero byte")
    if len(words[1]) > LONGEST_PATH:
        raise FarsealError(f"the working folder's path can have {LONGEST_PATH} bytes")
    strings = b"\0".join(words) + b"\0"
    if len(strings) - sum(len(path) + 1 for path in words[:2]) > LARGEST_STRINGS_BYTES:
        raise FarsealError(f"the arguments and environment can have {LARGEST_STRINGS_BYTES >> 20} MiB")

    # In this order a folder comes before what it holds.
    entries = sorted((os.fsencode(entry.path), entry) for entry in payload.entries)
    strings_end = _PREFIX.size + _HEADER.size + len(strings)
    table_at = strings_end + -strings_end % 8
    names_at = table_at + len(entries) * _ENTRY.size
    names_end = names_at + sum(
        len(path) + (0 if stat.S_ISREG(entry.mode) else len(entry.data)) for path, entry in entries
    )
    table, names = bytearray(), bytearray()
    files: list[Bytes] = []
    end = whole_pages(names_end)
    for path, entry in entries:
        path_at, size = names_at + len(names), len(entry.data)
        names += path
        if stat.S_ISREG(entry.mode):
            data_at, end = end, end + whole_pages(size)
            files += (entry.data, _ZEROS[: -size % _PAGE])
        else:
            data_at = names_at + len(names) if size else 0
            names += entry.data
        table += _ENTRY.pack(path_at, data_at, size, entry.modified, len(path), entry.mode, entry.flags)
    check_size(end)

    counts = (len(payload.argv), len(payload.environment), len(strings), table_at, len(entries), end)
    index = (_HEADER.pack(*counts), strings, _ZEROS[: table_at - strings_end], table, names)
    pieces = [b"".join(index), _ZEROS[: -names_end % _PAGE], *files]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [_PREFIX.pack(MAGIC, FORMAT, checksum), *pieces]


def unpack(data: memoryview, name: str) -> Payload:
    damaged = FarsealError(f"{name} is cut short or damaged")
    if len(data) < _PREFIX.size or data[: len(MAGIC)] != MAGIC:
        raise damaged
    _, version, checksum = _PREFIX.unpack_from(data)
    if version not in (1, 2, FORMAT):
        raise FarsealError(f"{name} is in image format {version}; this release reads formats 1 to {FORMAT}")
    try:
        return _unpack_1(data, checksum) if version == 1 else _unpack_files(data, checksum, version)
    except (ValueError, struct.error) as error:
        raise damaged from error


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _part(data: memoryview, offset: int, size: int) -> memoryview:
    _require(offset + size <= len(data))
    return data[offset : offset + size]


def _strings(data: memoryview) -> tuple[str, ...]:
    _require(len(data) <= LARGEST_STRINGS_BYTES + 2 * (LONGEST_PATH + 1))
    return tuple(os.fsdecode(string) for string in bytes(data).split(b"\0")[:-1])


def _unpack_1(data: memoryview, checksum: int) -> Payload:
    _require(zlib.crc32(data[_PREFIX.size :]) == checksum)
    argc, _, strings_bytes, program_at, program_bytes = _HEADER_1.unpack_from(data, _PREFIX.size)
    strings = _strings(_part(data, _PREFIX.size + _HEADER_1.size, strings_bytes))
    _require(0 < argc <= len(strings))
    program = Entry("", stat.S_IFREG, _part(data, program_at, program_bytes))
    return Payload("", strings[:argc], strings[argc:], [program])


def _unpack_files(data: memoryview, checksum: int, version: int) -> Payload:
    argc, variables, strings_bytes, table_at, count, size = _HEADER.unpack_from(data, _PREFIX.size)
    data = _part(data, 0, size)
    _require(zlib.crc32(data[_PREFIX.size :]) == checksum)
    strings = _strings(_part(data, _PREFIX.size + _HEADER.size, strings_bytes))
    if version == 2:
        strings = (*strings[:1], "/", *strings[1:])
    _require(argc > 0 and len(strings) == 2 + argc + variables)
    _require(all(path.startswith("/") for path in strings[:2]))

    entries: list[Entry] = []
    kinds = {"/": stat.S_IFDIR}
    for fields in _ENTRY.iter_unpack(_part(data, table_at, count * _ENTRY.size)):
        path_at, data_at, data_bytes, modified, path_bytes, mode, flags = fields
        _require(flags == 0 or (version > 2 and flags in (PROTECTED, SCRATCH)))
        _require(path_bytes <= LONGEST_PATH)
        encoded, content = bytes(_part(data, path_at, path_bytes)), _part(data, data_at, data_bytes)
        path = os.fsdecode(encoded)
        if not entries and Entry(path, mode, content, modified, flags) == SCRATCH_ROOT:
            entries.append(SCRATCH_ROOT)
            continue
        _require(fits_the_guest(encoded))
        _require(path == os.path.normpath(path) and path not in kinds and "\0" not in path)
        _require(kinds.get(os.path.dirname(path)) == stat.S_IFDIR)
        kinds[path] = stat.S_IFMT(mode)
        if kinds[path] == stat.S_IFLNK:
            _require(0 < data_bytes <= LONGEST_PATH and 0 not in content)
        else:
            _require(kinds[path] == stat.S_IFREG or (kinds[path] == stat.S_IFDIR and not content))
        entries.append(Entry(path, mode, content, modified, flags))
    return Payload(strings[0], strings[2 : 2 + argc], strings[2 + argc :], entries, strings[1])
