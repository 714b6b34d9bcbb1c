"""`farseal memnode` and `farseal tenant`, and programs that page to one node."""

import contextlib
import json
import os
import re
import signal
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from farseal import native
from farseal.units import MIB
from helpers import PAGE, pages, run_farseal
from memnodes import SECRET, Node, Process, Tenant, wait_until

UNIT = Path(__file__).parent.parent / "packaging/farseal-memnode.service"


def complaint(status, *arguments):
    result = run_farseal(*arguments)
    assert result.returncode == status, result.stderr
    return result.stderr.decode()


def make_tenant(folder, name, *options):
    credential = folder / f"{name}.cred"
    assert not complaint(
        0, "tenant", name, "--tenants", folder / "tenants", "--credential", credential, *options
    )
    return credential


@pytest.fixture(scope="module")
def node():
    with Node("256M") as running:
        yield running


@pytest.mark.parametrize(
    ("host", "paging"),
    [
        *(("linux", {"crypto": crypto}) for crypto in ("auto", "gcrypt", "rnic", "none")),
        ("linux", {"crypto": "rnic", "cipher": "aes-gcm", "fetch": "busy"}),
        ("unikernel", {"crypto": "rnic"}),
        ("unikernel", {"crypto": "aesni"}),
    ],
    ids=str,
)
def test_both_hosts_page_over_tcp(node, host, paging):
    before = node.metric("tenant_read_bytes_total")
    with pages(host, **{"local_bytes": MIB, "fetch": "yield", "memnodes": (node.url,), **paging}) as program:
        program.do("map", 1024)
        for generation in (1, 2):
            program.do("fill", generation)
            program.do("check", generation)
    assert node.metric("tenant_read_bytes_total") - before > 1024 * PAGE
    wait_until(lambda: node.held() == 0)


def test_boot_takes_a_credential_and_the_node_sees_no_plaintext(tmp_path):
    credential = make_tenant(tmp_path, "sorter")
    lines = [b"a secret line, number %d\n" % (number * 7919 % 60_000) for number in range(60_000)]
    with Node("32M", tenants=tmp_path / "tenants", backing=tmp_path / "pool") as node:
        options = ["--local", "1M", "--memnode", node.url, "--credential", credential]
        result = run_farseal(
            "boot",
            *options,
            "--stats",
            tmp_path / "stats",
            "--",
            "busybox",
            "sort",
            input=b"".join(sorted(lines)),
        )
        assert result.stdout == b"".join(sorted(lines)), result.stderr
        assert json.loads((tmp_path / "stats").read_text())["fetches"] > 0
        assert node.metric("tenant_written_bytes_total", "sorter") > MIB
        with Tenant([node], credential=credential) as tenant:
            tenant.fill(1024)
            pool = (tmp_path / "pool").read_bytes()
        blocks = [block for at in range(0, 32 * MIB, 16) if any(block := pool[at : at + 16])]
        assert len(set(blocks)) == len(blocks) > 512 * PAGE // 16


def test_a_wrong_credential_is_named(node, tmp_path):
    make_tenant(tmp_path, "search")
    wrong = tmp_path / "wrong.cred"
    wrong.write_text(f"search {SECRET}\n")
    with Node(tenants=tmp_path / "tenants") as guarded:
        for target, credential, cause in [
            (guarded, wrong, "does not accept the credential"),
            (guarded, None, "give --credential"),
            (node, wrong, "cannot prove that it knows the credential"),
        ]:
            with Tenant([target], credential=credential) as tenant:
                assert re.search(f"{target.url} .*authentication failed.*{cause}", tenant.refusal())


def test_a_node_that_is_not_there_is_named(node):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert f"{url} cannot be used: Connection refused" in complaint(
            1, "boot", "--memnode", url, "--", "busybox", "true"
        )
        unused.listen()
        with Tenant([node, url], replicas=2, timeout=0.5) as tenant:
            assert "cannot be used: no answer" in tenant.refusal()
    with Tenant([node, f"tcp://127.1:{node.port}"], replicas=2) as tenant:
        assert "named twice" in tenant.refusal()


def test_too_many_nodes_or_copies_are_refused(node):
    for group, replicas, cause in [(65, 1, "at most 64 memory nodes"), (5, 5, "from 1 to 4")]:
        with Tenant([node] * group, replicas=replicas) as tenant:
            assert cause in tenant.refusal()


def test_a_full_node_and_a_used_quota_stop_the_program(tmp_path):
    small, large = make_tenant(tmp_path, "small", "--quota", "3M"), make_tenant(tmp_path, "large")
    with Node("8M", tenants=tmp_path / "tenants", abandon_after="1s") as node:
        for credential, cause in [
            (small, "is full for this tenant: its quota is used up"),
            (large, "is full"),
        ]:
            with Tenant([node], credential=credential) as tenant:
                tenant.do("map", 4096)
                assert tenant.last_words("fill", 1, 0).endswith(f"{node.url} {cause}")


def test_a_guest_stops_when_its_node_is_full():
    with (
        Node("2M") as node,
        pages("unikernel", local_bytes=MIB, fetch="yield", crypto="rnic", memnodes=(node.url,)) as program,
    ):
        program.do("map", 4096)
        assert f"{node.url} is full" in program.last_words("fill", 1)


