"""A program starts with enough of its nodes, and takes the others as they come."""

import contextlib
import re
import socket
import subprocess
import sys
import time

import pytest

from farseal import native
from farseal.units import MIB
from helpers import PAGE, run_farseal
from memnodes import SECRET, Node, Process, Tenant, closed_port, wait_until

PAGES = 8 * MIB // PAGE
FOR_EVER = 3600  # a timeout that no test outlasts, so one that passes has not waited for it


@pytest.fixture(scope="module")
def node():
    with Node() as started:
        yield started


def absence(url, cause):
    return f"farseal: warning: memory node {url} cannot be used: {cause}; going on without it until it joins"


def wait_for_nodes(tenant, present, absent):
    wait_until(lambda: (tenant.counter("memory_nodes"), tenant.counter("absent_nodes")) == (present, absent))


def test_nodes_that_are_down_or_frozen_are_named_once_and_used_when_they_come(node):
    with closed_port() as address, Node() as frozen:
        frozen.freeze()
        down = f"tcp://{address}"
        with Tenant([down, frozen, node], timeout=FOR_EVER) as tenant:
            tenant.fill(PAGES)
            wait_for_nodes(tenant, 1, 2)
            frozen.thaw()
            wait_for_nodes(tenant, 2, 1)
            with Node(listen=down) as late:
                wait_for_nodes(tenant, 3, 0)
                tenant.do("check", 1)
                tenant.fill(3 * PAGES)
                tenant.do("check", 1)
                assert min(late.held(), frozen.held()) >= 4 * MIB
                assert tenant.errors().splitlines() == [
                    absence(down, "Connection refused"),
                    absence(frozen.url, "no answer yet"),
                    f"farseal: memory node {frozen.url} has joined",
                    f"farseal: memory node {down} has joined",
                ]


def test_the_start_waits_a_moment_for_a_node_that_is_a_little_late():
    with Node() as quick, Node() as late:
        late.freeze()
        with Tenant([quick, late]) as tenant:
            tenant.say("map", PAGES, 0, "fill", 1, 0)
            wait_until(lambda: quick.metric("tenant_sessions"))
            time.sleep(0.1)
            late.thaw()
            # On a loaded machine the node can be too late, and then the program says so.
            wait_until(lambda: tenant.errors() or quick.held() + late.held() >= 7 * MIB)
            assert late.held() >= 2 * MIB or late.url in tenant.errors()


@pytest.mark.long
def test_a_late_node_takes_over_a_lost_nodes_copies(node):
    with (
        closed_port() as address,
        Node() as doomed,
        Tenant([node, doomed, f"tcp://{address}"], replicas=2) as tenant,
    ):
        tenant.fill(PAGES)
        doomed.kill()
        wait_until(lambda: tenant.counter("unprotected_bytes"))
        with Node(listen=f"tcp://{address}") as late:
            tenant.wait_for_rebuild()
            assert late.held() >= 7 * MIB


@pytest.mark.long
def test_a_program_that_fills_its_nodes_waits_for_one_that_is_yet_to_come():
    with (
        closed_port() as address,
        Node(size="2M") as small,
        Tenant([small, f"tcp://{address}"], timeout=FOR_EVER) as tenant,
    ):
        tenant.do("map", PAGES)
        tenant.say("fill", 1, 0)
        wait_until(lambda: "for more far memory" in tenant.errors())
        with Node(listen=f"tcp://{address}"):
            tenant.finish()
            tenant.do("check", 1)


def test_a_refusal_is_reported_even_from_a_node_that_was_down_at_the_start(node, tmp_path):
    (tenants := tmp_path / "tenants").write_text(f"search {SECRET}\n")
    with closed_port() as address, Tenant([node, url := f"tcp://{address}"]) as early:
        wait_for_nodes(early, 1, 1)
        with Node(listen=url, tenants=tenants), Tenant([node, url]) as later:
            refusal = absence(url, "authentication failed: it has a tenants file, so give --credential")
            wait_until(lambda: refusal in early.errors() and refusal in later.errors())
            time.sleep(0.6)  # in which each tries again
            assert early.errors().splitlines() == [absence(url, "Connection refused"), refusal]
            assert later.errors().count(refusal) == 1


