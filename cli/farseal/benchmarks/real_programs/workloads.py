"""The table of workloads."""

import functools
import importlib.util
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from farseal.benchmarks.real_programs import batch_jobs, servers
from farseal.benchmarks.real_programs.trial import Trial
from farseal.errors import FarsealError

# With the share that is local in the timed guest. At half, the loop would fit.
PATTERNS = {"zipf": 50, "zipf_write": 50, "hot_set": 50, "loop": 20, "add": 50}


class Small(NamedTuple):
    """A size for the timed guest, where a miss takes about a millisecond."""

    shrink: int  # divides the size of the data
    share: int  # the percentage that is local


@dataclass(frozen=True)
class Workload:
    name: str
    run: Callable[[Trial], bytes]  # gives an output that paging must not change
    small: Small
    tools: Mapping[str, str] = field(default_factory=dict)  # commands, with their Debian packages
    module: str | None = None  # from PyPI, under the same name
    compile: Callable[[Path], None] = lambda folder: None
    # A fork counts each resident page twice, so the size of the data is taken from a run that has none.
    without_fork: Callable[[Trial], bytes] | None = None

    def check_machine(self) -> None:
        """Raises FarsealError, with the package to install, unless this machine can run the workload."""
        for tool, package in self.tools.items():
            if not shutil.which(tool):
                raise FarsealError(f"{tool} is missing: install {package}")
        if self.module and not importlib.util.find_spec(self.module):
            raise FarsealError(f"a Python module is missing: install {self.module} with Farseal's own pip")


_REDIS = {"redis-server": "redis-server"}
_JDK = dict.fromkeys(("java", "javac"), "default-jdk-headless")

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("redis", servers.redis, Small(16, 50), _REDIS),
        Workload("memcached", servers.memcached, Small(10, 50), {"memcached": "memcached"}),
        Workload(
            "db_bench", batch_jobs.db_bench, Small(8, 40), dict.fromkeys(("db_bench", "ldb"), "rocksdb-tools")
        ),
        Workload("sort", batch_jobs.sort, Small(8, 50), {"sort": "coreutils"}),
        Workload("sqlite3", batch_jobs.sqlite3, Small(12, 50), {"sqlite3": "sqlite3"}),
        Workload("numpy", batch_jobs.numpy, Small(40, 70), module="numpy"),
        Workload("jvm", batch_jobs.jvm, Small(10, 50), _JDK, compile=batch_jobs.compile_jvm),
        Workload("go", batch_jobs.go, Small(10, 50), {"go": "golang-go"}, compile=batch_jobs.compile_go),
        Workload("duckdb", batch_jobs.duckdb, Small(10, 50), module="duckdb"),
        Workload("bgsave", servers.bgsave, Small(16, 30), _REDIS, without_fork=servers.bgsave_data),
        *(
            Workload(name, functools.partial(batch_jobs.pattern, name), Small(16, share))
            for name, share in PATTERNS.items()
        ),
    )
}
