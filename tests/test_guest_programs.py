"""Debian's own programs in the unikernel, with more data than fits locally."""

import json
import random
import re
import signal
import socket
import subprocess
import textwrap
from pathlib import Path

import pytest

from guests import Booted, free_port
from helpers import run_farseal
from memnodes import wait_until

pytestmark = pytest.mark.alone

PYTHON = "/usr/bin/python3"


def boot(options, *argv, **run_options):
    result = run_farseal("boot", *options, "--", *argv, **run_options)
    assert (result.returncode, result.stderr) == (0, b""), result.stdout
    return result.stdout.decode()


def fetches(stats):
    return json.loads(stats.read_text())["fetches"]


def values(count, size):
    generator = random.Random(1)
    return {f"key{index}".encode(): generator.randbytes(size // 2).hex().encode() for index in range(count)}


def test_redis_answers_redis_cli(tmp_path):
    port, stats, data = free_port(), tmp_path / "stats", values(3000, 4000)
    options = ("--local", "4M", "--forward", f"tcp:{port}:6379", "--stats", stats)

    def cli(*words, **run_options):
        command = ["redis-cli", "-p", str(port), *words]
        return subprocess.run(command, capture_output=True, check=True, timeout=120, **run_options).stdout

    with Booted(options, "/usr/bin/redis-server", "--save", "", "--protected-mode", "no") as redis:
        redis.read_until("Ready to accept connections")
        assert b"errors: 0" in cli("--pipe", input=b"".join(b"SET %s %s\r\n" % pair for pair in data.items()))
        assert cli("mget", *data).split() == list(data.values())
        assert cli("save") == b"OK\n"
        assert cli("bgsave").startswith(b"ERR")
        assert redis.stop() == 0
        assert "fork fails" in redis.errors()
    assert fetches(stats) > 2000


def memcached_answers(port):
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=10) as client:
            client.sendall(b"version\r\n")
            return client.recv(100).startswith(b"VERSION")
    except OSError:
        return False


@pytest.mark.long
def test_memcached_serves_many_clients_from_two_cores(tmp_path):
    port, stats, data = free_port(), tmp_path / "stats", values(2000, 4000)
    options = ("--local", "4M", "--cpus", "2", "--forward", f"tcp:{port}:11211", "--stats", stats)
    with Booted(options, "memcached", "-u", "nobody", "-t", "4") as memcached:
        wait_until(lambda: memcached_answers(port))
        clients = [
            socket.create_connection(("127.0.0.1", port), timeout=60).makefile("rwb", 0) for _ in range(40)
        ]
        for index, (key, value) in enumerate(data.items()):
            clients[index % 40].write(b"set %s 0 0 %d\r\n%s\r\n" % (key, len(value), value))
            assert clients[index % 40].readline() == b"STORED\r\n"
        for index, (key, value) in enumerate(data.items()):
            clients[index % 37].write(b"get %s\r\n" % key)
            expected, answer = b"VALUE %s 0 %d\r\n%s\r\nEND\r\n" % (key, len(value), value), b""
            while len(answer) < len(expected):
                answer += clients[index % 37].read(len(expected)) or pytest.fail("the connection was closed")
            assert answer == expected
        for client in clients:
            client.close()
        assert memcached.stop() == 0
        assert memcached.errors() == ""
    assert fetches(stats) > 1000


@pytest.mark.parametrize("pragma", ["journal_mode=delete", "journal_mode=wal; pragma mmap_size=100000000"])
def test_sqlite_keeps_a_database_in_a_far_file(pragma, tmp_path):
    script = f"""pragma {pragma};
        create table t as select value as n, printf('%.500c', char(65 + value % 26)) as s
          from generate_series(1, 15000);
        create index by_text on t(s, n);
        select count(*), sum(n), max(s) > min(s) from t; pragma integrity_check;"""
    expected = subprocess.run(
        ["sqlite3", tmp_path / "db", script], capture_output=True, check=True, text=True
    )
    stats = tmp_path / "stats"
    assert boot(("--local", "3M", "--stats", stats), "sqlite3", "/tmp/db", script) == expected.stdout
    assert fetches(stats) > 2000


def test_gnu_sort_sorts_a_packed_file_with_threads_and_temporary_files(tmp_path):
    generator = random.Random(2)
    lines = [generator.randbytes(12).hex() + "\n" for _ in range(300_000)]
    (tmp_path / "lines").write_text("".join(lines))
    options = ("--local", "8M", "--cpus", "2", "--file", "lines", "--stats", tmp_path / "stats")
    assert boot(options, "sort", "--parallel=2", "-S", "16M", "lines", cwd=tmp_path) == "".join(sorted(lines))
    assert fetches(tmp_path / "stats") > 1000


def test_busybox_works_on_a_packed_folder(tmp_path):
    (tmp_path / "tree/inner").mkdir(parents=True)
    (tmp_path / "tree/inner/a").write_text("one\n")
    (tmp_path / "tree/link").symlink_to("inner/a")
    script = 'echo two >>/data/link; while read line; do echo "[$line]"; done </data/inner/a; exec find /data'
    output = boot(("--file", f"{tmp_path}/tree:/data:scratch"), "busybox", "sh", "-c", script)
    assert output.split() == ["[one]", "[two]", "/data", "/data/inner", "/data/inner/a", "/data/link"]
    assert (tmp_path / "tree/inner/a").read_text() == "one\n"


def test_a_python_script_runs_by_its_first_line(tmp_path):
    script = tmp_path / "script.py"
    source = """\
        import asyncio, concurrent.futures, hashlib, mmap, os, sqlite3, tempfile

        async def echo():
            async def answer(reader, writer):
                writer.write(await reader.readline())
                writer.close()
            server = await asyncio.start_server(answer, "127.0.0.1")
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            writer.write(b"hello\\n")
            return await reader.read()

        blocks = [bytes([number]) * 1_000_000 for number in range(24)]
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            print(list(pool.map(lambda block: hashlib.md5(block).hexdigest(), blocks)))
        with tempfile.TemporaryFile() as file:
            file.truncate(10_000)
            mmap.mmap(file.fileno(), 0)[9000:9002] = b"ok"
            print(os.pread(file.fileno(), 2, 9000))
        print(asyncio.run(echo()), sqlite3.connect(":memory:").execute("select 6 * 7").fetchone())
        """
    script.write_text(f"#!{PYTHON}\n{textwrap.dedent(source)}")
    script.chmod(0o755)
    expected = subprocess.run([script], capture_output=True, check=True, text=True).stdout
    assert boot(("--local", "12M", "--cpus", "2"), script) == expected


def test_the_commands_signals_reach_the_programs_handlers():
    script = "trap 'echo got it' USR1; trap 'exit 7' TERM; echo up; while :; do read line; done"
    with Booted((), "busybox", "sh", "-c", script) as shell:
        shell.read_until("up")
        shell.process.send_signal(signal.SIGUSR1)
        shell.read_until("got it")
        assert shell.stop() == 7


def test_a_crash_in_a_library_has_a_backtrace_through_it():
    result = run_farseal("boot", "--", PYTHON, "-c", "import ctypes; ctypes.string_at(8)")
    errors = result.stderr.decode()
    assert result.returncode == 128 + signal.SIGSEGV
    assert "may not read 0x8" in errors
    assert errors.index("libc.so") < errors.index("ffi_call") < errors.index("Py_RunMain")


def test_the_manual_lists_exactly_the_system_calls_that_the_kernel_knows():
    root = Path(__file__).parents[1]
    sources = "".join(path.read_text() for path in (root / "unikernel/syscalls").glob("*.cc"))
    section = (root / "docs/unikernel.md").read_text().split("## System calls")[1].split("Beside")[0]
    listed = {word for span in re.findall(r"`([a-z0-9_\s]+)`", section) for word in span.split()}
    assert listed == set(re.findall(r"__NR_(\w+)", sources))
