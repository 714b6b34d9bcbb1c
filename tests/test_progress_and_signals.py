"""What every command does about progress, signals and closed pipes."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from farseal import authority, native
from farseal.smt import make_certificates
from helpers import run_farseal
from memnodes import wait_until
from running import needs_privilege
from terminal import on_terminal

ARRAY = "array --host linux --size 2M"
ANY_PORT = "127.0.0.1:0"


def farseal(words):
    return [native.built("bin/farseal").resolve(), *words.split()]


def python(script):
    return [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}\n{script}"]


# Progress


def test_a_long_point_shows_its_progress_and_ctrl_c_ends_it(tmp_path):
    with on_terminal(*farseal(f"sweep --app {ARRAY} --rates 100 --duration 50s"), cwd=tmp_path) as terminal:
        terminal.expect(r"loading 2 MiB of data +\[#{10}\] 100%")
        terminal.expect(r"100 requests/s +\[[# ]{10}\] +[1-9]\d?%")
        terminal.type("\x03")
        terminal.expect("\nfarseal: interrupted\r\n")
        assert terminal.process.wait(60) == 128 + signal.SIGINT


@pytest.mark.parametrize(
    ("kind", "shown"),
    [("xterm", r"farseal: packing the image +\[#{10}\] 100%"), ("dumb", "^farseal: packing the image\r\n")],
)
def test_packing_shows_on_a_terminal(tmp_path, kind, shown):
    with on_terminal(*farseal("image -o image -- busybox"), cwd=tmp_path, TERM=kind) as terminal:
        terminal.expect(shown)
        assert terminal.process.wait(60) == 0


def test_a_pipe_gets_no_progress(tmp_path):
    result = run_farseal("image", "-o", tmp_path / "image", "--", "busybox")
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_message_takes_the_place_of_the_line(tmp_path):
    script = """
import click
from farseal_loadgen.progress import stage
with stage("outer"), stage("inner"):
    print("one", "two", file=sys.stderr)
    click.echo("three", err=True)
"""
    with on_terminal(*python(script), cwd=tmp_path) as terminal:
        terminal.expect("100%.*\n")
    rows = [row.rpartition("\r\x1b[K")[2].split()[:2] for row in terminal.shown.split("\r\n")]
    assert rows == [["one", "two"], ["three"], ["farseal:", "outer"], []]
    assert "inner" not in terminal.shown


# Signals


def working_in(folder):
    """The names of those processes."""
    names = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder.resolve()):
                names.append((process / "comm").read_text().strip())
    return names


@contextlib.contextmanager
def started(argv, folder):
    """In an empty folder, which also takes its temporary files. No process or file may be left there."""
    (work := folder / "work").mkdir()
    environment = {**os.environ, "TMPDIR": str(work)}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    argv = ["env", "--default-signal", *argv]  # the tests may be running under nohup
    with subprocess.Popen(argv, cwd=work, env=environment, text=True, **pipes) as process:
        try:
            process.folder = work
            yield process
            wait_until(lambda: not working_in(work))
            assert "Traceback" not in process.stderr.read()
            assert [path for path in work.rglob("*") if path.is_file() or path.name.startswith(".")] == []
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("words", "program", "ending"),
    [
        ("demo", "qemu-system-x86", signal.SIGKILL),
        ("sweep --app array --size 2M", "qemu-system-x86", signal.SIGTERM),
        ("bench rpc", "bench-rpc", signal.SIGINT),
    ],
)
def test_a_signal_in_mid_work_leaves_nothing(tmp_path, words, program, ending):
    with started(farseal(words), tmp_path) as process:
        wait_until(lambda: program in working_in(process.folder))
        process.send_signal(ending)
        assert process.wait(60) == (-ending if ending == signal.SIGKILL else 128 + ending)


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 0), (signal.SIGHUP, 128 + signal.SIGHUP)])
@pytest.mark.parametrize(
    "words",
    [
        f"memnode --size 2M --listen tcp://{ANY_PORT}",
        f"authority serve ../ours --listen tcp://{ANY_PORT}",
        f"smt proxy --identity ../trial/server.pem --listen smt://{ANY_PORT} --to tcp://{ANY_PORT}",
    ],
)
def test_a_signal_stops_a_server(tmp_path, words, ending, status):
    if words.startswith("memnode") and ending == signal.SIGHUP:
        ending, status = signal.SIGTERM, 0  # SIGHUP reloads a node
    authority.create(tmp_path / "ours")
    make_certificates(tmp_path / "trial", "server")
    with started(farseal(words), tmp_path) as process:
        assert process.stdout.readline().startswith("listening on")
        process.send_signal(ending)
        assert process.wait(60) == status


@pytest.mark.parametrize("verb", ["boot", pytest.param("run", marks=needs_privilege)])
def test_ctrl_c_ends_the_wait_for_a_silent_node(tmp_path, verb):
    with socket.create_server(("127.0.0.1", 0)) as node:
        node.settimeout(60)
        words = f"{verb} --memnode tcp://127.0.0.1:{node.getsockname()[1]} --timeout 1h -- busybox true"
        with started(farseal(words), tmp_path) as process, node.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT


def test_sigkill_leaves_no_draft_and_no_temporary_folder(tmp_path):
    script = """
import pathlib, tempfile
from farseal.files import output_file
from farseal.files import scratch
with scratch.for_temporary_files(), output_file.replacing(pathlib.Path("image")):
    pathlib.Path(tempfile.mkdtemp(), "payload").touch()
    print(flush=True)
    input()
"""
    with started(python(script), tmp_path) as process:
        process.stdout.readline()
        assert sum(path.is_file() for path in process.folder.rglob("*")) == 2
        process.kill()


@pytest.mark.parametrize(
    "meeting",
    [
        "interrupt()",
        "try: interrupt()\nexcept BaseException: raise ImportError('initialization failed')",
        "class Lock: __del__ = interrupt\nLock()\nwhile True: time.sleep(0.01)",
    ],
    ids=["plain", "in an extension", "in a finalizer"],
)
def test_ctrl_c_during_an_import_is_no_traceback(tmp_path, meeting):
    (tmp_path / "click.py").write_text(
        f"import signal, time\ninterrupt = lambda *_: signal.raise_signal(signal.SIGINT)\n{meeting}\n"
    )
    script = f"sys.path.insert(0, {str(tmp_path)!r}); from farseal.main import main; main()"
    result = subprocess.run(python(script), capture_output=True, timeout=60, check=False)
    assert (result.returncode, result.stderr) == (128 + signal.SIGINT, b"farseal: interrupted\n")


# Output that goes nowhere


def test_a_closed_pipe_ends_a_server_quietly(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        argv = farseal(f"serve {ARRAY} --listen udp://{ANY_PORT}")
        result = subprocess.run(
            argv, stdout=closed, stderr=subprocess.PIPE, cwd=tmp_path, timeout=60, check=False
        )
    assert (result.returncode, result.stderr, working_in(tmp_path)) == (1, b"", [])


def test_a_full_disk_is_one_message():
    with open("/dev/full", "w") as full:
        result = subprocess.run(farseal("gateway key"), stdout=full, stderr=subprocess.PIPE, check=False)
    assert (result.returncode, result.stderr) == (1, b"farseal: No space left on device\n")
