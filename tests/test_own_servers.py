"""A workload file's load on UDP and TCP servers that are already up."""

import contextlib
import itertools
import re
import select
import socket
import struct
import subprocess
import threading
import time
import tracemalloc
from pathlib import Path

import pytest

from farseal_loadgen import generator as base_generator
from farseal_loadgen.errors import UnfitError
from farseal_loadgen.own import generator, reply_log, ways
from own_servers import each_line, reached, tcp_server, workload  # noqa: F401
from udp_servers import scripted

# ruff: noqa: F811

MS = 1_000_000
TCP = 'TRANSPORT = "tcp"\nREPLY_END = b"\\n"\n'


def assert_all_right(point):
    assert point["completed"] > 0
    assert (point["wrong"], point["stray_replies"]) == (0, 0)


def test_wrong_replies_count_in_their_class_and_the_first_is_shown(workload):
    own = workload("""
        CLASSES = ["good", "bad"]
        def request(random):
            return ("bad", b"spoil") if random.random() < 0.25 else ("good", b"%d" % random.getrandbits(40))
    """)
    with scripted(lambda asked: [asked.replace(b"spoil", b"spoilt")]) as url, reached(url, own) as load:
        point = load.measure(1000, 200 * MS)
    good, bad = point["classes"]["good"], point["classes"]["bad"]
    assert point["wrong"] == bad["wrong"] == bad["completed"] > 0
    assert good["wrong"] == 0 < good["completed"]
    assert load.first_wrong == "the reply to b'spoil' was b'spoilt'"


@contextlib.contextmanager
def unreliable_echo(fate):
    """`fate(n)` is after how many further requests the nth is answered, or None for never."""
    stop, due = threading.Event(), {}

    def serve():
        numbers = itertools.count()
        while not stop.is_set():
            if select.select([server], [], [], 0.02)[0]:
                asked, number = server.recvfrom(100), next(numbers)
                if (delay := fate(number)) is not None:
                    due.setdefault(number + delay, []).append(asked)
                for reply in due.pop(number, []):
                    server.sendto(*reply)

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield f"udp://127.0.0.1:{server.getsockname()[1]}"
        finally:
            stop.set()
            thread.join()


def test_late_and_lost_datagrams_are_blamed_on_no_other_request(workload, monkeypatch):
    """The late ones come after every socket could have been used several times, some in the next point."""
    monkeypatch.setattr(ways, "MOST_SOCKETS", 200)
    monkeypatch.setattr(base_generator, "_DRAIN_NS", 100 * MS)
    monkeypatch.setattr(base_generator, "_BACKLOG_PROBES", 2)
    fates = {20: 700, 40: None, 60: 3}
    with unreliable_echo(lambda number: fates.get(number % 100, 0)) as url, reached(url, workload()) as load:
        points = [load.measure(4000, 300 * MS) for _ in range(2)]
    for point in points:
        assert_all_right(point)
        assert point["lost"] > 0
    assert load.wrong_replies == 0


@pytest.mark.parametrize(("hold_seconds", "goes_on"), [(1000, False), (0, True)])
def test_a_lost_request_keeps_its_socket_until_it_is_old(workload, monkeypatch, hold_seconds, goes_on):
    monkeypatch.setattr(ways, "MOST_SOCKETS", 32)
    monkeypatch.setattr(ways, "HOLD_SECONDS", hold_seconds)
    with (
        unreliable_echo(lambda number: None if number > 16 and number % 4 == 0 else 0) as url,
        reached(url, workload()) as load,
    ):
        point = load.measure(1000, 300 * MS)
    assert (point["lost"] > 32) == goes_on
    assert goes_on or point["fell_behind"]


def test_a_second_copy_of_a_reply_is_a_stray(workload):
    with scripted(lambda asked: [asked, asked]) as url, reached(url, workload()) as load:
        point = load.measure(500, 200 * MS)
    assert point["wrong"] == 0 < point["stray_replies"]


