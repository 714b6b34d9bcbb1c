"""The readers that are written in Python. Each runs under libFuzzer, through atheris."""

import importlib.util
import json
import os
import stat
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from farseal.image import Image
from farseal.packing.payload import Entry
from farseal_loadgen.protocol import HEADER, REPLY_MAGIC, VERSION, Operation, Status, make_requests
from fuzzing import fuzz
from helpers import PAGE
from packed_images import format_1
from vector_files import save

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not importlib.util.find_spec("atheris"), reason="atheris needs Python 3.11 to 3.13"),
]


@pytest.fixture
def run(tmp_path):
    def run(script, reader, runs, seeds, max_length=1024):
        command = [sys.executable, Path(__file__).parent / f"fuzz/{script}_fuzzer.py", reader]
        variables = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "0"}
        fuzz(command, runs, tmp_path, seeds, max_length, os.environ | variables)

    return run


def test_programs(run, tmp_path):
    """The seed is linked without a C library or padding, so that most changes to it matter."""
    source = b'const char path[] __attribute__((section(".interp"))) = "/lib/ld.so";'
    layout = "-Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16,-z,common-page-size=16"
    flags = f"-shared -nostdlib -s {layout} -Wl,-soname,own.so,-rpath,$ORIGIN,--no-as-needed -lm"
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "seed", *flags.split()], input=source, check=True)
    run("packing", "program", 10_000, [(tmp_path / "seed").read_bytes()], 2048)


def test_images(run):
    files = (Entry("/bin", stat.S_IFLNK | 0o777, b"usr/bin"), Entry("/data", stat.S_IFREG | 0o644))
    pieces = Image(b"", ("bin/app", "-v"), ("A=b",), files=files).payload_pieces()
    seed = bytearray(b"".join(pieces)[:512])
    for at in range(struct.unpack_from("<Q", seed, 32)[0], 512 - 40, 40)[:5]:
        if stat.S_ISREG(struct.unpack_from("<I", seed, at + 36)[0]):
            struct.pack_into("<QQ", seed, at + 8, 500, 8)  # without the pages of padding
    run("packing", "image", 2000, [seed, format_1(b"#!", ["app"], ["A=b"], 64)[PAGE:]], 512)


def test_the_linkers_configuration(run):
    text = b"/opt/lib # libz.so.1 libz.so.10 lib9.so\ninclude *.conf ld.so.conf\n/usr//lib/\n"
    run("packing", "linker", 500, [text], 256)


def test_credentials(run):
    text = f"format 1\n# a comment\nAlice {'0f' * 16} 1 G\n"
    run("packing", "credential", 2000, [text.encode(), text.encode("utf-16")], 256)


def test_a_servers_answers(run):
    def answers(*statuses):
        headers = (HEADER.pack(REPLY_MAGIC, VERSION, Operation.READ, status, 0) for status in statuses)
        return b"".join(b"\x10" + header for header in headers)

    seeds = [answers(*[Status.OK] * 5, Status.BAD_INDEX), answers(*[Status.BAD_INDEX] * 50)]
    run("load", "replies", 400, seeds)


def test_captured_datagrams(run):
    request = make_requests(Operation.GET, np.zeros(1, np.uint64)).tobytes()
    reply = HEADER.pack(REPLY_MAGIC, VERSION, Operation.GET, Status.OK, 0) + b"body"
    smt = (bytes(12) + b"\xa0\1\1\2").ljust(40, b"\0") + b"\x17\3\3\0\1?"
    run("load", "datagram", 500, [request, reply, smt, b"FSPT" + request[4:] + b"part"], 64)


def test_addresses(run):
    run("load", "addresses", 1000, [b"udp://[::1]:7000", b"smt+ip://node:7/"], 64)


def test_vector_files(run, tmp_path):
    rows = np.arange(20).reshape(2, 10)
    endings = ("npy", "bvecs", "fvecs", "ivecs", "fbin", "f16bin", "u8bin", "i8bin", "ibin")
    seeds = [
        bytes([at, 10]) + save(tmp_path / f"a.{name}", rows).read_bytes() for at, name in enumerate(endings)
    ]
    seeds.append(b"\0\1" + save(tmp_path / "a.npy", np.asfortranarray(rows, ">f2")).read_bytes())
    run("vectors", "vectors", 3000, seeds, 300)


def test_a_sweeps_results(run):
    point = {
        "app": "a",
        "host": "linux",
        "offered_rps": 1,
        "scheduled": 9,
        "p50_us": 1,
        "p99_us": 2,
        "p999_us": None,
    }
    seed = json.dumps({"format": 1, "machine": {"cpu": "x"}, "points": [point, point | {"seed": 2}]})
    run("results", "text", 2000, [seed.encode(), seed.encode("utf-16")])


def test_edited_results_are_drawn(run):
    run("results", "edited", 30, [bytes([n, 7 * n, n, n + 1, 5 * n, n + 3]) for n in range(12)], 24)


def test_the_data_of_figures(run):
    """Each seed leads down through a file's repeats."""
    seeds = [bytes([file, 3, 32, 128, 32, 1, 32, 1, 32, 128, 32, 2, 0]) for file in range(9)]
    run("figures", "folder", 80, [*seeds, b'\x80{"format": 1}'], 33)
