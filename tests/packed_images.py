"""Shared by the tests of packing, of the image format and of the ISO."""

import os
import shutil
import stat
import struct
import subprocess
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


def compile_c(output, source, *flags):
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["cc", "-x", "c", "-", "-x", "none", "-o", output, *flags], input=source.encode(), check=True
    )


def by_path(image):
    return {entry.path: entry for entry in image.entries()}


def run_alone(image):
    """Returns the program's output."""
    unshare = [shutil.which("unshare"), "--map-root-user"]
    if subprocess.run([*unshare, "--root=/", "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("changing the root folder needs user namespaces")
    os.mkdir("root")
    for entry in image.entries():
        path = Path("root" + entry.path)
        if stat.S_ISDIR(entry.mode):
            path.mkdir()
        elif stat.S_ISLNK(entry.mode):
            path.symlink_to(os.fsdecode(bytes(entry.data)))
        else:
            path.write_bytes(entry.data)
            path.chmod(stat.S_IMODE(entry.mode))
            os.utime(path, (entry.modified, entry.modified))
    # Without /proc, ld.so has to be told the program's $ORIGIN.
    variables = dict(variable.split("=", 1) for variable in image.environment)
    variables["LD_ORIGIN_PATH"] = os.path.dirname(image.path)
    start = image.argv[0] if image.argv[0].startswith("/") else image.path
    command = [*unshare, "--root=root", f"--wd={image.working_folder}", start, *image.argv[1:]]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def flagged(image):
    return {entry.path: entry.flags for entry in image.entries() if entry.flags}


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
    return _older_image(1, rest)


def format_2(path, argv, environment, entries):
    """As docs/images.md describes it. Each entry is a path, a mode, data and a time."""
    strings = b"".join(word.encode() + b"\0" for word in (path, *argv, *environment))
    table_at = 56 + len(strings) + -len(strings) % 8
    table, names, pages = b"", b"", b""
    for name, mode, data, modified in entries:
        name_at = table_at + 40 * len(entries) + len(names)
        names += name.encode()
        if stat.S_ISREG(mode):
            data_at = PAGE + len(pages)
            pages += data + bytes(-len(data) % PAGE)
        else:
            data_at = name_at + len(name) if data else 0
            names += data
        table += struct.pack("<QQQqII", name_at, data_at, len(data), modified, len(name), mode)
    counts = (len(argv), len(environment), len(strings), table_at, len(entries), PAGE + len(pages))
    index = (struct.pack("<IIQQQQ", *counts) + strings).ljust(table_at - 16, b"\0") + table + names
    return _older_image(2, index.ljust(PAGE - 16, b"\0") + pages)


def _older_image(version, rest):
    old_kernel = (bytes(32) + b"FARSEAL\0" + struct.pack("<I", PAGE)).ljust(PAGE, b"\0")
    return old_kernel + b"FARSEAL\0" + struct.pack("<II", version, zlib.crc32(rest)) + rest
