"""The workloads that run to their end and print a result."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

from farseal import child, native
from farseal.benchmarks.real_programs.trial import Trial
from farseal.errors import FarsealError

_SOURCES = Path(__file__).with_name("sources")
_PATTERN_PAGES = 16_384


def db_bench(trial: Trial) -> bytes:
    options = f"--db=db --num={50_000 // trial.shrink} --value_size=400 --seed=1 --cache_size=67108864"
    report = trial.output(
        ["db_bench", "--benchmarks=fillrandom,readrandom,flush", *options.split(), "--progress_reports=false"]
    )
    [found] = re.findall(rb"\(\d+ of \d+ found\)", report)
    return bytes(found + trial.output(["ldb", "--db=db", "--hex", "scan"], paged=False))


def sort(trial: Trial) -> bytes:
    text = random.Random(1).randbytes(8_000_000 // trial.shrink).hex("\n", 20).encode()
    return trial.output(["sort", "--parallel=2", "--buffer-size=256M"], text)


def sqlite3(trial: Trial) -> bytes:
    rows = 300_000 // trial.shrink
    script = f"""
    create table t as select value as id, value * 7919 % {rows + 7} as other,
      printf('%.100d', value * 31) as text from generate_series(1, {rows});
    create index by_other on t(other);
    select count(*), sum(length(b.text)), max(b.text) from t a join t b on b.other = a.id where a.id % 8 = 0;
    select other % 10, count(*), min(text) from t group by 1;
    pragma quick_check;
    """
    return trial.output(["sqlite3"], script.encode())


def numpy(trial: Trial) -> bytes:
    source = f"""
import hashlib, numpy as np
table = np.random.default_rng(1).random(({4000 // trial.shrink}, 2000))
for _ in range(3):
    table *= 1.5
    table.sort(axis=1)
rows = {{number: str(number) * 9 for number in range({100_000 // trial.shrink})}}
print(hashlib.sha256(table).hexdigest(), round((table @ table[0]).sum()), sum(map(len, rows.values())))
"""
    return trial.output([sys.executable, "-c", source])


def duckdb(trial: Trial) -> bytes:
    rows = 1_200_000 // trial.shrink
    source = f"""
import duckdb
db = duckdb.connect(config={{"threads": 2, "memory_limit": "1GB"}})
db.sql("set enable_progress_bar = false")
db.sql('''create table sales as select i as id, i * 7919 % {rows // 40} as item, i * 31 % 997 as price,
  i * 13 % 365 as sold, hash(i) % 1000 as shop from range({rows}) t(i)''')
db.sql("create table items as select i as item, 'kind ' || i % 20 as kind from range({rows // 40}) t(i)")
for query in (
    "select kind, count(*), sum(price) from sales join items using (item) group by kind order by kind",
    "select item, sum(price) as total from sales group by item order by total desc, item limit 10",
    "select sold // 31, count(distinct shop), max(price) from sales group by 1 order by 1",
    "select id, price from sales where shop < 200 order by price desc, id limit 10 offset {rows // 10}",
):
    print(db.sql(query).fetchall())
"""
    return trial.output([sys.executable, "-c", source])


def _compile(argv: list[str], **environment: str) -> None:
    done = child.run(argv, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode != 0:
        raise FarsealError(f"{argv[0]} failed: {done.stdout.decode(errors='replace').strip()}")


def compile_jvm(folder: Path) -> None:
    _compile(["javac", "-d", str(folder), str(_SOURCES / "Orders.java")])


def jvm(trial: Trial) -> bytes:
    # Left to itself, G1 sizes its generations by its pauses, so that slower paging would change the work.
    heap, young = max(64 // trial.shrink, 8), max(8 // trial.shrink, 2)
    options = f"-XX:+UseG1GC -Xms{heap}m -Xmx{heap}m -Xmn{young}m -XX:ActiveProcessorCount=2 -XX:-UsePerfData"
    # Relocating the class archive would dirty 10 MiB of a file's pages, which only Linux's cap would cover.
    options += " -XX:+UnlockDiagnosticVMOptions -XX:ArchiveRelocationMode=0"
    return trial.output(
        ["java", *options.split(), "-cp", str(trial.compiled), "Orders", str(30_000 // trial.shrink)]
    )


def compile_go(folder: Path) -> None:
    _compile(["go", "build", "-o", str(folder / "accounts"), str(_SOURCES / "accounts.go")], CGO_ENABLED="0")


def go(trial: Trial) -> bytes:
    return trial.output([str(trial.compiled / "accounts"), str(30_000 // trial.shrink)])


def pattern_command(name: str, shrink: int = 1) -> list[str]:
    return [str(native.built("libexec/bench-patterns").absolute()), name, str(_PATTERN_PAGES // shrink)]


def pattern(name: str, trial: Trial) -> bytes:
    return trial.output(pattern_command(name, trial.shrink))