@pytest.mark.long
def test_64_tenants_at_once(tmp_path):
    lines = [f"tenant{number} {number + 1:032x} 4M\n" for number in range(64)]
    (tmp_path / "tenants").write_text("".join(lines))
    with Node("256M", tenants=tmp_path / "tenants") as node, contextlib.ExitStack() as stack:
        tenants = []
        for number, line in enumerate(lines):
            (credential := tmp_path / f"{number}.cred").write_text(line)
            tenants.append(
                stack.enter_context(Tenant([node], timeout=60, local=MIB // 4, credential=credential))
            )
        for command in ("map", "fill", "check"):
            for number, tenant in enumerate(tenants):
                tenant.say(command, 300 if command == "map" else number + 1, 0)
            for tenant in tenants:
                tenant.finish()
        assert node.metric("sessions") == 64
        assert node.metric("tenant_read_bytes_total", "tenant63") > 200 * PAGE
        for tenant in tenants:
            tenant.leave()
        wait_until(lambda: node.metric("free_bytes") == 256 * MIB)


def test_a_stopped_program_keeps_its_memory_and_a_dead_one_does_not():
    with Node(abandon_after="1s") as node, Tenant([node], timeout=1) as stopped, Tenant([node]) as dead:
        stopped.fill(1024)
        dead.fill(1024)
        stopped.freeze()
        dead.kill()
        wait_until(lambda: node.metric("sessions") == 1)
        with contextlib.suppress(subprocess.TimeoutExpired):
            stopped.process.wait(1.5)
        stopped.thaw()
        stopped.do("check", 1)
        assert "reclaiming its memory" in node.errors()


def test_a_forked_child_does_not_keep_its_dead_parents_memory():
    with Node(abandon_after="1s") as node, Tenant([node]) as tenant:
        tenant.fill(512)
        tenant.do("fork")
        tenant.kill()
        wait_until(lambda: node.held() == 0)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_is_clean(number, tmp_path):
    with Node(backing=tmp_path / "pool") as node, Tenant([node], timeout=1) as tenant:
        tenant.fill(1024)
        node.process.send_signal(number)
        assert node.process.wait(60) == 0
        assert "1 session loses the memory" in node.errors()
        assert (tmp_path / "pool").stat().st_size == 0
        assert node.url in tenant.last_words("check", 1, 0)


def test_a_backing_file_is_reused_only_if_it_is_a_pool(tmp_path):
    pool, precious = tmp_path / "pool", tmp_path / "thesis"
    precious.write_text("years of work")
    command = ["memnode", "--listen", "tcp://127.0.0.1:0", "--size", "8M", "--backing"]
    assert "would be overwritten" in complaint(1, *command, precious)
    assert precious.read_text() == "years of work"
    with Node("8M", backing=pool) as node, Tenant([node]) as tenant:
        tenant.fill(1024)
        assert "another memory node is using" in complaint(1, *command, pool)
        node.kill()
    with Node("8M", backing=pool):
        assert pool.read_bytes()[: 8 * MIB] == bytes(8 * MIB)


@pytest.mark.parametrize(
    ("status", "arguments", "cause"),
    [
        (2, "--listen 127.0.0.1:0 --size 8M", "tcp://HOST:PORT"),
        (2, "--listen tcp://127.0.0.1:0 --size 1K", "from 2M"),
        (2, "--listen tcp://127.0.0.1:0 --size 8M --metrics here", "HOST:PORT"),
        (1, "--listen tcp://127.0.0.1:0 --size 15000G", "more than this machine's"),
        (1, "--listen tcp://192.0.2.1:7100 --size 8M", "needs --tenants"),
        (1, "--listen tcp://127.0.0.1:0 --size 8M --tenants /no/such/file", "No such file"),
        (1, "--listen tcp://127.0.0.1:0 --size 8M --tenants /dev/zero", "larger than 1 MiB"),
        (1, "--listen tcp://127.0.0.1:0 --size 8M --backing /dev/zero", "not a DAX device"),
        (1, "--listen tcp://127.0.0.1:{port} --size 8M", "already in use"),
        (1, "--listen tcp://127.0.0.1:0 --size 8M --metrics {port}", "cannot serve metrics"),
    ],
)
def test_a_node_that_cannot_start_says_why(node, status, arguments, cause):
    assert cause in complaint(status, "memnode", *arguments.format(port=node.port).split())


def test_making_a_tenant_overwrites_nothing(tmp_path):
    credential, tenants = make_tenant(tmp_path, "search"), tmp_path / "tenants"
    assert {stat.S_IMODE(path.stat().st_mode) for path in (credential, tenants)} == {0o600}
    before = credential.read_text(), tenants.read_text()
    for name, file, cause in [
        ("other", credential, "overwritten"),
        ("search", tmp_path / "new", "search"),
        ("two words", tmp_path / "new", "not a name"),
    ]:
        assert cause in complaint(1, "tenant", name, "--tenants", tenants, "--credential", file)
    assert (credential.read_text(), tenants.read_text()) == before
    assert not (tmp_path / "new").exists()


def test_the_systemd_units_command_starts_and_reports_ready(tmp_path):
    make_tenant(tmp_path, "search")
    line = re.search(r"^ExecStart=(.*)", UNIT.read_text().replace("\\\n", ""), re.MULTILINE)[1]
    environment = {
        **os.environ,
        **{"LISTEN": "tcp://127.0.0.1:0", "SIZE": "8M", "METRICS": "0", "OPTIONS": "--abandon-after 5s"},
        "CREDENTIALS_DIRECTORY": str(tmp_path),
        "NOTIFY_SOCKET": f"@farseal-test-{os.getpid()}",
        "PATH": f"{native.built('bin/farseal').parent}:{os.environ['PATH']}",
    }
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("\0" + environment["NOTIFY_SOCKET"][1:])
        systemd.settimeout(60)
        with Process(["sh", "-c", f"exec {line}"], env=environment) as service:
            assert systemd.recv(99) == b"READY=1"
            service.process.terminate()
            assert systemd.recv(99) == b"STOPPING=1"
            assert service.process.wait(60) == 0
