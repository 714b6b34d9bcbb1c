"""Bad input to the command gets a clear error, and loses nothing."""

import contextlib
import shutil
import struct
import zlib
from pathlib import Path

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farseal import machine
from farseal.errors import FarsealError
from farseal.image import Image
from farseal.units import SIZE, TIME
from helpers import STOPPED, bench_report, require_engine, run_farseal
from in_process import run_here, usage_error
from running import needs_privilege


def refusal(status, *arguments):
    result = run_farseal(*arguments)
    assert (result.returncode, result.stdout) == (status, b"")
    assert result.stderr.startswith(b"farseal: ")
    return result.stderr.decode()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--local 4K", "--local takes a size from 256K to 8T"),
        ("--local 0", "from 256K to 8T, not '0'"),
        ("--local 100T", "from 256K to 8T"),
        ("--local lots", "not a size"),
        ("--local -1M", "not a size"),
        ("--fetch sleep", "not one of yield, busy"),
        ("--fetch busy,yield", "not one of yield, busy"),
        ("--crypto rot13", "not one of"),
        ("--memnode ftp://node", "shm://"),
        ("--cipher des", "xts-crc64"),
        ("--prefetch all", "readahead"),
        ("--workers 0", "from 1 to 64"),
        ("--memnode-size 1K", "from 64K to 16000G"),
        ("--link-delay 3", "not a time"),
        ("--link-delay 9s", "--timeout"),
        ("--timeout 0", "--timeout"),
        ("--backing pool", "--memnode-size"),
        ("--env novalue", "NAME=VALUE"),
        ("--locl 1M", "No such option"),
        ("extra.img", "either an image"),
    ],
)
def test_a_bad_option_is_a_usage_error(options, cause):
    assert cause in usage_error("boot", *options.split(), "--", "busybox", "true")


@pytest.mark.parametrize("arguments", ["boot", "nonsense", "bench nonsense", "image -o x.img", "page seal"])
def test_a_bad_command_is_a_usage_error(arguments):
    assert "--help" in refusal(2, *arguments.split())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("boot --local 1000T", "to 8T"),
        ("boot --timeout 1000000h", "from 1ns to 100000h"),
        ("boot --shed-after 100001h", "from 0 to 100000h"),
        ("sweep --app array --size 100T", "from 1M to 1T"),
        ("sweep --app array --size 99999999999T", "from 1M to 1T"),
        ("sweep --app array --duration 1000000h", "from 10ms to 100000h"),
        ("sweep --app array --duration nan", "not a time"),
        ("sweep --app array --warm-up 100001h", "from 0 to 100000h"),
        ("load --rate 1e12", "up to 100m"),
        ("memnode --listen tcp://127.0.0.1:0 --size 100T", "from 2M to 16000G"),
        ("memnode --listen tcp://127.0.0.1:0 --size 2M --abandon-after 9h", "from 1s to 8h"),
        ("top --interval 1ms", "from 10ms to 100000h"),
        ("page seal --page-id seven", "not an unsigned 64-bit number"),
    ],
)
def test_a_value_beyond_its_limit_is_a_usage_error(words, cause):
    assert cause in usage_error(*words.split())


@pytest.mark.parametrize("words", ["sweep --app array", "serve array --listen udp://127.0.0.1:0"])
def test_data_that_the_embedded_node_cannot_hold_is_refused(words, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "ram_bytes", lambda: 3 << 20)
    monkeypatch.setattr(machine, "swap_bytes", lambda: 1 << 20)
    with pytest.raises(FarsealError, match="5 MiB of data does not fit in this machine's 4 MiB"):
        run_here(*words.split(), "--size", "5M")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("boot /dev/zero", "not a Farseal image"),
        ("gateway check /dev/zero", "a gateway file can have 16 MiB"),
        ("page seal --key-file /dev/zero --page-id 1 --version 1", "a key file can have 4 KiB"),
    ],
)
def test_what_is_too_large_is_refused(words, cause):
    with pytest.raises(FarsealError, match=cause):
        run_here(*words.split())


def test_an_engine_is_never_swapped_for_another():
    assert "gcrypt engine cannot work" in refusal(
        STOPPED, "boot", "--crypto", "gcrypt", "--", "busybox", "true"
    )
    arguments = ("boot", "--accel", "tcg", "--crypto", "vaes", "--", "busybox", "true")
    assert "vaes engine cannot work" in refusal(STOPPED, *arguments)


def test_a_program_that_cannot_boot_is_refused(tmp_path):
    (tmp_path / "script").write_text("echo no first line\n")
    (tmp_path / "short").write_bytes(Path(shutil.which("busybox")).read_bytes()[:100_000])
    assert "not an ELF" in refusal(1, "boot", "--", tmp_path / "script")
    assert "cut short" in refusal(1, "boot", "--", tmp_path / "short")
    assert "No such file" in refusal(1, "boot", "--", tmp_path / "absent")
    assert "not in PATH" in refusal(1, "boot", "--", "no-such-program")
    assert "write `-- " in refusal(1, "boot", shutil.which("busybox"))