def test_a_node_that_comes_late_under_two_names_counts_as_one(node):
    with closed_port() as address:
        names = [f"tcp://{address}", f"tcp://{address.replace('127.0.0.1', '127.1')}"]
        with Tenant([node, *names]) as tenant:
            wait_for_nodes(tenant, 1, 2)
            with Node(listen=names[0]):
                wait_until(lambda: "is named twice" in tenant.errors())
                wait_for_nodes(tenant, 2, 0)


@pytest.mark.parametrize("refusing", [1, 40])
def test_too_few_is_an_error_that_names_each_node_and_its_cause(node, refusing):
    with contextlib.ExitStack() as stack:
        down = [f"tcp://{stack.enter_context(closed_port())}" for _ in range(refusing)]
        silent = (
            f"tcp://127.0.0.1:{stack.enter_context(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"
        )
        refusal = stack.enter_context(Tenant([*down, silent, node], replicas=3, timeout=1)).refusal()
    assert "--replicas 3 needs as many memory nodes, and " in refusal.splitlines()[-1]
    assert f"{silent} cannot be used: no answer" in refusal
    for url in down:
        assert f"{url} cannot be used: Connection refused" in refusal


# Runs its arguments beside a name server that never answers.
SILENT_NAME_SERVER = """
import os, socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
server.set_inheritable(True)
os.execv(sys.argv[1], sys.argv[1:])
"""


def test_a_silent_name_server_and_a_missing_route_hold_up_neither_the_start_nor_the_end(tmp_path):
    if subprocess.run(["unshare", "--net", "--mount", "true"], check=False).returncode != 0:
        pytest.skip("needs the right to make namespaces")
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
    (tmp_path / "nsswitch.conf").write_text("hosts: files dns\n")
    setup = (
        'ip link set lo up; for file in "$0"/*; do mount --bind "$file" "/etc/${file##*/}"; done; exec "$@"'
    )
    alone = [
        "unshare",
        "--net",
        "--mount",
        "sh",
        "-ec",
        setup,
        tmp_path,
        sys.executable,
        "-c",
        SILENT_NAME_SERVER,
    ]
    with Node(prefix=alone) as node:
        beside = ["nsenter", f"--target={node.process.pid}", "--net", "--mount"]
        nameless, unrouted = "tcp://node.test:7100", "tcp://192.0.2.1:7100"
        with Tenant([nameless, unrouted, node], timeout=FOR_EVER, prefix=beside) as tenant:
            tenant.fill(PAGES)
            tenant.leave()
            assert tenant.errors().splitlines() == [
                absence(nameless, "no answer yet"),
                absence(unrouted, "Network is unreachable"),
            ]
        with Tenant([nameless], timeout=0.3, prefix=beside) as tenant:
            assert "cannot resolve node.test: no name server has answered" in tenant.refusal()


def test_a_guests_memory_grows_when_a_node_joins():
    script = "while read line; do read total </proc/meminfo; echo $total; done"
    with closed_port() as address, Node(size="64M") as first:
        nodes = ["--memnode", first.url, "--memnode", f"tcp://{address}"]
        with Process(
            [native.built("bin/farseal"), "boot", *nodes, "--", "busybox", "sh", "-c", script]
        ) as guest:

            def total_mib():
                print(file=guest.process.stdin, flush=True)
                return int(guest.read_line().split()[1]) // 1024

            assert total_mib() == 64
            with Node(size="128M", listen=f"tcp://{address}"):
                wait_until(lambda: total_mib() == 192)


@pytest.mark.long
def test_a_sweep_does_not_measure_without_a_node(node, tmp_path):
    with closed_port() as address:
        words = "sweep --app array --host linux --size 4M --rates 400 --duration 100ms"
        nodes = ["--memnode", node.url, "--memnode", f"tcp://{address}"]
        result = run_farseal(*words.split(), *nodes, "--out", tmp_path)
    assert result.returncode == 1
    assert re.search(f"(?s){address} cannot be used.*needs all its memory nodes", result.stderr.decode())
    assert not (tmp_path / "results.json").exists()
