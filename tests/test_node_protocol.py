"""A real node, against tenants that keep to the protocol and tenants that do not."""

import contextlib
import random
import socket
import struct

import pytest

import node_protocol as wire
from farseal.units import KIB, MIB
from helpers import PAGE
from memnodes import Node, wait_until
from node_protocol import NO_TAG, Connection, RefusedError, Session, frame

SECRETS = {"first": bytes(range(16)), "second": bytes(range(16, 32))}
QUOTA, SPACE = 1, 2
OTHER_VERSION, CREDENTIAL_NEEDED, WRONG_CREDENTIAL, UNKNOWN_SESSION, FABRIC = 1, 2, 4, 5, 8


@pytest.fixture(scope="module")
def running_node(tmp_path_factory):
    tenants = tmp_path_factory.mktemp("node") / "tenants"
    tenants.write_text(f"first {SECRETS['first'].hex()} 1M\nsecond {SECRETS['second'].hex()}\n")
    with Node("4M", tenants=tenants, abandon_after="1s") as node:
        yield node


@pytest.fixture
def node(running_node):
    wait_until(lambda: running_node.metric("sessions") == 0)
    return running_node


@contextlib.contextmanager
def joined(node, name, **hello):
    with Session(node.port, name, SECRETS[name], **hello) as session:
        yield session
        with contextlib.suppress(OSError):
            session.leave()


@pytest.fixture
def bystander(node):
    """Whatever the test does, this tenant's connections and bytes must outlive it."""
    with joined(node, "second") as session, session.channel() as channel:
        address, _, key, _ = session.ask(PAGE)
        channel.write(key, address, b"mine" * 1024)
        yield session
        assert channel.read(key, address, PAGE) == b"mine" * 1024
        assert session.available() > 0


def is_turned_away(node, ticket):
    with Connection(node.port) as connection:
        connection.socket.sendall(ticket)
        return connection.until_closed() == b""


def test_sizes_are_negotiated(node):
    with joined(node, "first", transfer_bytes=1 << 30, channels=999) as session:
        assert (session.transfer_bytes, session.channels, session.quota) == (64 * KIB, 34, MIB)
    with joined(node, "first", transfer_bytes=100, channels=1) as session, session.channel() as channel:
        assert (session.transfer_bytes, session.channels) == (100, 1)
        assert is_turned_away(node, session.ticket(channel=1))
        address, _, key, _ = session.ask(PAGE)
        assert channel.read(key, address, 100) == bytes(100)
        assert channel.request(wire.READ, key, address, 101) == wire.BAD_REQUEST


def test_another_version_is_told_so(node):
    with Connection(node.port) as connection:
        connection.socket.sendall(frame(wire.HELLO, b"", version=2))
        assert connection.receive_message()[:2] == (wire.REFUSAL, struct.pack("<Q", OTHER_VERSION))


@pytest.mark.parametrize(
    ("name", "secret", "hello", "reason"),
    [
        ("first", SECRETS["second"], {}, WRONG_CREDENTIAL),
        ("nobody", SECRETS["first"], {}, WRONG_CREDENTIAL),
        ("", NO_TAG, {}, CREDENTIAL_NEEDED),
        ("first", SECRETS["first"], {"session": 7}, UNKNOWN_SESSION),
        ("first", SECRETS["first"], {"fabric": 2}, FABRIC),
    ],
    ids=["wrong_secret", "unknown_name", "no_credential", "unknown_session", "no_rdma"],
)
def test_refusals(node, name, secret, hello, reason):
    before = node.metric("refusals_total")
    with pytest.raises(RefusedError, match=str(reason)):
        Session(node.port, name, secret, **hello)
    assert node.metric("refusals_total") == before + 1


def test_a_quota_covers_all_of_a_tenants_sessions(node):
    with joined(node, "first") as one, joined(node, "first") as two, joined(node, "second") as other:
        assert one.ask(256 * KIB, 3)[1] == 768 * KIB
        assert two.ask(256 * KIB, 2**60)[1] == 256 * KIB
        assert two.ask(PAGE)[1::2] == (0, QUOTA)
        assert other.ask(MIB, 9)[1] == 3 * MIB
        assert other.ask(PAGE)[1::2] == (0, SPACE)
        assert node.metric("tenant_held_bytes", "first") == MIB


def test_a_tenant_reaches_only_its_own_memory(node, bystander):
    with joined(node, "first") as session:
        with session.channel() as channel:
            assert channel.request(wire.READ, 0, 0, 4) == wire.ACCESS_ERROR
        address, size, key, _ = session.ask(PAGE)
        for place in [(key, address + size - 3), (key, 2**64 - 2), (key + 1, address), (2**32 - 1, address)]:
            for operation, data in [(wire.READ, b""), (wire.WRITE, b"ours")]:
                with session.channel() as channel:
                    assert channel.request(operation, *place, 4, data) == wire.ACCESS_ERROR
                    assert channel.until_closed() == b""
        assert is_turned_away(node, session.ticket(session=bystander.id))
    with pytest.raises(RefusedError, match=str(UNKNOWN_SESSION)):
        Session(node.port, "first", SECRETS["first"], session=bystander.id)


def test_a_ticket_works_once_and_only_until_the_session_is_resumed(node):
    with Session(node.port, "first", SECRETS["first"]) as old:
        address, _, key, _ = old.ask(PAGE)
        used, unused = old.ticket(), old.ticket()
        with old.channel(used) as channel:
            assert is_turned_away(node, used)
            channel.write(key, address, b"kept")
            with joined(node, "first", session=old.id) as new, new.channel() as fresh:
                assert channel.until_closed() == old.until_closed() == b""
                assert is_turned_away(node, unused)
                assert fresh.read(key, address, 4) == b"kept"


