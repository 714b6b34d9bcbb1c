"""SMT on real sockets, and its commands. tests/native/smt has the protocol on a simulated network."""

import array
import contextlib
import json
import os
import re
import shlex
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP

from farseal import native
from farseal.errors import FarsealError
from farseal.smt import Endpoint, address_to_reach, make_certificates
from farseal_loadgen.smt_layers import IP_PROTOCOL, SMT, SMTRecord
from helpers import bench_report, require_feature, run_farseal
from memnodes import Process, wait_until
from smt_peers import Listening, echo_server, name_server, tapped
from test_node_networks import _OWN_USER, Host, NodeHost

SECRET = b"attack at dawn. "
PYTHON_PATH = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smt") / "trial"
    assert run_farseal("smt", "certs", folder).stdout.decode().split() == [
        f"{folder}/server.pem",
        f"{folder}/client.pem",
    ]
    return folder


@pytest.fixture
def client(certs):
    with Endpoint(certs / "client.pem", timeout=30) as endpoint:
        yield endpoint


def ticket_of(url, certs, *flags):
    result = run_farseal("smt", "ticket", url, "--identity", certs / "client.pem", *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


@pytest.mark.parametrize(
    ("host", "options"),
    [
        ("127.0.0.1", {}),
        ("[::1]", {"cipher": "aes-256-gcm"}),
        ("127.0.0.1", {"crypto": "rnic", "pad_to": 256}),
    ],
)
def test_many_rpcs_of_any_size_share_one_socket(certs, host, options):
    if "[" in host and not Path("/proc/net/if_inet6").exists():
        pytest.skip("this kernel has no IPv6")
    with (
        echo_server(certs, f"smt://{host}:0", **options) as url,
        Endpoint(certs / "client.pem", address_to_reach(url), **options) as client,
    ):
        session = client.connect(url)
        requests = [
            os.urandom(size) for size in (1 << 20, 0, 1372, 1373, 16378, 16379, *range(1, 90_000, 900))
        ]
        ids = [client.call(session, request) for request in requests]
        assert [client.wait(session, number) for number in ids] == requests
        assert client.peer(session) == "server"
        assert client.ask(session, array.array("I", [1, 2])) == b"\1\0\0\0\2\0\0\0"


def test_a_capture_shows_the_headers_and_no_plaintext(certs, client):
    with echo_server(certs) as url, tapped(url) as (relay, captured):
        session = client.connect(relay)
        assert client.ask(session, SECRET * 200) == SECRET * 200
    assert not any(word in datagram for datagram in captured for word in (SECRET[:8], b"client", b"server"))
    packets = [IP(bytes(IP() / UDP(sport=5000, dport=5001) / datagram))[SMT] for datagram in captured]
    assert {packet.session for packet in packets} == {session}
    request, response = (
        [p for p in packets if (p.type, p.content, p.from_server) == (1, 2, side)] for side in (0, 1)
    )
    assert {(p.id, p.offset, p.length) for p in request} == {(2, offset, 3228) for offset in (0, 1400, 2800)}
    assert (request[0][SMTRecord].type, request[0][SMTRecord].length) == (23, 3223)
    assert response[0].answers(request[0])
    assert IP(bytes(IP(proto=IP_PROTOCOL) / captured[0]))[SMT].summary().startswith("SMT data handshake 0")


@pytest.mark.parametrize(("scheme", "percent"), [("smt", 5), ("smt+ip", 5)])
def test_real_loss_between_namespaces(certs, scheme, percent):
    def peer(host, *addresses):
        arguments = f"pathlib.Path({str(certs)!r}), {scheme!r}, *{addresses}"
        script = f"import pathlib, smt_peers; smt_peers.main({arguments})"
        return Process([sys.executable, "-c", script], host.prefix, env=PYTHON_PATH)

    with (
        Host(options=_OWN_USER) as near,
        NodeHost(near, 0) as far,
        peer(far, f"{far.address}:7000") as server,
    ):
        assert server.read_line(), server.errors()
        with far.dropping(percent) as dropped, peer(near, "0.0.0.0:0", f"{far.address}:7000") as caller:
            assert caller.read_line() == "True\n", caller.errors()
            assert dropped() > 0


@pytest.mark.parametrize("forward_secret", [True, False])
def test_a_ticket_comes_from_a_file_however_it_was_saved(certs, client, tmp_path, forward_secret):
    with echo_server(certs) as url:
        text = ticket_of(url, certs)
        (file := tmp_path / "ticket").write_text(f"\ufeff  V=SMT1 {text[7:80]}\r\n{text[80:]} \r\n")
        client.prepare(file, forward_secret=forward_secret)
        file.rename(tmp_path / "moved")  # the first session needs it no more
        for source in (file, tmp_path / "moved"):
            assert (
                client.ask(client.connect(url, ticket=source, forward_secret=forward_secret), b"early")
                == b"early"
            )
    with echo_server(certs, url), pytest.raises(FarsealError, match="from another run of the server"):
        client.ask(client.connect(url, ticket=tmp_path / "moved"), b"early")


def test_or_from_a_pipe_in_pieces(certs, client):
    reading, writing = os.pipe2(os.O_DIRECT)  # where each write takes a read of its own
    with echo_server(certs) as url, open(reading, "rb"):
        text = client.fetch_ticket(url).encode()
        with open(writing, "wb", buffering=0) as pipe:
            pipe.writelines([text[:99], text[99:]])
        assert client.ask(client.connect(url, ticket=f"/dev/fd/{reading}"), b"early") == b"early"


def test_or_from_dns(certs, client):
    with echo_server(certs) as url:
        name, seconds, _, kind, *strings = shlex.split(ticket_of(url, certs, "--zone", "db.farseal.test"))
        assert (kind, int(seconds) < 1800, max(map(len, strings))) == ("TXT", True, 255)
        with name_server(name, ["v=spf1 -all"], strings) as port:
            assert (
                client.ask(client.connect(url, ticket=f"dns:{name}@127.0.0.1:{port}"), b"early") == b"early"
            )
            with pytest.raises(FarsealError, match=r"cannot look up the TXT record of other\.farseal\.test"):
                client.connect(url, ticket=f"dns:other.farseal.test@127.0.0.1:{port}")
            for wrong in (port + 65536, f"{port}x"):
                with pytest.raises(FarsealError, match="is not an IPv4 ADDRESS or ADDRESS:PORT"):
                    client.connect(url, ticket=f"dns:{name}@127.0.0.1:{wrong}")


def test_an_expired_ticket_is_refused(certs, client, tmp_path):
    with echo_server(certs, ticket_life=3) as url:
        (tmp_path / "ticket").write_text(client.fetch_ticket(url))
        time.sleep(3)
        with pytest.raises(FarsealError, match="the SMT-ticket expired"):
            client.connect(url, ticket=tmp_path / "ticket")


def test_a_restarted_server_is_named(certs):
    with Endpoint(certs / "client.pem", timeout=2) as client:
        with echo_server(certs) as url:
            client.wait(session := client.connect(url))
        with echo_server(certs, url):
            with pytest.raises(FarsealError, match="does not have the session"):
                client.ask(session, b"lost")
            assert client.ask(client.connect(url), b"again") == b"again"


def test_two_endpoints_cannot_take_one_port_of_the_ip_protocol(certs):
    endpoint = f"Endpoint({str(certs / 'server.pem')!r}, 'smt+ip://0.0.0.0:7000', serves=True)"
    script = f"from farseal.smt import Endpoint; first = {endpoint}; print('first', flush=True); {endpoint}"
    with (
        Host(options=_OWN_USER) as host,
        Process([sys.executable, "-c", script], host.prefix, env=PYTHON_PATH) as both,
    ):
        assert both.read_line() == "first\n", both.errors()
        assert both.process.wait(60) == 1
        assert "Address already in use" in both.errors()


def test_mistakes_are_errors(certs, client, tmp_path):
    (tmp_path / "junk").write_text("v=smt1 ****")
    (tmp_path / "long").write_text("v=smt1 AAAA".ljust(65537))
    url, identity = "smt://127.0.0.1:9", certs / "client.pem"
    for cause, mistake in {
        "is not an address": lambda: client.connect("smt://127.0.0.1"),
        "another kind of address": lambda: client.connect("smt+ip://127.0.0.1:9"),
        "not base64": lambda: client.connect(url, ticket=tmp_path / "junk"),
        "no SMT-ticket": lambda: client.connect(url, ticket=identity),
        "more than 65536 bytes": lambda: client.connect(url, ticket=tmp_path / "long"),
        "for a session with a ticket": lambda: client.connect(url, forward_secret=False),
        "nothing to wait for": lambda: client.wait(5, 2),
        "has ended, or never was": lambda: client.call(5, b""),
        "lacks the certificate of its root": lambda: Endpoint(certs / "root.pem"),
        "aes-128-gcm or aes-256-gcm": lambda: Endpoint(identity, cipher="rot13"),
        "from 1 s to an hour": lambda: Endpoint(identity, ticket_life=3601),
        "File exists": lambda: make_certificates(certs, "server"),
        "letters, digits": lambda: make_certificates(certs, "../up"),
    }.items():
        with pytest.raises(FarsealError, match=cause):
            mistake()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("serve array --listen smt://127.0.0.1:0", "needs --identity"),
        ("serve array --listen udp://127.0.0.1:0 --pad-to 64", "--pad-to needs an smt://"),
        ("serve array --listen smt+ip://127.0.0.1:0 --identity ID", "need --host linux"),
        ("sweep --app array --identity ID", "needs an smt://"),
        ("load smt://127.0.0.1:9 --app array --rate 1 --identity ID --no-forward-secrecy", "needs --ticket"),
        ("load smt://127.0.0.1:9 --app array --rate 1 --identity ID --pcap x", "are for udp://"),
        ("smt proxy --listen tcp://127.0.0.1:0 --to tcp://127.0.0.1:9", "one of --listen and --to"),
    ],
)
def test_usage_errors(certs, words, cause):
    result = run_farseal(*words.replace("ID", str(certs / "client.pem")).split())
    assert (result.returncode, cause in result.stderr.decode()) == (2, True)


