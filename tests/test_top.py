"""`farseal top`, and the status socket that it reads."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import prometheus
from farseal import jobs, native, processes
from farseal.errors import FarsealError
from farseal.units import MIB
from helpers import program
from in_process import run_here
from memnodes import wait_until
from running import needs_privilege, scenario
from watched_jobs import Watched, daemonized_redis, named, paging_for_ever, top

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs namespaces, or a second user")


@pytest.fixture(scope="module")
def watched():
    with paging_for_ever() as job:
        job.program = int(job.read_line())
        wait_until(lambda: job.job.read()["counters"]["fetches"])
        yield job


def family(pid):
    return [each for each in processes.all_ids() if pid in (older.pid for older in processes.lineage(each))]


@needs_privilege
def test_a_row_has_the_jobs_memory_rates_and_latency(watched):
    [row] = wait_until(lambda: [row for row in top(watched.program, interval="100ms") if row["fetch_p50_us"]])
    assert (row["format"], row["job"], row["kind"], row["processes"]) == (1, watched.id, "run", 1)
    assert row["program"].startswith("unmodified")
    assert 0 < row["local_bytes"] <= row["cap_bytes"] == MIB < row["remote_bytes"]
    assert row["fetch_p50_us"] <= row["fetch_p99_us"]
    assert row["outside_bytes"] >= 0


@needs_privilege
def test_any_process_or_thread_finds_its_job(watched):
    members = family(watched.id)
    assert {"farseal-pager", "farseal-agent"} < {processes.process(pid).name for pid in members}
    threads = [int(thread) for pid in members for thread in os.listdir(f"/proc/{pid}/task")]
    assert len(threads) > len(members)
    assert {jobs.find(pid) for pid in (*threads, watched.exporter())} == {watched.job}
    with pytest.raises(FarsealError, match=f"no job with process id {os.getpid()}"):
        jobs.find(os.getpid())


@needs_privilege
def test_silent_callers_hold_up_no_other_and_a_bad_request_is_refused(watched):
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            link = stack.enter_context(socket.socket(socket.AF_UNIX))
            link.settimeout(60)
            link.connect(f"\0{watched.job.socket_name}")
        assert watched.job.read()["kind"] == "run"
        link.sendall(b"resize much\n")
        _status, answer = stack.enter_context(link.makefile())
        assert json.loads(answer) == {"refusal": "the job does not know that request"}


@needs_privilege
def test_a_daemonized_job_has_not_ended():
    with daemonized_redis() as (watched, server):
        leftover = wait_until(lambda: named(f"farseal:{watched.id}"))
        for pid in (watched.id, server, leftover):
            [row] = top(pid)
            assert (row["job"], row["program"]) == (watched.id, "redis-server")
        os.kill(server, signal.SIGTERM)
        wait_until(lambda: not watched.job.read() and not watched.exporter())


@needs_privilege
def test_a_service_is_found_though_its_supervisor_is_not_its_parent():
    as_systemd_does = ["sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"', "sh"]
    with paging_for_ever(prefix=as_systemd_does) as service:
        assert int(service.read_line()) == service.id
        assert jobs.find(service.id) == jobs.find(service.job.server) == service.job
        assert top(service.id)[0]["program"].startswith("unmodified")
        assert prometheus.value(service.url, "farseal_cap_bytes") == MIB
    wait_until(lambda: not service.exporter())


def test_a_guest_is_found_by_its_qemu():
    with Watched("boot", "--local", "2M", "--", program("pages-unikernel")) as guest:
        [qemu] = set(family(guest.id)) - {guest.id}
        [row] = top(qemu)
        assert (row["job"], row["kind"], row["program"]) == (guest.id, "boot", "pages-unikernel")
        assert (row["cap_bytes"], row["outside_bytes"]) == (2 * MIB, None)


@needs_root
def test_every_job_is_listed_even_in_a_container(tmp_path):
    """The outer namespaces hide the machine's other jobs."""
    alone = "unshare --pid --net --fork --kill-child --mount-proc"
    script = f"""
        mkfifo started; {alone} "$0" run -- "$@" >started & read -r _ <started
        "$0" top --count 1 --interval 10ms; echo $!"""
    argv = [*alone.split(), "sh", "-c", script, native.built("bin/farseal"), *scenario("alone_endless", 16)]
    heading, row, unshare = subprocess.check_output(argv, cwd=tmp_path, text=True, timeout=120).splitlines()
    job, kind, name, *_ = row.split()
    assert heading.split()[:7] == ["JOB", "KIND", "PROGRAM", "PROCS", "LOCAL", "OUTSIDE", "REMOTE"]
    assert (kind, name[:10]) == ("run", "unmodified")
    assert int(job) > int(unshare)  # not the 1 that it has inside


_AS_NOBODY = """
import os, socket, sys
with socket.socket(socket.AF_UNIX) as link:
    os.setuid(65534)
    link.connect("\\0" + sys.argv[1])
    print(link.recv(100))
"""


@needs_root
def test_another_user_is_told_nothing(watched, monkeypatch):
    argv = [sys.executable, "-c", _AS_NOBODY, watched.job.socket_name]
    assert subprocess.check_output(argv, text=True, timeout=60) == "b''\n"
    monkeypatch.setattr(os, "geteuid", lambda: 65534)
    with pytest.raises(FarsealError, match=f"job {watched.id} is another user's"):
        run_here("top", str(watched.id))


@contextlib.contextmanager
def lookalike(claimed, answer):
    """A listener of ours, named as a job's is."""

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as link, contextlib.suppress(OSError):
                    link.sendall(answer)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0farseal-job-1 {claimed} {os.getpid()} 7")
        listener.listen()
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


@needs_privilege
def test_a_socket_with_a_jobs_id_in_its_name_is_not_that_job(watched):
    with lookalike(watched.id, b""):
        assert jobs.find(watched.id) == jobs.started_by(watched.id) == watched.job


@pytest.mark.parametrize("answer", [b"[]\n", b'{"kind": "run"}\n', b"[" * 70_000], ids=len)
def test_an_answer_is_checked(answer):
    with lookalike(os.getpid(), answer), pytest.raises(jobs.NoAnswerError, match="is not a job's status"):
        jobs.find(os.getpid()).read()


@needs_privilege
def test_a_stopped_supervisor_is_not_called_ended(watched):
    threads = Path(f"/proc/{watched.job.server}/task")
    os.kill(watched.job.server, signal.SIGSTOP)
    try:
        wait_until(lambda: all("State:\tT" in each.read_text() for each in threads.glob("*/status")))
        with pytest.raises(jobs.NoAnswerError, match="does not answer"):
            watched.job.read()
    finally:
        os.kill(watched.job.server, signal.SIGCONT)
