"""A running node takes new tenants, quotas and secrets, and revokes tenants."""

import contextlib
import os
import re
import signal
import socket
import threading
from pathlib import Path

import pytest

import chunk_tenants
from chunk_tenants import ChunkTenant, secret_of
from farseal import native
from farseal.memnode.tenants import add_tenant, change_tenant, remove_tenant
from farseal.units import KIB, MIB
from helpers import run_farseal
from memnodes import Node, Process, Tenant, wait_until, wait_until_protected
from node_protocol import RefusedError, Session
from relay import Relay
from test_blocks import Blocks

CHUNK = 16 * KIB
WRONG_CREDENTIAL, UNKNOWN_SESSION, REVOKED = "4", "5", "9"


def line(name, rest="", secret=None):
    return f"{name} {secret_of(secret or name).hex()} {rest}".strip() + "\n"


@pytest.fixture
def tenants(tmp_path):
    (path := tmp_path / "tenants").write_text(line("alice", "32K") + line("bob", "16M"))
    return path


@pytest.fixture
def credential(tmp_path, tenants):
    add_tenant("search", None, tenants, tmp_path / "search.cred")
    return tmp_path / "search.cred"


def test_a_reload_says_what_changed_and_spares_the_others(tenants):
    tenants.write_text(tenants.read_text() + line("dave"))
    with Node(tenants=tenants) as node, ChunkTenant(node.port, "bob") as bob:
        assert bob.write(chunk := bob.allocate(), b"bob's own")
        assert node.reload().endswith(": nothing changed")
        tenants.write_text(line("alice", secret="new") + line("bob", "16M") + line("carol", "1M"))
        assert node.reload() == (
            f"reloaded {tenants}: alice has a new secret; alice now has no quota;"
            " added carol, with a quota of 1 MiB; revoked dave"
        )
        with ChunkTenant(node.port, "carol") as carol:
            assert carol.quota == MIB
        assert bob.read(chunk, 9) == b"bob's own"
        assert (node.metric("reloads_total"), node.metric("sessions_resumed_total")) == (2, 0)


@pytest.mark.parametrize("by_chain", [True, False])
def test_a_running_session_follows_its_quota_both_ways(tenants, by_chain):
    with Node(tenants=tenants) as node, ChunkTenant(node.port, "alice") as alice:

        def take_all():
            return list(iter(lambda: alice.allocate(by_chain).handle, 0))

        held = take_all()
        tenants.write_text(line("alice", "64K") + line("bob", "16M"))
        node.reload()
        held += take_all()
        assert len(held) == 4

        tenants.write_text(line("alice", "32K") + line("bob", "16M"))
        assert "until it is under that (it holds 64 KiB)" in node.reload()
        assert (alice.survey(), alice.available(), node.held()) == (set(held), 0, 4 * CHUNK)
        for _ in range(3):
            assert alice.allocate(by_chain).shortage == alice.ask(CHUNK)[3] == chunk_tenants.QUOTA
            assert alice.free(held.pop(), by_chain)
        assert len(take_all()) == 1


