"""The table of workloads."""

import functools
import importlib.util
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from farseal.benchmarks.real_programs import batch_jobs, servers
from farseal.benchmarks.real_programs.trial import Trial

PATTERNS = ("zipf", "zipf_write", "hot_set", "loop", "add")


@dataclass(frozen=True)
class Workload:
    name: str
    run: Callable[[Trial], bytes]  # gives an output that paging must not change
    tools: Mapping[str, str] = field(default_factory=dict)  # commands, with their Debian packages
    module: str | None = None  # from PyPI, under the same name
    compile: Callable[[Path], None] = lambda folder: None
    # A fork counts each resident page twice, so the size of the data is taken from a run that has none.
    without_fork: Callable[[Trial], bytes] | None = None

    def missing(self) -> str | None:
        """What this machine lacks to run the workload, and how to get it."""
        for tool, package in self.tools.items():
            if not shutil.which(tool):
                return f"{tool} is missing: install {package}"
        if self.module and not importlib.util.find_spec(self.module):
            return (
                f"Python's {self.module} is missing: run `pip install {self.module}` in Farseal's environment"
            )
        return None


_REDIS = {"redis-server": "redis-server"}
_JDK = dict.fromkeys(("java", "javac"), "default-jdk-headless")

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("redis", servers.redis, _REDIS),
        Workload("memcached", servers.memcached, {"memcached": "memcached"}),
        Workload("db_bench", batch_jobs.db_bench, dict.fromkeys(("db_bench", "ldb"), "rocksdb-tools")),
        Workload("sort", batch_jobs.sort, {"sort": "coreutils"}),
        Workload("sqlite3", batch_jobs.sqlite3, {"sqlite3": "sqlite3"}),
        Workload("numpy", batch_jobs.numpy, module="numpy"),
        Workload("jvm", batch_jobs.jvm, _JDK, compile=batch_jobs.compile_jvm),
        Workload("go", batch_jobs.go, {"go": "golang-go"}, compile=batch_jobs.compile_go),
        Workload("duckdb", batch_jobs.duckdb, module="duckdb"),
        Workload("bgsave", servers.bgsave, _REDIS, without_fork=servers.bgsave_data),
        *(Workload(name, functools.partial(batch_jobs.pattern, name)) for name in PATTERNS),
    )
}
