"""Real programs under `farseal run`. As a script, it prints their slowdowns.

Each workload takes the words to put before its command and an empty folder, and gives its output.
"""

import contextlib
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

Prefix = Sequence[str]

_KEYS = 40_000
_BATCH = 200


def _output(argv: Sequence[str], folder: Path, given: bytes = b"") -> bytes:
    environment = {**os.environ, "LC_ALL": "C", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        argv, cwd=folder, env=environment, input=given, stdout=subprocess.PIPE, check=True
    ).stdout


@contextlib.contextmanager
def _served(argv: Sequence[str], folder: Path) -> Iterator[BinaryIO]:
    """A connection to the server's Unix socket, `socket`. SIGTERM ends it."""
    with (
        subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL) as server,
        socket.socket(socket.AF_UNIX) as link,
    ):
        try:
            while link.connect_ex(str(folder / "socket")) != 0:
                if server.poll() is not None:
                    raise RuntimeError(f"{argv} ended at its start")
                time.sleep(0.01)
            with link.makefile("rwb") as stream:
                yield stream  # type: ignore[misc]
        finally:
            server.terminate()
        if server.wait() != 0:
            raise RuntimeError(f"{argv} ended with status {server.returncode}")


def _value(key: int, generation: int) -> bytes:
    return b"%07d-%d;" % (key, generation) * 100


def _pipelined(stream: BinaryIO, requests: Sequence[bytes], lines_each: int) -> bytes:
    replies = []
    for first in range(0, len(requests), _BATCH):
        batch = requests[first : first + _BATCH]
        stream.write(b"".join(batch))
        stream.flush()
        replies += [stream.readline() for _ in range(lines_each * len(batch))]
    return b"".join(replies)


def _shuffled_keys(seed: int) -> list[int]:
    return random.Random(seed).sample(range(_KEYS), _KEYS)


def redis(prefix: Prefix, folder: Path) -> bytes:
    """BGSAVE while a quarter of the keys are overwritten; then all are read, and again from the dump."""
    argv = [*prefix, "redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""]
    reads = [b"GET %d\r\n" % key for key in _shuffled_keys(1)]
    with _served(argv, folder) as stream:
        _pipelined(stream, [b"SET %d %s\r\n" % (key, _value(key, 1)) for key in range(_KEYS)], 1)
        writes = [b"SET %d %s\r\n" % (key, _value(key, 2)) for key in _shuffled_keys(2)[: _KEYS // 4]]
        output = _pipelined(stream, [b"BGSAVE\r\n", *writes], 1) + _pipelined(stream, reads, 2)
        for _ in range(6000):
            if (folder / "dump.rdb").exists():
                break
            time.sleep(0.01)
    with _served(argv, folder) as stream:
        while _pipelined(stream, [b"DBSIZE\r\n"], 1).startswith(b"-LOADING"):
            time.sleep(0.01)
        return output + _pipelined(stream, reads, 2)


def memcached(prefix: Prefix, folder: Path) -> bytes:
    user = ["-u", "root"] if os.geteuid() == 0 else []
    with _served([*prefix, "memcached", *user, "-s", str(folder / "socket"), "-m", "256"], folder) as stream:
        _pipelined(stream, [b"set %d 0 0 1000\r\n%s\r\n" % (key, _value(key, 1)) for key in range(_KEYS)], 1)
        return _pipelined(stream, [b"get %d\r\n" % key for key in _shuffled_keys(1)], 3)


def db_bench(prefix: Prefix, folder: Path) -> bytes:
    options = "--db=db --num=50000 --value_size=400 --seed=1 --cache_size=67108864 --progress_reports=false"
    report = _output(
        [*prefix, "db_bench", "--benchmarks=fillrandom,readrandom,flush", *options.split()], folder
    )
    [found] = re.findall(rb"\(\d+ of \d+ found\)", report)
    return bytes(found + _output(["ldb", "--db=db", "--hex", "scan"], folder))


def sort(prefix: Prefix, folder: Path) -> bytes:
    text = random.Random(1).randbytes(8_000_000).hex("\n", 20).encode()
    return _output([*prefix, "sort", "--parallel=2", "--buffer-size=256M"], folder, text)


def sqlite3(prefix: Prefix, folder: Path) -> bytes:
    script = b"""
    create table t as select value as id, value * 7919 % 300007 as other, printf('%.100d', value * 31) as text
      from generate_series(1, 300000);
    create index by_other on t(other);
    select count(*), sum(length(b.text)), max(b.text) from t a join t b on b.other = a.id where a.id % 8 = 0;
    select other % 10, count(*), min(text) from t group by 1;
    pragma quick_check;
    """
    return _output([*prefix, "sqlite3"], folder, script)


def numpy(prefix: Prefix, folder: Path) -> bytes:
    source = """
import hashlib, numpy as np
table = np.random.default_rng(1).random((4000, 2000))
for _ in range(3):
    table *= 1.5
    table.sort(axis=1)
rows = {number: str(number) * 9 for number in range(100_000)}
print(hashlib.sha256(table).hexdigest(), (table @ table[0]).sum(), sum(map(len, rows.values())))
"""
    return _output([*prefix, sys.executable, "-c", source], folder)


Workload = Callable[[Prefix, Path], bytes]
WORKLOADS: tuple[Workload, ...] = (redis, memcached, db_bench, sort, sqlite3, numpy)


def measure(
    workload: Workload, farseal: str | None, local_bytes: int = 0
) -> tuple[bytes, float, dict[str, int]]:
    """Its output, its seconds, and the counters if it ran under that command."""
    with tempfile.TemporaryDirectory() as name:
        stats = Path(name, "stats.json")
        prefix = [farseal, "run", f"--local={local_bytes}", f"--stats={stats}", "--"] if farseal else []
        start = time.monotonic()
        output = workload(prefix, Path(name))
        return output, time.monotonic() - start, json.loads(stats.read_text()) if farseal else {}


def footprint(workload: Workload, farseal: str) -> int:
    return measure(workload, farseal, 1 << 32)[2]["peak_local_bytes"]


def main() -> None:
    farseal = str(Path(__file__).resolve().parent.parent / "build/bin/farseal")
    print("| Program | Far memory | Plain | 100% | 50% | 20% |\n|---|---|---|---|---|---|")
    for workload in WORKLOADS:
        size = footprint(workload, farseal)
        rounds = []
        for _ in range(3):
            runs = [
                measure(workload, None),
                *(measure(workload, farseal, size // part) for part in (1, 2, 5)),
            ]
            if len({output for output, _, _ in runs}) != 1:
                raise SystemExit(f"{workload.__name__} gave another output in far memory")
            rounds.append([seconds for _, seconds, _ in runs])
        plain, *far = map(statistics.median, zip(*rounds, strict=True))
        slowdowns = " | ".join(f"{seconds / plain:.2f}" for seconds in far)
        print(f"| {workload.__name__} | {size >> 20} MiB | {plain:.2f} s | {slowdowns} |", flush=True)


if __name__ == "__main__":
    main()