@pytest.mark.parametrize("host", ["linux", "unikernel"])
@pytest.mark.long
@pytest.mark.alone
def test_rocksdb_is_served_over_it(certs, tmp_path, host):
    require_feature("rocksdb")
    data = ("--size", "4M")
    serve = ("serve", "rocksdb", "--host", host, *data, "--local", "3M", "--stats", tmp_path / "stats")
    with Listening(*serve, "--listen", "smt://127.0.0.1:0", "--identity", certs / "server.pem") as server:
        (tmp_path / "ticket").write_text(ticket_of(server.url, certs))
        load = (
            "--app",
            "rocksdb",
            *data,
            "--duration",
            "1s",
            "--identity",
            certs / "client.pem",
            "--out",
            tmp_path,
        )
        for command in (
            ("load", server.url, "--rate", "50"),
            (
                "sweep",
                "--target",
                server.url,
                "--rates",
                "30,60",
                "--ticket",
                tmp_path / "ticket",
                "--record-crypto",
                "rnic",
            ),
        ):
            result = run_farseal(*command, *load)
            assert result.returncode == 0, result.stderr
            for point in json.loads((tmp_path / "results.json").read_text())["points"]:
                assert (point["wrong"], point["target"], point["timestamp_source"]) == (
                    0,
                    server.url,
                    "transport",
                )
                assert point["completed"] == point["wire"]["samples"] > 0
        refused = run_farseal("load", server.url, "--rate", "1", *load, "--server-name", "other")
        assert (refused.returncode, b"is for server, and not for other" in refused.stderr) == (1, True)
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert json.loads((tmp_path / "stats").read_text())["fetches"] > 0