def test_a_block_fits_once_its_quota_is_raised(tenants, tmp_path):
    (tmp_path / "alice").write_text(line("alice"))
    with (
        Node(tenants=tenants) as node,
        contextlib.closing(Blocks(node.url, 30, credential=tmp_path / "alice")) as blocks,
    ):
        first = blocks.holding(b"first")
        change_tenant("alice", tenants, MIB, None)
        node.reload()
        assert blocks.read(blocks.holding(b"large", MIB // 2), 5) + blocks.read(first, 5) == b"largefirst"


def test_revocation_stops_a_program_and_erases_its_memory(tenants, credential, tmp_path):
    with (
        Node("8M", tenants=tenants, backing=tmp_path / "pool") as node,
        Tenant([node], credential=credential, timeout=60) as running,
        Tenant([node], credential=credential, timeout=60) as dead,
    ):
        running.fill(512)
        dead.fill(512)
        dead.kill()
        change_tenant("search", tenants, None, tmp_path / "rotated.cred")
        node.reload()
        remove_tenant("search", tenants)
        assert "revoked search, ending 2 sessions with" in node.reload()
        wait_until(lambda: node.metric("sessions") == 0, 30)
        assert (node.metric("sessions_revoked_total"), node.metric("free_bytes")) == (2, 8 * MIB)
        assert (tmp_path / "pool").read_bytes()[: 8 * MIB] == bytes(8 * MIB)
        assert f"{node.url} is lost: it has revoked this tenant" in running.last_words("check", 1, 0)
        with Tenant([node], credential=tmp_path / "rotated.cred") as newcomer:
            assert "revoked" in newcomer.refusal()


def test_a_program_revoked_on_one_node_goes_on_from_the_other_and_can_come_back(tenants, credential):
    with (
        Node(tenants=tenants) as first,
        Node(tenants=tenants) as second,
        Tenant([first, second], replicas=2, credential=credential) as tenant,
    ):
        tenant.fill(1024)
        wait_until_protected(tenant.counter)
        listed = tenants.read_text()
        tenants.write_text("no tenants\n# revoked search\n# end of tenants\n")
        first.reload()
        wait_until(lambda: "revoked" in tenant.errors())
        tenant.do("check", 1)
        with pytest.raises(RefusedError, match="2"):  # a node with no tenant is not open to all
            Session(first.port)
        tenants.write_text(listed)
        first.reload()
        tenant.wait_for_rebuild()
        second.kill()
        tenant.do("check", 1)


def test_an_old_secret_resumes_only_the_sessions_that_it_opened(tenants):
    with Node(tenants=tenants) as node, Session(node.port, "bob", secret_of("bob")) as old:
        for turn in range(12):  # more than a node remembers for nobody
            tenants.write_text(line("bob", secret=f"turn {turn}"))
            node.reload()
        with Session(node.port, "bob", secret_of("turn 11")) as new:
            for session, reason in [(0, WRONG_CREDENTIAL), (new.id, WRONG_CREDENTIAL), (7, UNKNOWN_SESSION)]:
                with pytest.raises(RefusedError, match=reason):
                    Session(node.port, "bob", secret_of("bob"), session=session)
        with Session(node.port, "bob", secret_of("bob"), session=old.id):
            tenants.write_text(line("alice") + "# revoked bob\n")
            node.reload()
        with pytest.raises(RefusedError, match=REVOKED):
            Session(node.port, "bob", secret_of("bob"), session=old.id)
        tenants.write_text(line("bob", secret="another bob"))
        node.reload()
        with pytest.raises(RefusedError, match=REVOKED):
            Session(node.port, "bob", secret_of("turn 11"))


def test_a_program_that_never_gets_the_new_secret_survives_a_broken_connection(tenants, credential, tmp_path):
    with (
        Node(tenants=tenants) as node,
        Relay(node.port) as relay,
        Tenant([relay], credential=credential, timeout=60) as tenant,
    ):
        tenant.fill(512)
        change_tenant("search", tenants, None, tmp_path / "rotated.cred")
        node.reload()
        relay.cut()
        tenant.do("check", 1)
        assert node.metric("sessions_resumed_total") >= 1


@pytest.mark.parametrize("node_has_new_secret", [True, False])
def test_a_program_rejoins_a_restarted_node_in_a_rotation(tenants, credential, tmp_path, node_has_new_secret):
    (earlier := tmp_path / "earlier").write_text(tenants.read_text())
    with (
        Node(tenants=tenants) as first,
        Node(tenants=tenants) as second,
        Tenant([first, second], replicas=2, credential=credential) as tenant,
    ):
        tenant.fill(512)
        wait_until_protected(tenant.counter)
        change_tenant("search", tenants, None, credential)
        second.reload()
        first.kill()
        with Node(listen=first.url, tenants=tenants if node_has_new_secret else earlier):
            tenant.wait_for_rebuild()
            second.kill()
            tenant.do("check", 1)


def test_a_bad_file_changes_nothing(tenants):
    good = tenants.read_text()
    with Node(tenants=tenants) as node, ChunkTenant(node.port, "bob") as bob:
        assert bob.write(chunk := bob.allocate(), b"bob's own")

        def refused(cause):
            assert re.match(f"did not reload.*{cause}", node.reload())
            assert (node.metric("last_reload_failed"), node.metric("tenant_quota_bytes", "bob")) == (
                1,
                16 * MIB,
            )

        for text, cause in [
            (line("alice") + "bob 12\n", "line 2: a secret"),
            ("", "names no tenant"),
            ("format 1\n", "names no tenant"),
            (line("alice") * 2, "listed twice"),
            (good[:-2], "cut short"),
            (good[: -len(" 16M\n")], "cut short"),
            (line("alice", "64K") + "# bo", "cut short"),
            ("#" * (MIB + 1) + "\n", "larger than 1 MiB"),
        ]:
            tenants.write_text(text)
            refused(cause)
        with tenants.open("w") as unfinished:
            print(line("alice", "32K"), file=unfinished, flush=True)
            refused("still open for writing")
        tenants.unlink()
        refused("No such file")
        os.mkfifo(tenants)
        refused("not a regular file")
        tenants.unlink()

        tenants.write_bytes(good.replace("16M", "2M").replace("\n", "\r\n").rstrip().encode("utf-16"))
        assert node.reload().endswith(": bob now has a quota of 2 MiB")
        assert (node.metric("last_reload_failed"), node.metric("reload_failures_total")) == (0, 11)
        assert bob.read(chunk, 9) == b"bob's own"
        assert secret_of("bob").hex() not in node.errors()


def test_a_half_copied_file_or_a_slip_in_a_name_revokes_nobody(tenants, credential):
    whole = tenants.read_text()
    with Node(tenants=tenants) as node, ChunkTenant(node.port, "bob") as bob:
        assert bob.write(chunk := bob.allocate(), b"bob's own")
        for text, cause in [
            (line("alice", "32K"), "cut short"),
            (credential.read_text(), "cut short"),
            (whole.replace("bob", "ibob"), "lacks bob, which has running programs"),
        ]:
            tenants.write_text(text)
            assert re.match(f"did not reload.*{cause}", node.reload())
        assert bob.read(chunk, 9) == b"bob's own"
        tenants.write_text(whole.replace(line("bob", "16M"), " #Revoked\tBOB\r\n").replace("alice", "idle"))
        assert re.search("added idle.*revoked alice; revoked bob, ending 1 session", node.reload())


def test_no_earlier_copy_or_cut_of_the_file_revokes_a_running_tenant(tenants):
    """Not even the copy in which an earlier tenant of that name was revoked."""
    copies = [line("alice", "32K")]
    with Node(tenants=tenants) as node:
        remove_tenant("bob", tenants)
        assert node.reload().endswith(": revoked bob")
        copies.append(tenants.read_text())
        tenants.write_text(whole := copies[-1] + line("bob", secret="again"))
        node.reload()
        with Session(node.port, "bob", secret_of("again")):
            for copy in copies:
                tenants.write_text(copy)
                assert re.match("did not reload.*lacks bob.*`# revoked bob 2", node.reload())
            assert node.metric("sessions_revoked_total") == 0
            tenants.write_text(whole)
            remove_tenant("bob", tenants)
            assert "revoked bob, ending 1 session" in node.reload()


def test_a_node_whose_first_file_was_a_pipe_refuses_an_older_copy_too(tenants, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[tenants.read_text()], daemon=True).start()
    with Node(tenants=pipe) as node, Session(node.port, "bob", secret_of("bob")):
        command = ["tenant", "reload", node.process.pid, "--tenants", tenants]
        tenants.write_text(line("alice"))
        assert b"lacks bob" in run_farseal(*command).stderr
        tenants.write_text(line("alice") + "## revoked: bob, who left\n")
        assert b"revoked bob, ending 1 session" in run_farseal(*command).stdout


def test_a_handed_file_is_answered_for_and_outlasts_a_sighup(tenants, tmp_path):
    """As under systemd, where the node's own file is a copy that was made at its start."""
    with Node(tenants=tenants) as node:
        command = ["tenant", "reload", node.process.pid, "--tenants", handed := tmp_path / "handed"]
        missing = run_farseal(*command)
        assert (missing.returncode, node.metric("last_reload_failed")) == (1, 1)
        assert b"No such file" in missing.stderr
        handed.write_text(tenants.read_text() + line("carol"))
        assert run_farseal(*command).stdout.decode() == f"reloaded {handed}: added carol, with no quota\n"
        wait_until(lambda: "added carol" in node.errors())
        assert "has not changed" in node.reload()
        assert node.metric("tenant_sessions", "carol") == 0
    assert b"is not a memory node" in run_farseal("tenant", "reload", os.getpid()).stderr


def test_sighup_harms_no_node_that_is_starting_or_has_no_tenants():
    command = [native.built("bin/farseal"), "memnode", "--listen", "tcp://127.0.0.1:0", "--size", "2M"]
    with Process(command) as node:
        words = Path(f"/proc/{node.process.pid}/cmdline")
        wait_until(
            lambda: re.match(r"[^\0]*python[^/]*\0.*memnode", words.read_text())
        )  # it has begun to load
        node.process.send_signal(signal.SIGHUP)
        port = re.match(r"listening on \S+:(\d+) ", node.read_line())[1]
        wait_until(lambda: "started without --tenants" in node.errors())
        socket.create_connection(("127.0.0.1", port)).close()
