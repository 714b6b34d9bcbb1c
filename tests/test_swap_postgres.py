"""PostgreSQL under pgbench in a Linux guest, with shared_buffers at four times its cgroup's limit."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import swapping
from farseal.units import MIB
from memnodes import Node
from swapping import PATIENCE, figures, in_cgroup, node_options, swap_on

pytestmark = [pytest.mark.alone, pytest.mark.long, pytest.mark.longest, pytest.mark.timeout(1200)]

LIMIT_MIB = 20
SCALE = 4  # 60 MiB of accounts and their index
TRANSACTIONS = 100
CLIENTS = 2
NOBODY = 65534

SETTINGS = f"""
listen_addresses = ''
shared_buffers = {4 * LIMIT_MIB}MB
max_connections = 10
max_parallel_workers_per_gather = 0
autovacuum = off
jit = off
fsync = off
wal_level = minimal
max_wal_senders = 0
"""

# Every transaction adds one amount to an account, a teller and a branch, and records it.
TOTALS = """
select sum(abalance) from pgbench_accounts union all select sum(tbalance) from pgbench_tellers
union all select sum(bbalance) from pgbench_branches union all select sum(delta) from pgbench_history
"""
UNCHANGING = "select count(*), sum(hashtext(filler) # aid # bid) from pgbench_accounts"


@pytest.fixture(scope="module")
def tools():
    if not (found := sorted(Path("/usr/lib/postgresql").glob("*/bin/pgbench"))):
        pytest.skip("PostgreSQL is missing: install postgresql")
    return found[-1].parent


@pytest.fixture
def database(tools):
    """Its folder, and the answer to UNCHANGING. It is made on this machine, which is far quicker."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        user = {"user": NOBODY} if os.geteuid() == 0 else {}
        if user:
            shutil.chown(folder, NOBODY)

        def run(name, *words):
            environment = {"PGHOST": folder, "PGUSER": "postgres", "PGDATA": str(data)}
            options = {"env": environment, "cwd": folder, "text": True, "timeout": PATIENCE, **user}
            return subprocess.check_output([tools / name, *words], **options)

        run("initdb", "--no-sync", "--wal-segsize=1", "--username=postgres")
        with (data / "postgresql.conf").open("a") as settings:
            settings.write(SETTINGS)
        run("pg_ctl", "start", "--log=log", f"--options=-k {shlex.quote(folder)}")
        try:
            run("pgbench", "--initialize", "--quiet", f"--scale={SCALE}")
            answer = run("psql", "-qAtc", "create extension pg_prewarm", "-c", UNCHANGING)
        finally:
            run("pg_ctl", "stop")
        yield data, answer


def test_pgbench(tools, database, tmp_path):
    data, unchanging = database
    client = f"export PGHOST=/run/data PGUSER=postgres; cd {tools}"
    as_nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]

    def query(text):
        return guest.shell(f"{client}; ./psql -Atc {shlex.quote(text)}", PATIENCE)

    with Node("136M") as node, swapping.booted(tmp_path) as guest:
        # Its files are read from outside the cgroup, so that only its own memory counts against the limit.
        guest.shell(
            f"cp -r {data} /run; chown -R {NOBODY} /run/data; cat {tools}/postgres >/dev/null", PATIENCE
        )
        prefix = in_cgroup(guest, "postgres", f"{LIMIT_MIB}M")
        argv = [*prefix, *as_nobody, tools / "postgres", "-D", "/run/data", "-k", "/run/data"]
        with swap_on(guest, "--size=128M", *node_options(node)), guest.start(argv) as server:
            guest.wait_until(
                lambda: "ready to accept" in server.stderr or server.returncode, server, PATIENCE
            )
            query("select pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')")
            before = figures(guest, "/proc/vmstat")
            report = guest.shell(f"{client}; ./pgbench -n -c {CLIENTS} -t {TRANSACTIONS}", PATIENCE)
            assert f"processed: {CLIENTS * TRANSACTIONS}/{CLIENTS * TRANSACTIONS}" in report
            assert figures(guest, "/proc/vmstat")["pswpin"] - before["pswpin"] > TRANSACTIONS

            group = f"{swapping.CGROUPS}/postgres"
            assert int(guest.shell(f"cat {group}/memory.swap.current")) > 2 * LIMIT_MIB * MIB
            assert node.held() > 2 * LIMIT_MIB * MIB
            assert len(set(query(TOTALS).split())) == 1
            assert query(UNCHANGING) == unchanging
            assert figures(guest, f"{group}/memory.events")["oom_kill"] == 0
            guest.shell(f"kill -INT {server.pid}")
            assert server.wait(PATIENCE) == 0, str(server)