@contextlib.contextmanager
def proxied(certs, port):
    """Gives the entrance of a pair that leads to that port."""
    with contextlib.ExitStack() as stack:
        to = f"tcp://127.0.0.1:{port}"
        for listen, name in (("smt://127.0.0.1:0", "server"), ("tcp://127.0.0.1:0", "client")):
            proxy = stack.enter_context(
                Listening("smt", "proxy", "--listen", listen, "--to", to, "--identity", certs / f"{name}.pem")
            )
            to = proxy.url
        yield proxy
        proxy.process.terminate()
        assert proxy.process.wait(60) == 0


def test_the_proxy_keeps_half_closes_and_resets_apart(certs):
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as listener,
        proxied(certs, listener.getsockname()[1]) as proxy,
    ):

        def dial():
            return socket.create_connection(("127.0.0.1", proxy.port), timeout=30)

        with dial() as near, listener.accept()[0] as far:
            far.sendall(b"hi")
            far.shutdown(socket.SHUT_WR)
            assert (near.recv(9), near.recv(9)) == (b"hi", b"")
            near.sendall(b"upload")
            near.shutdown(socket.SHUT_WR)
            assert (far.recv(9), far.recv(9)) == (b"upload", b"")

        with dial() as near, listener.accept()[0] as far, contextlib.ExitStack() as stack:
            for _ in range(12):  # which the full backlog keeps waiting
                stack.enter_context(dial())
            far.sendall(b"alive")
            assert near.recv(9) == b"alive"
            far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            far.close()
            with pytest.raises(ConnectionResetError):
                near.recv(9)

        listener.close()
        with pytest.raises(ConnectionResetError), dial() as near:
            near.recv(9)
        assert "cannot reach its server" in proxy.errors()


