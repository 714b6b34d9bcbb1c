"""Shared by the tests of packing, of the image format and of the ISO."""

import shutil
import struct
import zlib
from pathlib import Path

import pytest

from farseal.image import Image
from helpers import PAGE, run_farseal

BUSYBOX = shutil.which("busybox")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """For every test of a module that imports it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)


def write(path, text="", mode=0o644):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def busybox_with(*files):
    return Image.of_program([BUSYBOX, "true"], files=files)


def make(*arguments):
    result = run_farseal("image", *arguments)
    assert result.returncode == 0, result.stderr
    return result


def format_1(program, argv, environment, program_at=PAGE):
    """As release 0.1.0 wrote it, behind a kernel of another size than today's."""
    strings = b"".join(word.encode() + b"\0" for word in (*argv, *environment))
    rest = (
        struct.pack("<IIQQQ", len(argv), len(environment), len(strings), program_at, len(program)) + strings
    )
    rest = rest.ljust(program_at - 16, b"\0") + program + bytes(-len(program) % PAGE)
    old_kernel = (bytes(32) + b"FARSEAL\0" + struct.pack("<I", PAGE)).ljust(PAGE, b"\0")
    return old_kernel + b"FARSEAL\0" + struct.pack("<II", 1, zlib.crc32(rest)) + rest