def test_load_sends_each_request_once_before_any_other(workload, monkeypatch):
    monkeypatch.setattr(generator, "_LOAD_STEP_REQUESTS", 100)
    own, heard = workload("def load(): return (b'put %d' % key for key in range(250))"), []
    with scripted(heard=heard) as url, reached(url, own):
        asked = [datagram for datagram, _ in heard]
    assert sorted(asked[:250]) == sorted(b"put %d" % key for key in range(250))
    assert not any(each.startswith(b"put") for each in asked[250:])


def test_memory_is_bounded_and_every_reply_is_judged_when_replies_overrun_the_log(
    workload, monkeypatch, capsys
):
    monkeypatch.setattr(reply_log, "CAPACITY_BYTES", 128 << 10)
    monkeypatch.setattr(base_generator, "_RING_BYTES", 4 << 20)
    own = workload("""
        TRANSPORT = "tcp"
        REPLY_END = b"\\n"
        def request(random): return b"%d" % random.randrange(10) * 50_000 + b"\\n"
    """)
    with tcp_server(each_line(lambda line: line.replace(b"7", b"8"))) as url, reached(url, own) as load:
        tracemalloc.start()
        point = load.measure(1500, 600 * MS)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert point["scheduled"] * 50_000 > 2 * peak_bytes
    assert 0 < point["wrong"] < point["completed"] / 2
    assert capsys.readouterr().err.count("replies came faster than the check() of w.py") == 1


def in_two(connection, reply):
    connection.sendall(reply[:3])
    time.sleep(0.001)
    connection.sendall(reply[3:])


FRAMES = {
    "b'\\r\\n.\\r\\n'": lambda line: b"\r\n" + line + b"\r\n.\r\n",
    "40": lambda line: line.ljust(40),
    "Length(4)": lambda line: struct.pack(">I", len(line)) + line,
    "Length(2, at=1, order='little', plus=0)": lambda line: struct.pack("<cH", b"T", 3 + len(line)) + line,
    "lambda request: 2 * len(request)": lambda line: line * 2,
    "'http'": lambda line: b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(line), line),
    "ctypes.CDLL('./frames.so').reply_bytes": lambda line: bytes([len(line)]) + line,
}


@pytest.mark.parametrize("pipeline", [False, True])
@pytest.mark.parametrize("end", FRAMES)
def test_each_way_to_end_a_reply(workload, end, pipeline):
    if "frames.so" in end:
        Path("frames.c").write_text(
            "long reply_bytes(const char* input, unsigned long n) { return 1 + *input; }"
        )
        subprocess.run(["cc", "-shared", "frames.c", "-o", "frames.so"], check=True)
    own = workload(f"""
        import ctypes, test_own_servers
        from farseal.workload import Length
        TRANSPORT, REPLY_END, PIPELINE = "tcp", ({end}), {pipeline}
        def check(request, reply): return reply == test_own_servers.FRAMES[{end!r}](request)
    """)

    def converse(lines, connection):
        for line in lines:
            in_two(connection, FRAMES[end](line))

    with tcp_server(converse) as url, reached(url, own, connections=2) as load:
        assert_all_right(load.measure(2000, 30 * MS))
    assert load.wrong_replies == 0


@pytest.mark.parametrize("pipeline", [False, True])
def test_a_connection_has_one_request_at_a_time_unless_the_file_pipelines(workload, pipeline):
    most_at_once = [0]

    def converse(_lines, connection):
        while asked := connection.recv(1 << 16):
            most_at_once.append(asked.count(b"\n"))
            connection.sendall(asked)

    with tcp_server(converse) as url, reached(url, workload(f"{TCP}PIPELINE = {pipeline}")) as load:
        assert_all_right(load.measure(5000, 30 * MS))
    assert (max(most_at_once) > 1) == pipeline