def test_existing_files_are_not_lost(tmp_path):
    precious = tmp_path / "precious"
    precious.write_text("keep")
    options = ("--memnode-size", "1M", "--backing", precious)
    assert "would be overwritten" in refusal(1, "boot", *options, "--", "busybox", "true")
    assert precious.read_text() == "keep"
    assert "cannot write statistics" in refusal(
        1, "boot", "--stats", tmp_path / "no/stats", "--", "busybox", "true"
    )


def test_a_damaged_image_is_refused(tmp_path):
    packed = Image.of_program(["busybox", "true"]).pack()
    payload = struct.unpack_from("<I", packed, 40)[0]
    path = tmp_path / "image"
    for data, cause in [
        (b"", "not a Farseal image"),
        (packed[: payload + 10], "damaged"),
        (packed[:-5000], "damaged"),
        (packed[:-5000] + b"\xa5" + packed[-4999:], "damaged"),
        (packed[: payload + 8] + b"\x04" + packed[payload + 9 :], "image format 4"),
    ]:
        path.write_bytes(data)
        with pytest.raises(FarsealError, match=cause):
            Image.load(path)


def test_image_format_1_stays_readable(tmp_path):
    kernel = (bytes(32) + b"FARSEAL\0" + struct.pack("<I", 4096)).ljust(4096, b"\0")
    rest = struct.pack("<IIQQQ", 2, 1, 12, 4096, 4) + b"app\0-v\0A=bc\0"
    rest = rest.ljust(4080, b"\0") + b"code".ljust(4096, b"\0")
    (tmp_path / "image").write_bytes(kernel + b"FARSEAL\0" + struct.pack("<II", 1, zlib.crc32(rest)) + rest)
    assert Image.load(tmp_path / "image") == Image(b"code", ("app", "-v"), ("A=bc",))


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        *((SIZE, text, 64 << 20) for text in ("64M", "64MiB", "64mb", " 64 m ", "65536K", "67108864")),
        (SIZE, "1.5G", 3 << 29),
        (SIZE, "1T", 1 << 40),
        (TIME, "3.3us", 3300),
        (TIME, "3.3\N{MICRO SIGN}s", 3300),
        (TIME, "5S", 5 * 10**9),
        (TIME, "0", 0),
    ],
)
def test_quantities(kind, text, value):
    assert kind.convert(text, None, None) == value


@settings(derandomize=True, deadline=None)
@given(st.text() | st.from_regex(r"[0-9.e+-]{0,40}[kmgtusib]{0,3}", fullmatch=True))
def test_any_text_is_a_quantity_or_a_usage_error(text):
    for kind in (SIZE, TIME):
        with contextlib.suppress(click.BadParameter):
            assert 0 <= kind.convert(text, None, None) < 1 << 63


CPU = machine.fastest_cpu_engine()


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "cases"),
    [
        (
            "seal",
            {f"{way}.{engine}" for way in ("seal", "open") for engine in (CPU, "aesni", "baseline")}
            | ({"floor"} if CPU == "vaes" else set()),
        ),
        ("scan", {"prefetch", "none"}),
        (
            "path",
            {f"{way}.{engine}" for way in ("busy", "yield", "idle") for engine in (CPU, "rnic")}
            | {"yield.auto", "idle.auto"},
        ),
        ("rocksdb", {"plain", f"busy.{CPU}", "busy.rnic", f"yield.{CPU}", "yield.rnic", "auto"}),
        ("load", {"generator", "floor"}),
        ("redis", {"get.depth1.generator", "get.depth1.tool", "set.depth16.generator", "set.depth16.tool"}),
        (
            "forward",
            {"card.idle.straight", "card.idle.forwarded", "shm.peak.forwarded", "tcp.idle.forwarded"},
        ),
        ("disk", {"read.depth1.sealed", "write.depth32.replicated", "write.depth32.forwarded"}),
        ("tcp", {"read.sealed", "read.floor", "stream.sealed", "stream.floor"}),
        pytest.param("run", {"sealed", "floor", "fits.run", "fits.plain"}, marks=needs_privilege),
        ("fault", {"sealed", "plain", "floor", "tree", "trusted.tree.roots"}),
        (
            "yield",
            {
                case.format(fetch)
                for fetch in ("busy", "yield")
                for case in (
                    "{}.3us",
                    "{}.25us",
                    "unikernel.{}.0us",
                    "unikernel.{}.25us",
                    "unikernel.idle.{}.0us",
                )
            },
        ),
    ],
)
@pytest.mark.longest
def test_a_benchmark_reports_its_cases(name, cases):
    require_engine(CPU)
    report = bench_report(name)
    assert report["bench"] == name
    assert report["machine"]["cores"] >= 1
    assert all(report["cases"][case]["value"] > 0 for case in cases)