def test_a_handshake_that_was_held_up_does_not_undo_a_later_one(node):
    tenant = (node.port, "first", SECRETS["first"])
    with Session(*tenant) as old, contextlib.ExitStack() as stack:
        address, _, key, _ = old.ask(PAGE)
        later = []

        def resume_meanwhile():
            session = stack.enter_context(joined(node, "first", session=old.id))
            later.append(stack.enter_context(session.channel()))

        with pytest.raises(ConnectionResetError):
            Session(*tenant, before_proof=resume_meanwhile, session=old.id)
        later[0].write(key, address, b"kept")
        assert later[0].read(key, address, 4) == b"kept"


@pytest.mark.parametrize("backed", [False, True])
@pytest.mark.parametrize("leaves", [True, False])
def test_memory_comes_back_zeroed(leaves, backed, tmp_path):
    with Node("2M", abandon_after="1s", **({"backing": tmp_path / "pool"} if backed else {})) as node:
        for _ in range(2):
            wait_until(lambda: node.metric("free_bytes") == 2 * MIB)
            with Session(node.port, transfer_bytes=64 * KIB) as session, session.channel() as channel:
                address, size, key, _ = session.ask(2 * MIB)
                assert size == 2 * MIB
                for at in range(address, address + size, 64 * KIB):
                    assert channel.read(key, at, 64 * KIB) == bytes(64 * KIB)
                    channel.write(key, at, b"\xa5" * 64 * KIB)
                if leaves:
                    session.leave()
        assert (node.metric("sessions_abandoned_total") == 0) == leaves


HELLO = frame(wire.HELLO, wire.hello_body("first")) + NO_TAG
BAD_OPENINGS = {
    "short": HELLO[:50],
    "undersized": frame(wire.HELLO, b"x") + NO_TAG,
    "oversized": frame(wire.HELLO, bytes(255)) + NO_TAG,
    "unknown_type": frame(99, bytes(8)) + NO_TAG,
    "out_of_turn": frame(wire.PING, bytes(8)) + NO_TAG,
    "endless_name": frame(wire.HELLO, wire.hello_body("x" * 64)) + NO_TAG,
    "garbage": random.Random(1).randbytes(4096),
    "http": b"GET / HTTP/1.1\r\n\r\n",
}


@pytest.mark.parametrize("opening", BAD_OPENINGS)
def test_a_bad_opening_costs_only_its_connection(node, bystander, opening):
    with Connection(node.port) as connection:
        connection.socket.sendall(BAD_OPENINGS[opening])
        if opening == "short":
            connection.socket.shutdown(socket.SHUT_WR)
        assert connection.until_closed() == b""


BAD_MESSAGES = {
    "untagged": lambda session: frame(wire.PING, bytes(8)) + NO_TAG,
    "one_was_dropped": lambda session: [session.signed(wire.PING, bytes(8)) for _ in range(2)][1],
    "oversized": lambda session: session.signed(wire.PING, bytes(200)),
    "a_nodes": lambda session: session.signed(wire.STATUS, bytes(16)),
    "no_whole_page": lambda session: session.signed(wire.ASK, struct.pack("<QQ", 100, 1)),
    "empty_units": lambda session: session.signed(wire.ASK, struct.pack("<QQ", 0, 1)),
}


@pytest.mark.parametrize("message", BAD_MESSAGES)
def test_a_bad_control_message_costs_only_its_connection(node, bystander, message):
    before = node.metric("bad_messages_total")
    with Session(node.port, "first", SECRETS["first"]) as session:
        session.socket.sendall(BAD_MESSAGES[message](session))
        assert session.until_closed() == b""
    with joined(node, "first", session=session.id):
        assert node.metric("bad_messages_total") == before + 1


@pytest.mark.parametrize(
    ("operation", "serial", "length"),
    [(9, 0, 8), (wire.READ, 1, 8), (wire.READ, 0, 0), (wire.WRITE, 0, 2**32 - 1)],
    ids=["unknown", "out_of_order", "empty", "oversized"],
)
def test_a_bad_request_costs_only_its_connection(node, bystander, operation, serial, length):
    with joined(node, "first") as session, session.channel() as bad:
        address, _, key, _ = session.ask(PAGE)
        bad.socket.sendall(struct.pack("<IIIIQ", operation, serial, key, length, address))
        assert bad.until_closed() == struct.pack("<II", 0, wire.BAD_REQUEST)
        with session.channel() as good:
            assert good.read(key, address, 8) == bytes(8)


def test_a_write_that_is_cut_short_changes_nothing(node):
    with joined(node, "first") as session, session.channel() as cut:
        address, _, key, _ = session.ask(PAGE)
        cut.socket.sendall(struct.pack("<IIIIQ", wire.WRITE, 0, key, PAGE, address) + b"half")
        cut.socket.shutdown(socket.SHUT_WR)
        assert cut.until_closed() == b""
        with session.channel() as channel:
            assert channel.read(key, address, 4) == bytes(4)


def test_idle_strangers_do_not_lock_tenants_out(node, bystander):
    with contextlib.ExitStack() as stack:
        strangers = [stack.enter_context(Connection(node.port)) for _ in range(600)]
        with joined(node, "first") as session:
            assert session.available() == MIB
        assert strangers[0].until_closed() == b""
