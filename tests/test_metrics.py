"""--metrics, and the example alerts."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import urllib.parse
from pathlib import Path

import pytest

import prometheus
from farseal import native, processes
from farseal.metrics.job_metrics import COUNTERS
from farseal.metrics.listener import listen
from farseal.metrics.server import COUNTER
from farseal.units import MIB
from helpers import run_farseal
from memnodes import Node, Process, wait_until
from running import needs_privilege
from watched_jobs import Watched, daemonized_redis, paging_for_ever

ROOT = Path(__file__).parents[1]
ALERTS = ROOT / "packaging/farseal-alerts.yml"


@pytest.fixture(scope="module")
def server():
    with Watched("serve", "array", "--host=linux", "--size=4M", "--listen=udp://127.0.0.1:0") as job:
        assert job.read_line().startswith("listening")
        yield job


@pytest.fixture(scope="module")
def pages(server, tmp_path_factory):
    """What a job, a disk and a node with a tenant serve."""
    path = tmp_path_factory.mktemp("disk") / "socket"
    with Node() as node, Watched("disk", "--size=1M", "--socket", path, "--memnode", node.url) as disk:
        return [prometheus.get(url) for url in (server.url, disk.url, node.metrics_url)]


def test_every_counter_is_served_under_its_name_and_is_in_the_manual(server):
    before = server.job.read()["counters"]
    served = {each.name: each.value for each in prometheus.samples(prometheus.get(server.url))}
    after = server.job.read()["counters"]
    assert COUNTERS.keys() == before.keys() - {"format", "crypto"}
    assert before["writebacks"] > 0
    for name, (kind, _) in COUNTERS.items():
        metric = f"farseal_{name}{'_total' if kind is COUNTER else ''}"
        value = (
            round(served["farseal_stalled_seconds_total"] * 1e9) if name == "stalled_ns" else served[metric]
        )
        assert min(before[name], after[name]) <= value <= max(before[name], after[name]), name

    manual = (ROOT / "docs/commands.md").read_text().partition("\n## Counters")[2]
    rows = re.findall(r"^\| (`.*?`) \| (?:(total|level) \|)?", manual, re.MULTILINE)
    assert {name: kind for names, kind in rows for name in re.findall(r"`(\w+)`", names)} == {
        name: "total" if kind is COUNTER else "level" for name, (kind, _) in COUNTERS.items()
    }


@needs_privilege
def test_the_histogram_has_each_fetch_in_fixed_buckets():
    touching = "data = bytearray(8 << 20); data[::4096] = b'x' * 2048; print(sum(data[::4096])); input()"
    with Watched("run", "--local=4M", "--", "python3", "-uSc", touching) as job:
        job.read_line()
        before = job.job.read()
        served = [each for each in prometheus.samples(prometheus.get(job.url)) if "latency" in each.name]
        after = job.job.read()
    *buckets, count, total = (each.value for each in served)
    assert [float(each.labels["le"]) for each in served[:-3]] == [2**power / 1e9 for power in range(10, 37)]
    assert 0 < sum(before["fetch_ns"].values()) <= count == buckets[-1] <= sum(after["fetch_ns"].values())
    assert before["fetch_sum_ns"] <= round(total * 1e9) <= after["fetch_sum_ns"]
    # Each wait is under its bucket's bound, and at least half of that.
    most = sum(
        (more - fewer) * 2**power
        for power, fewer, more in zip(range(10, 37), [0, *buckets], buckets, strict=False)
    )
    assert (most - buckets[0] * 1024) / 2 <= total * 1e9 <= most


@needs_privilege
def test_the_program_gets_no_socket_and_no_child():
    script = 'cd /proc/$$; read -r children <task/$$/children; echo "[$children]" fd/*'
    plain, exported = (
        run_farseal("run", *words, "--", "sh", "-c", script) for words in ([], ["--metrics=0"])
    )
    assert exported.stdout == plain.stdout == b"[] fd/0 fd/1 fd/2 fd/3\n"  # the last is the listing's own


def test_a_port_in_use_is_an_error_before_the_program_starts():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run_farseal("run", "--metrics", port, "--", "echo", "started")
    message = f"farseal: cannot serve metrics on 127.0.0.1:{port}: Address already in use\n"
    assert (result.returncode, result.stdout, result.stderr.decode()) == (1, b"", message)


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_an_ipv6_address_takes_ipv4_too():
    listener, _ = listen("[::ffff:127.0.0.1]", 0)  # as [::] does, but only on loopback
    with listener:
        socket.create_connection(("127.0.0.1", listener.getsockname()[1])).close()


@needs_privilege
def test_the_exporter_has_no_power_over_the_job_and_its_death_does_no_harm():
    with paging_for_ever() as job:
        exporter = job.exporter()
        assert job.url.startswith("http://127.0.0.1:")
        assert job.id not in [each.pid for each in processes.lineage(exporter)]
        assert (
            int(re.search(r"CapPrm:\s*(\w+)", Path(f"/proc/{exporter}/status").read_text())[1], 16) & ~4 == 0
        )
        os.kill(exporter, signal.SIGTERM)
        with socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(job.url).port)):  # and says nothing
            assert prometheus.value(job.url, "farseal_cap_bytes") == MIB
        os.kill(exporter, signal.SIGKILL)
        wait_until(lambda: not job.exporter())
        fetches = job.job.read()["counters"]["fetches"]
        wait_until(lambda: job.job.read()["counters"]["fetches"] > fetches)


@needs_privilege
def test_the_exporter_lasts_as_long_as_a_daemon_and_no_longer():
    with daemonized_redis() as (job, _):
        assert prometheus.value(job.url, "farseal_cap_bytes") == 4 * MIB
    wait_until(lambda: not job.exporter())


def test_the_exporter_ends_with_a_job_that_never_starts():
    with Process(["sh", "-c", '"$0" boot --metrics 0 -- ./absent', native.built("bin/farseal")]) as command:
        assert command.process.wait(60) == 1
        port = int(re.search(r"metrics at \S+:(\d+)", command.errors())[1])

    def is_closed():
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            with contextlib.suppress(OSError):
                probe.bind(("127.0.0.1", port))
                return True

    wait_until(is_closed)


def test_the_alerts_name_only_metrics_that_are_served_and_each_is_tested_and_explained(pages):
    rules = ALERTS.read_text()
    named = set(re.findall(r"farseal_\w+", rules))
    assert len(named) > 10
    assert named <= {sample.name for page in pages for sample in prometheus.samples(page)}
    alerts = set(re.findall(r"alert: (\w+)", rules))
    assert alerts == set(re.findall(r"alertname: (\w+)", (ROOT / "tests/alerts_test.yml").read_text()))
    assert alerts == set(re.findall(r"`(Farseal\w+)`", (ROOT / "docs/monitoring.md").read_text()))


def promtool(*words, **options):
    result = subprocess.run([prometheus.tool("promtool"), *words], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.long
def test_promtool_passes_the_metrics_and_the_alerts(pages):
    for page in pages:
        promtool("check", "metrics", input=page)
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", ROOT / "tests/alerts_test.yml")


@pytest.mark.long
def test_prometheus_scrapes_a_job(server, tmp_path):
    scrape = {
        "job_name": "farseal",
        "static_configs": [{"targets": [urllib.parse.urlsplit(server.url).netloc]}],
    }
    config = {"global": {"scrape_interval": "1s"}, "rule_files": [str(ALERTS)], "scrape_configs": [scrape]}
    (tmp_path / "config.yml").write_text(json.dumps(config))
    flags = ["--config.file=config.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    with Process([prometheus.tool("prometheus"), *flags], cwd=tmp_path) as scraper:
        wait_until(lambda: "Server is ready" in scraper.errors())
        address = re.search(r'"Listening on".* address=(\S+)', scraper.errors())[1]
        query = f"http://{address}/api/v1/query?query=farseal_cap_bytes"
        [series] = wait_until(lambda: json.loads(prometheus.get(query))["data"]["result"])
    assert int(series["value"][1]) == server.job.read()["counters"]["cap_bytes"]
