"""What a drain shows and logs, and a rolling upgrade under a real program."""

import contextlib
import os
import re
import shutil
import socket
import subprocess

import pytest

from farseal import native
from helpers import run_farseal
from memnodes import Node, Process, Tenant, nodes, wait_until
from terminal import on_terminal
from test_blocks import Blocks


def test_a_drain_says_whom_it_waits_for_and_goes_on_once_there_is_room(tmp_path):
    for name in ("search", "hog"):
        run_farseal("tenant", name, "--tenants", tmp_path / "tenants", "--credential", tmp_path / name)
    with (
        nodes(2, size="16M", tenants=tmp_path / "tenants") as (leaving, staying),
        Tenant([staying], credential=tmp_path / "hog") as hog,
    ):
        hog.fill(1536)
        with Tenant([leaving, staying], credential=tmp_path / "search", timeout=60) as search:
            search.fill(3072)
            with Process([native.built("bin/farseal"), "drain", leaving.url]) as drain:
                wait = "waiting for room: the other nodes of tenant search at 127.0.0.1 cannot take"
                wait_until(lambda: wait in drain.errors() and wait in leaving.errors())
                assert leaving.metric("drain_waiting_sessions") == 1
                hog.leave()
                assert drain.read_line() == f"{leaving.url} has drained\n"
                assert leaving.process.poll() == 0
                left = re.findall(r"draining, (\d+) MiB left, in 1 session", drain.errors())
                assert int(left[0]) > int(left[-1])
                begun = f"draining, at the request of user {os.geteuid()} (process {drain.process.pid})"
            search.do("check", 1)
        assert re.search(rf"(?s){re.escape(begun)}.*tenant search has left\n.*drained in ", leaving.errors())


@pytest.mark.long
def test_a_terminal_shows_a_bar_and_the_programs_that_cannot_move(tmp_path):
    with Node() as node, contextlib.closing(Blocks(node.url, 60)) as blocks, Tenant([node]) as stopped:
        blocks.holding(b"fixed")
        stopped.fill(512)
        stopped.freeze()
        with on_terminal(native.built("bin/farseal"), "drain", node.url, cwd=tmp_path) as terminal:
            terminal.expect(r"draining, \d+ MiB left, in 2 sessions +\[ +\] +0%")
            terminal.expect("(?s)(?=.*which is silent: it is stopped)(?=.*holds remote blocks)")
            node.stop()
            terminal.expect("stopped before it had drained")


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not installed")
@pytest.mark.skipif(os.geteuid() != 0, reason="`farseal run` needs privilege")
@pytest.mark.parametrize("replicas", [1, 2])
def test_redis_keeps_its_data_through_a_rolling_upgrade_and_a_rotation(tmp_path, replicas):
    tenants, credential, address = tmp_path / "tenants", tmp_path / "redis.cred", tmp_path / "socket"
    files = ["--tenants", tenants, "--credential", credential]
    assert run_farseal("tenant", "redis", *files).returncode == 0

    def ask(*words):
        return subprocess.check_output(["redis-cli", "-s", address, *words], text=True).strip()

    def is_listening():
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(address)) == 0

    def digest():
        """Of the keys that `debug populate` made, each of which it reads."""
        script = (
            "local sum = '' for n = 0, 5999 do sum = redis.sha1hex(sum .. redis.call('get', 'key:' .. n)) end"
        )
        return ask("eval", f"{script} return sum", "0")

    with contextlib.ExitStack() as stack:
        group = stack.enter_context(nodes(replicas + 1, size="128M", tenants=tenants))
        paging = ["--local", "8M", "--replicas", replicas, "--credential", credential, "--timeout", "60s"]
        paging += [word for node in group for word in ("--memnode", node.url)]
        server = ["redis-server", "--port", 0, "--unixsocket", address, "--save", ""]
        server += ["--enable-debug-command", "yes"]
        job = stack.enter_context(Process([native.built("bin/farseal"), "run", *paging, "--", *server]))
        wait_until(is_listening)
        assert ask("debug", "populate", "6000", "key", "4000") == "OK"
        assert len(before := digest()) == 40
        writer = stack.enter_context(
            Process(["redis-cli", "-s", address, "-r", 10**6, "-i", 0.005, "append", "journal", "0123456789"])
        )
        assert run_farseal("tenant", "change", "redis", "--new-secret", *files).returncode == 0
        for node in group:
            assert node.held() > 0
            drained = run_farseal("drain", node.url)
            assert (drained.returncode, node.process.poll()) == (0, 0), drained.stderr
            restarted = stack.enter_context(Node("128M", node.url, tenants=tenants))
            wait_until(lambda: restarted.metric("sessions") == 1)  # noqa: B023
        assert writer.process.poll() is None
        writer.kill()
        assert digest() == before
        assert re.fullmatch("(0123456789)+", ask("get", "journal"))
        assert "is lost" not in job.errors()