def test_a_server_that_closes_after_each_reply(workload):
    own = workload(f"{TCP}REPLY_END = 'close'")
    with (
        tcp_server(lambda lines, connection: in_two(connection, lines.readline())) as url,
        reached(url, own) as load,
    ):
        assert_all_right(load.measure(500, 100 * MS))
    assert load.wrong_replies == 0


def test_each_connection_starts_with_the_hello(workload):
    def converse(lines, connection):
        if lines.readline() == b"password\n":
            connection.sendall(b"welcome\n")
            each_line(bytes)(lines, connection)

    with tcp_server(converse) as url, reached(url, workload(f"{TCP}HELLO = b'password\\n'")) as load:
        assert_all_right(load.measure(1000, 30 * MS))


def test_a_request_that_crosses_an_idle_timeout_is_sent_again_after_the_hello(workload):
    has_timed_out, ended = threading.Event(), []

    def converse(lines, connection):
        is_old = not has_timed_out.is_set()
        if lines.readline() == b"password\n":
            connection.sendall(b"welcome\n")
            for line in lines:
                if is_old and has_timed_out.is_set():
                    return ended.append(line)
                connection.sendall(line)

    own = workload(f"{TCP}HELLO = b'password\\n'")
    with tcp_server(converse) as url, reached(url, own) as load:
        has_timed_out.set()
        time.sleep(0.6)
        assert_all_right(load.measure(1000, 50 * MS))
    assert len(ended) == 4
    assert load.wrong_replies == 0


def test_a_tcp_server_that_listens_on_only_one_of_its_names_addresses(workload, monkeypatch):
    with tcp_server(each_line(bytes)) as url, socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        addresses = [not_listening.getsockname(), ("127.0.0.1", int(url.rpartition(":")[2]))]
        monkeypatch.setattr(
            socket,
            "getaddrinfo",
            lambda *_, type: [(socket.AF_INET, type, 0, "", each) for each in addresses],
        )
        with reached(url, workload(TCP)) as load:
            assert_all_right(load.measure(1000, 30 * MS))


def cut_short(lines, connection):
    connection.sendall(lines.readline()[:1])


@pytest.mark.parametrize(
    ("server", "lines", "message"),
    [
        (
            lambda: scripted(lambda _: [b"?"]),
            "",
            r"does not fit w\.py: none of its first \d+ replies.* was b'\?'",
        ),
        (
            lambda: scripted(lambda _: [b"full"]),
            "def load(): yield b'put'",
            r"did not take the data.*b'full'",
        ),
        (lambda: contextlib.nullcontext(closed_port()), "", "nothing listens there"),
        (lambda: tcp_server(each_line(lambda line: line * 2)), TCP, r"when no reply was due"),
        (lambda: tcp_server(each_line(bytes)), TCP + "REPLY_END = 'http'", r"does not fit REPLY_END"),
        (lambda: tcp_server(cut_short), TCP + "HELLO = b'hi\\n'", "had unanswered requests"),
        (lambda: tcp_server(cut_short), TCP + "check = lambda *_: True", r"connection then ended before"),
        (
            lambda: tcp_server(each_line(bytes)),
            TCP + "from farseal.workload import Length\nREPLY_END = Length(4)",
            r"has over 16 MiB",
        ),
    ],
)
def test_a_server_that_does_not_fit(workload, server, lines, message):
    with server() as url, pytest.raises(UnfitError, match=message), reached(url, workload(lines)):
        pass


def closed_port():
    with scripted() as url:
        return url


def test_a_server_whose_replies_never_end_or_never_come(workload, monkeypatch):
    monkeypatch.setattr(generator, "FIRST_ANSWER_SECONDS", 1)
    message = re.escape(r"sent b'\x00?', in which the REPLY_END of w.py found no end")
    with (
        tcp_server(each_line(lambda _: b"\0?")) as url,
        pytest.raises(UnfitError, match=message),
        reached(url, workload(TCP)),
    ):
        pass
    with (
        scripted(lambda _: []) as url,
        pytest.raises(UnfitError, match="may speak another protocol"),
        reached(url, workload()),
    ):
        pass