@pytest.fixture
def redis_port(certs):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with Process(
        ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--loglevel", "warning"]
    ) as redis:
        wait_until(lambda: b"PONG" in redis_cli(port, "ping") or redis.process.poll())
        with proxied(certs, port) as proxy:
            yield proxy.port


def redis_cli(port, *words, given=b""):
    return subprocess.run(
        ["redis-cli", "-p", str(port), *words], input=given, capture_output=True, timeout=60, check=False
    ).stdout


def test_redis_benchmark_drives_redis_through_the_proxy(redis_port):
    with socket.create_connection(("127.0.0.1", redis_port), timeout=60) as subscriber:
        subscriber.sendall(b"subscribe news\r\n")
        assert b"news" in subscriber.recv(100)
        for flags in ("-n 10000 -c 20", "-n 4000 -P 8", "-n 200 -k 0"):
            subprocess.run(
                ["redis-benchmark", "-p", str(redis_port), "-q", "-t", "incr", *flags.split()],
                capture_output=True,
                timeout=120,
                check=True,
            )
        assert 14200 <= int(redis_cli(redis_port, "get", "counter:__rand_int__")) <= 14200 + 50 * 8
        assert redis_cli(redis_port, "publish", "news", "late") == b"1\n"
        assert b"late" in subscriber.recv(100)
    wait_until(lambda: b"connected_clients:1\r" in redis_cli(redis_port, "info", "clients"))

    value = os.urandom(3 << 20).hex().encode()
    assert redis_cli(redis_port, "-x", "set", "big", given=value) == b"OK\n"
    assert redis_cli(redis_port, "get", "big") == value + b"\n"


def test_the_manuals_c_example_runs(certs, tmp_path):
    root = Path(__file__).parent.parent
    (tmp_path / "client.c").write_text(
        re.search(r"```c\n(.*?)```", (root / "docs/smt.md").read_text(), re.S)[1]
    )
    flags = [
        f"-I{root}/include",
        f"-L{native.built('lib')}",
        f"-Wl,-rpath,{native.built('lib')}",
        "-lfarseal-smt",
    ]
    subprocess.run(["cc", "-Wall", "-Werror", "client.c", *flags], cwd=tmp_path, check=True)
    with echo_server(certs) as url:
        assert subprocess.check_output([tmp_path / "a.out", url], cwd=certs.parent, timeout=60) == b"hello\n"


@pytest.mark.long
@pytest.mark.longest
def test_the_benchmark_gives_its_cases():
    cases = bench_report("rpc")["cases"]
    for name in (
        "rate.smt",
        "rate.tls",
        "rtt.smt",
        "rtt.tls",
        "setup.0rtt",
        "setup.1rtt",
        "rate.tls_pipelined.8k",
    ):
        assert cases[name]["value"] > 0
