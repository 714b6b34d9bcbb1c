"""Image format 1: the kernel, then a payload that holds the program. docs/unikernel.md has the layout."""

import os
import shutil
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from farseal import elf, native
from farseal.errors import FarsealError

FORMAT = 1
LARGEST_PROGRAM_BYTES = 1 << 30
LARGEST_STRINGS_BYTES = 1 << 20

_PAGE = 4096
_MAGIC = b"FARSEAL\0"
_LOCATOR = struct.Struct("<32x8sI")  # after the multiboot header: the magic, and where the payload starts
_PAYLOAD = struct.Struct("<8sIIIIQQQ")  # unikernel/image.h


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % _PAGE)


def _read(path: str | Path, limit: int) -> bytes:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size <= limit and len(data := file.read(limit + 1)) <= limit:
                return data
    except OSError as error:
        raise FarsealError(f"cannot read {path}: {error.strerror}") from error
    raise FarsealError(f"{path} is too large: a program can have {LARGEST_PROGRAM_BYTES >> 30} GiB")


@dataclass(frozen=True)
class Image:
    program: bytes
    argv: tuple[str, ...]
    environment: tuple[str, ...] = ()

    @classmethod
    def of_program(cls, argv: Sequence[str], environment: Sequence[str] = ()) -> "Image":
        """argv[0] is a path, or a name to find in PATH."""
        path = argv[0] if "/" in argv[0] else shutil.which(argv[0])
        if path is None:
            raise FarsealError(f"{argv[0]} is not in PATH; for a file in this folder write ./{argv[0]}")
        image = cls(_read(path, LARGEST_PROGRAM_BYTES), tuple(argv), tuple(environment))
        elf.writable_bytes(image.program, path)
        return image

    @classmethod
    def load(cls, path: Path) -> "Image":
        """Takes the payload alone, so that an image made by any release boots on today's kernel."""
        data = _read(path, 2 * LARGEST_PROGRAM_BYTES)
        if len(data) < _LOCATOR.size or _LOCATOR.unpack_from(data)[0] != _MAGIC:
            hint = f"; to run a program, write `-- {path}`" if data.startswith(b"\x7fELF") else ""
            raise FarsealError(f"{path} is not a Farseal image{hint}")
        payload = data[_LOCATOR.unpack_from(data)[1] :]
        if len(payload) < _PAYLOAD.size or not payload.startswith(_MAGIC):
            raise FarsealError(f"{path} is cut short or damaged")
        _, version, checksum, argc, _, strings_bytes, program_at, program_bytes = _PAYLOAD.unpack_from(
            payload
        )
        if version != FORMAT:
            raise FarsealError(f"{path} is in image format {version}; this release reads format {FORMAT}")
        if zlib.crc32(payload[16:]) != checksum:
            raise FarsealError(f"{path} is cut short or damaged")
        strings = [
            os.fsdecode(string) for string in payload[_PAYLOAD.size :][:strings_bytes].split(b"\0")[:-1]
        ]
        return cls(payload[program_at:][:program_bytes], tuple(strings[:argc]), tuple(strings[argc:]))

    def pack(self) -> bytes:
        strings = b"".join(os.fsencode(string) + b"\0" for string in self.argv + self.environment)
        if len(strings) > LARGEST_STRINGS_BYTES:
            raise FarsealError(f"the arguments and environment can have {LARGEST_STRINGS_BYTES >> 20} MiB")
        program_at = len(_padded(bytes(_PAYLOAD.size) + strings))
        sizes = (len(self.argv), len(self.environment), len(strings), program_at, len(self.program))
        checked = (_padded(_PAYLOAD.pack(_MAGIC, FORMAT, 0, *sizes) + strings) + _padded(self.program))[16:]
        kernel = native.built("lib/farseal-kernel.bin").read_bytes()
        kernel = kernel.ljust(_LOCATOR.unpack_from(kernel)[1], b"\0")
        return kernel + _MAGIC + struct.pack("<II", FORMAT, zlib.crc32(checked)) + checked
