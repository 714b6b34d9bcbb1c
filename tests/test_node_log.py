"""What a node's log says of refusals, and that no peer can flood it, forge a line in it or stall on it."""

import contextlib
import fcntl
import os
import re
import signal
import subprocess

import pytest

from chunk_tenants import ChunkTenant, secret_of
from farseal import child, native
from farseal.units import MIB
from memnodes import Node, wait_until
from node_protocol import Connection, RefusedError, Session


@pytest.fixture
def tenants(tmp_path):
    (path := tmp_path / "tenants").write_text(
        f"alice {secret_of('alice').hex()} 1M\nbob {secret_of('bob').hex()}\n"
    )
    return path


def be_refused(port, *credential):
    with pytest.raises(RefusedError):
        Session(port, *credential)


def test_refusals_say_who_from_where_and_why(tenants):
    with Node("2M", tenants=tenants) as node:
        be_refused(node.port)
        be_refused(node.port, "alice", secret_of("bob"))
        be_refused(node.port, "eve\nfarseal: \x1b[2J\u009b")
        with Connection(node.port) as browser:
            browser.socket.sendall(b"GET / HTTP/1.1\r\n\r\n")
            browser.until_closed()
        with ChunkTenant(node.port, "alice", MIB) as alice, ChunkTenant(node.port, "bob", MIB) as bob:
            assert [bool(each.allocate().handle) for each in (alice, alice, bob, bob)] == [True, False] * 2
            assert not bob.write(bob.allocate(), b"nowhere")
        assert node.metric("tenant_refused_allocations_total", "alice") == 1
        assert node.stop() == 0
        assert [line[len("farseal: ") :] for line in node.errors().splitlines() if " more in " not in line][
            :7
        ] == [
            "refused a program at 127.0.0.1: it gave no credential",
            "refused tenant alice at 127.0.0.1: its secret is wrong",
            "refused tenant eve?farseal????2??? at 127.0.0.1: the tenants file has no such name",
            "hung up on a program at 127.0.0.1: it does not speak Farseal's protocol",
            "refused memory to tenant alice at 127.0.0.1: its quota of 1048576 bytes is used up",
            "refused memory to tenant bob at 127.0.0.1: this node is full",
            "refused a transfer of tenant bob at 127.0.0.1: that memory is not the session's",
        ]


def test_many_refusals_are_counted_and_hide_none_of_a_tenants(tenants):
    with Node(tenants=tenants) as node:
        for number in range(100):
            be_refused(node.port, "alice")
            be_refused(node.port, f"stranger{number}")
        with ChunkTenant(node.port, "alice", 2 * MIB) as alice:
            assert not alice.allocate().handle
        assert node.stop() == 0
        log = node.errors()
    counted = re.findall(r"\((\d+) more in the last|(\d+) other refusals", log)
    assert len(log.splitlines()) - len(counted) + sum(int(one or other) for one, other in counted) == 201
    assert len(log.splitlines()) < 70
    assert "refused memory to tenant alice" in log


def test_a_blocked_log_stalls_nothing(tenants):
    unread, log = os.pipe()
    os.write(log, bytes(fcntl.fcntl(log, fcntl.F_GETPIPE_SZ)))
    command = [native.built("bin/farseal"), "memnode", "--listen", "tcp://127.0.0.1:0", "--size", "2M"]
    with (
        open(unread),
        open(log, "w"),
        child.start([*command, "--tenants", tenants], stdout=subprocess.PIPE, stderr=log, text=True) as node,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(node.kill)
        port = int(re.match(r"listening on \S+:(\d+) ", node.stdout.readline())[1])
        be_refused(port, "carol", secret_of("carol"))
        tenants.write_text(f"carol {secret_of('carol').hex()}\n")
        node.send_signal(signal.SIGHUP)

        def is_let_in():
            with contextlib.suppress(RefusedError), ChunkTenant(port, "carol"):
                return True

        wait_until(is_let_in)
        node.send_signal(signal.SIGUSR1)
        assert node.wait(60) == 0
