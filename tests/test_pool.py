"""Pools, against a real etcd."""

import base64
import contextlib
import http.server
import json
import os
import random
import re
import shutil
import signal
import socket
import tempfile
import threading
import time
import urllib.request

import pytest

from farseal.units import MIB
from helpers import PAGE, program, run_farseal
from memnodes import SECRET, Node, Process, Tenant, closed_port, wait_until, wait_until_protected

LEASE_SECONDS = 5
PAGES = 4 * MIB // PAGE


def to_base64(text):
    return base64.b64encode(text.encode()).decode()


def entry(url, free_bytes=MIB, **others):
    return json.dumps({"format": 1, "url": url, "free_bytes": free_bytes, **others})


class Etcd:
    """One member, on a loopback address of its own, so that its ports stay free while it is down."""

    def __init__(self):
        self.host = "127." + ".".join(str(random.SystemRandom().randrange(2, 255)) for _ in range(3))
        self.address = f"{self.host}:2379"
        self._data = tempfile.mkdtemp(prefix="farseal-etcd-")
        self.server = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._data)

    def start(self, empty=False):
        if empty:
            shutil.rmtree(f"{self._data}/etcd")
        clients, peers = f"http://{self.address}", f"http://{self.host}:2380"
        options = {
            "data-dir": f"{self._data}/etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "heartbeat-interval": 10,
            "election-timeout": 100,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        self.server = Process(["etcd", "--unsafe-no-fsync", *flags], env={"PATH": os.environ["PATH"]})
        wait_until(self._answers)

    def _answers(self):
        assert self.server.process.poll() is None, self.server.errors()
        with contextlib.suppress(OSError):
            return "ready to serve" in self.server.errors() and self.call("kv/range", key=to_base64("any"))

    def kill(self):
        self.server.__exit__()

    def call(self, method, **request):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.address}/v3/{method}", json.dumps(request).encode(), 30) as answer:
            return json.load(answer)


class Pool:
    def __init__(self, etcd, name="default"):
        self.etcd, self.name = etcd, name
        self.url = f"etcd://{etcd.address}/{name}"
        self._prefix = f"/farseal/pools/{name}/nodes/"

    def node(self, **options):
        return Node(pool=self.url, **options)

    def put(self, key, value):
        self.etcd.call("kv/put", key=to_base64(self._prefix + key), value=to_base64(value))

    def records(self):
        """As etcd gives them, by the URL in their keys."""
        found = self.etcd.call(
            "kv/range", key=to_base64(self._prefix), range_end=to_base64(self._prefix[:-1] + "0")
        )
        return {
            base64.b64decode(record["key"]).decode().removeprefix(self._prefix): record
            for record in found.get("kvs", [])
        }

    def value(self, url):
        return json.loads(base64.b64decode(self.records()[url]["value"]))


@pytest.fixture(scope="module")
def etcd():
    with Etcd() as server:
        yield server


@pytest.fixture
def pool(etcd, request):
    return Pool(etcd, re.sub(r"\W", "-", request.node.name))


@pytest.fixture(scope="module")
def standing(etcd):
    """The one node of the default pool."""
    with Node(pool=f"etcd://{etcd.host}") as node:
        yield node


def check_paging(tenant, pages=PAGES):
    tenant.fill(pages)
    tenant.do("check", 1)
    assert tenant.counter("fetches") >= pages // 2


def wait_for_fetches(*nodes):
    before = [node.metric("tenant_read_bytes_total") for node in nodes]
    for node, read_bytes in zip(nodes, before, strict=True):
        wait_until(lambda n=node, least=read_bytes + MIB: n.metric("tenant_read_bytes_total") > least)


def test_a_node_is_listed_under_a_lease_with_its_free_space_until_it_stops(pool):
    with pool.node(size="16M") as node:
        record = pool.records()[node.url]
        assert pool.value(node.url) == {"format": 1, "url": node.url, "free_bytes": 16 * MIB}
        lease = pool.etcd.call("lease/timetolive", ID=record["lease"])
        assert int(lease["grantedTTL"]) == LEASE_SECONDS

        with Tenant([pool.url]) as tenant:
            check_paging(tenant)
            wait_until(lambda: pool.value(node.url)["free_bytes"] == 16 * MIB - node.held() < 13 * MIB)
        assert pool.records()[node.url]["lease"] == record["lease"]
        assert node.stop() == 0
        assert not pool.records()


def test_a_dead_or_frozen_nodes_entry_ends_with_its_lease_and_a_live_ones_is_not_rewritten(pool):
    with pool.node() as live, pool.node() as frozen, pool.node() as dead:
        before = pool.records()
        dead.kill()
        frozen.freeze()
        assert pool.records() == before
        wait_until(lambda: pool.records().keys() == {live.url}, 3 * LEASE_SECONDS)
        assert pool.records()[live.url] == before[live.url]
        frozen.thaw()
        wait_until(lambda: frozen.url in pool.records())


def test_a_draining_node_leaves_the_list_and_ends_when_another_appears(pool):
    with pool.node() as old, Tenant([pool.url]) as tenant:
        tenant.fill(PAGES)
        old.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: not pool.records())
        tenant.do("check", 1)
        with pool.node():
            assert old.process.wait(60) == 0
            tenant.do("check", 1)


def test_a_new_node_takes_what_the_first_has_no_room_for(pool):
    with pool.node(size="6M") as first, Tenant([pool.url]) as tenant:
        check_paging(tenant)
        with pool.node() as second:
            wait_until(lambda: tenant.counter("memory_nodes") == 2)
            check_paging(tenant, 3 * PAGES)
            assert first.held() + second.held() > 15 * MIB


def test_lost_copies_are_rebuilt_on_a_new_node(pool):
    with pool.node() as first, pool.node() as second, Tenant([pool.url], replicas=2) as tenant:
        tenant.fill(PAGES)
        wait_until_protected(tenant.counter)
        first.kill()
        wait_until(lambda: tenant.counter("unprotected_bytes"))
        with pool.node():
            tenant.wait_for_rebuild()
            second.kill()
            tenant.do("check", 1)


def test_paging_goes_on_while_etcd_is_dead_and_nodes_return_to_an_empty_one():
    with Etcd() as etcd, (pool := Pool(etcd)).node() as node, Tenant([pool.url]) as tenant:
        with tenant.churning(PAGES):
            etcd.kill()
            wait_until(lambda: all("lost the pool" in each.errors() for each in (node, tenant)))
            wait_for_fetches(node)
            etcd.start(empty=True)
            wait_until(lambda: node.url in pool.records(), LEASE_SECONDS)
            wait_until(lambda: all("is back" in each.errors() for each in (node, tenant)))
            wait_for_fetches(node)
        for each in (node, tenant):
            lost, back = each.errors().splitlines()
            assert f"lost the pool {pool.url}, and going on without it: {etcd.address}: " in lost
            assert back.endswith(f"the pool {pool.url} is back")
        assert tenant.counter("nodes_lost") == tenant.counter("reconnects") == 0


def test_paging_goes_on_while_etcd_is_frozen_and_new_nodes_are_found_afterwards():
    with Etcd() as etcd, (pool := Pool(etcd)).node() as node, Tenant([pool.url]) as tenant:
        with tenant.churning(PAGES):
            etcd.server.freeze()
            wait_until(lambda: f"{etcd.address}: no answer" in tenant.errors())
            wait_for_fetches(node)
            etcd.server.thaw()
        with pool.node():
            wait_until(lambda: tenant.counter("memory_nodes") == 2)
        assert tenant.errors().count("lost the pool") == 1


@pytest.mark.long
def test_an_entry_outlasts_a_restart_of_etcd_with_its_data():
    with Etcd() as etcd, (pool := Pool(etcd)).node() as node:
        before = pool.records()
        etcd.kill()
        wait_until(lambda: "lost the pool" in node.errors())
        etcd.start()
        wait_until(lambda: "is back" in node.errors())  # so it has renewed its lease, or taken another
        assert pool.records() == before != {}


@pytest.mark.long
def test_a_frozen_etcd_holds_up_neither_a_programs_end_nor_a_nodes():
    with Etcd() as etcd, (pool := Pool(etcd)).node() as node, Tenant([pool.url]) as tenant:
        check_paging(tenant)
        etcd.server.freeze()
        time.sleep(1.1)  # so that each has a request under way
        tenant.leave()
        assert node.stop() == 0
        assert "stays listed until its lease ends" in node.errors()


def test_a_node_whose_entry_has_gone_is_still_used(pool, standing):
    pool.put("node", entry(standing.url))
    with Tenant([pool.url]) as tenant, pool.node():
        tenant.fill(PAGES)
        pool.put("node", "")
        with pool.node():
            wait_until(lambda: tenant.counter("memory_nodes") == 3)
            tenant.do("check", 1)
            assert tenant.counter("nodes_lost") == 0


def test_the_default_port_and_name_and_no_proxy(etcd, standing):
    assert Pool(etcd, "default").records().keys() == {standing.url}
    with closed_port() as proxy:
        prefix = ["env", f"http_proxy=http://{proxy}", f"ALL_PROXY=http://{proxy}", "no_proxy=", "NO_PROXY="]
        with Tenant([f"etcd://{etcd.host}/"], prefix=prefix) as tenant:
            check_paging(tenant)


@pytest.mark.usefixtures("standing")
def test_members_that_refuse_or_are_silent_are_passed_over(etcd):
    with closed_port() as refusing, socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"etcd://{refusing},127.0.0.1:{silent.getsockname()[1]},{etcd.address}"
        with Tenant([url], timeout=3) as tenant:
            check_paging(tenant)
            assert tenant.errors() == ""


def test_a_node_lists_the_address_that_it_advertises(pool):
    with closed_port() as address, pool.node(advertise=f"tcp://{address}"):
        assert pool.records().keys() == {f"tcp://{address}"}
        with Tenant([pool.url]) as tenant:
            expected = f"no memory node that can be used; memory node tcp://{address} cannot be used: "
            assert expected in tenant.refusal()


def test_a_listed_node_must_know_the_tenants_secret(pool, standing, tmp_path):
    (credential := tmp_path / "credential").write_text(f"search {SECRET}\n")
    pool.put("stranger", entry(standing.url, 1 << 40))
    with pool.node(tenants=credential) as node, Tenant([pool.url], credential=credential) as tenant:
        check_paging(tenant)
        assert tenant.counter("memory_nodes") == 1
        assert node.held() >= 3 * MIB
        assert tenant.errors().count(f"{standing.url} cannot be used: authentication failed") == 1


def test_named_nodes_start_without_their_pool_and_its_nodes_come_later():
    with Etcd() as etcd, (pool := Pool(etcd)).node(), Node() as named:
        etcd.server.freeze()
        with Tenant([named, pool.url], timeout=600) as tenant:
            check_paging(tenant)
            assert (tenant.counter("memory_nodes"), tenant.counter("absent_nodes")) == (1, 1)
            etcd.server.thaw()
            wait_until(lambda: (tenant.counter("memory_nodes"), tenant.counter("absent_nodes")) == (2, 0))
            assert tenant.errors().splitlines() == [
                f"farseal: warning: starting without the pool {pool.url}: no answer yet",
                f"farseal: the pool {pool.url} has answered",
            ]


def test_too_few_nodes_beside_a_pool_that_is_down_names_both(standing):
    with (
        closed_port() as address,
        closed_port() as node,
        Tenant([standing, f"tcp://{node}", f"etcd://{address}"], replicas=2, timeout=1) as tenant,
    ):
        refusal = tenant.refusal()
    assert f"1 can be used; cannot reach the pool etcd://{address}: " in refusal
    assert f"tcp://{node} cannot be used: Connection refused" in refusal


def test_a_pool_stands_in_for_a_named_node_that_is_down(etcd, standing):
    with closed_port() as address, Tenant([f"tcp://{address}", f"etcd://{etcd.host}"]) as tenant:
        check_paging(tenant)
        assert standing.held() >= 3 * MIB
        assert tenant.errors().count(f"{address} cannot be used") == 1


def test_junk_is_skipped(pool, standing):
    good = entry(standing.url)
    junk = [
        "",
        "\0\xff",
        "[" * 1000,
        "null",
        f"[{good}]",
        good[:-1],
        good.replace('"format": 1', '"format": 2'),
        good.replace('"format": 1', '"format": "1"'),
        json.dumps({"format": 1, "url": standing.url}),
        *(entry(standing.url, free_bytes) for free_bytes in (-1, 1.5, "1", None, 1 << 64)),
        *(entry(url) for url in ("", 7, "tcp://", "shm://", "tcp://127.0.0.1:99999", standing.url + "\x1b")),
        entry(standing.url, padding="x" * 1024),
    ]
    for number, value in enumerate(junk):
        pool.put(f"junk-{number}", value)
    with Tenant([pool.url]) as tenant:
        assert tenant.refusal() == f"farseal: the pool {pool.url} has no memory node that can be used\n"

    pool.put("once", entry(standing.url, rack="a member that readers ignore"))
    pool.put("twice", entry(standing.url.replace("127.0.0.1", "127.1"), 0))
    with Tenant([pool.url]) as tenant:
        check_paging(tenant)
    with Tenant([pool.url], replicas=2) as tenant:
        assert "--replicas 2 needs as many memory nodes, and 1 can be used" in tenant.refusal()


@pytest.mark.long
def test_only_the_first_1024_keys_are_read(pool, standing):
    pool.put("z", entry(standing.url))
    for number in range(1023):
        pool.put(f"{number:04}", "junk")
    with Tenant([pool.url]) as tenant:
        assert tenant.counter("memory_nodes") == 1
    pool.put("1023", "junk")
    with Tenant([pool.url]) as tenant:
        assert "has no memory node that can be used" in tenant.refusal()


@pytest.mark.usefixtures("standing")
def test_an_empty_pool_is_an_error(pool):
    result = run_farseal("boot", "--pool", pool.url, "--", program("pages-unikernel"))
    assert result.returncode == 1
    assert result.stderr.decode() == f"farseal: the pool {pool.url} has no memory node that can be used\n"


def test_no_etcd_is_an_error_for_a_compute_node():
    with closed_port() as address, Tenant([f"etcd://{address}"], timeout=0.5) as tenant:
        assert re.fullmatch(
            f"farseal: cannot reach the pool etcd://{address}: {address}: Could.* connect to server\n",
            tenant.refusal(),
        )


@pytest.mark.long
def test_no_etcd_is_an_error_for_a_memory_node():
    with closed_port() as address:
        result = run_farseal(
            "memnode", "--listen", "tcp://127.0.0.1:0", "--size", "2M", "--pool", f"etcd://{address}"
        )
    assert (result.returncode, result.stdout) == (1, b"")
    assert result.stderr.decode().startswith(f"farseal: cannot reach the pool etcd://{address}: ")


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, b"<html>", "the answer is not etcd's (HTTP status 200)"),
        (200, b"[" * 20000, "the answer is not etcd's (HTTP status 200)"),
        (503, b'{"message": "etcdserver: no leader"}', "etcdserver: no leader"),
        (503, b'{"message": "\\u001b[2J"}', "the answer is not etcd's (HTTP status 503)"),
        (200, b'{"header": {}}' + b" " * 4 * MIB, "the answer is too large"),
        (200, b'{"header": {}, "kvs": [7, {"value": "!"}]}', "has no memory node that can be used"),
    ],
    ids=["html", "nested", "error", "escape", "huge", "odd-records"],
)
def test_a_server_that_is_not_a_working_etcd(status, body, cause):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            with Tenant([f"etcd://127.0.0.1:{server.server_port}"], timeout=0.3) as tenant:
                assert tenant.refusal().endswith(f"{cause}\n")
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("", "'' is not a host"),
        ("{address},", "'' is not a host"),
        ("[{host}]", "is not a host"),
        ("{host}:0", "'0' is not a port"),
        ("{host}:65536", "'65536' is not a port"),
        ("{address}#x", "'2379#x' is not a port"),
        ("{address}/a/b", "a name has only letters, digits"),
    ],
)
def test_a_bad_url_is_explained(etcd, rest, cause):
    url = "etcd://" + rest.format(host=etcd.host, address=etcd.address)
    with Tenant([url]) as tenant:
        refusal = tenant.refusal()
    assert refusal.startswith(f"farseal: '{url}' is not a pool: ")
    assert cause in refusal


def test_the_command_refuses_a_bad_url(etcd):
    result = run_farseal("boot", "--pool", f"http://{etcd.address}", "--", program("pages-unikernel"))
    assert result.returncode == 2
    assert b"the scheme is wrong; the form is etcd://HOST[:PORT]" in result.stderr


def test_the_unikernel_pages_to_a_pool(etcd, standing, tmp_path):
    before = standing.metric("tenant_read_bytes_total")
    result = run_farseal(
        *("boot", "--pool", f"etcd://{etcd.host}", "--local", "2M", "--stats", tmp_path / "stats"),
        *("--", program("pages-unikernel")),
        input=f"map {PAGES} 0 fill 1 0 check 1 0\n".encode(),
    )
    assert (result.returncode, result.stdout) == (0, b"done\n" * 3), result.stderr
    fetches = json.loads((tmp_path / "stats").read_text())["fetches"]
    assert standing.metric("tenant_read_bytes_total") - before >= fetches * PAGE >= 2 * MIB


@pytest.mark.long
def test_a_sweep_with_two_copies_as_the_docs_show_it(pool, tmp_path):
    with pool.node() as first, pool.node() as second:
        words = "sweep --app rocksdb --host linux --replicas 2 --size 8M --rates 400 --duration 250ms"
        result = run_farseal(*words.split(), "--pool", pool.url, "--out", tmp_path)
        assert result.returncode == 0, result.stderr
        assert min(node.metric("tenant_written_bytes_total") for node in (first, second)) > 6 * MIB
    [point] = json.loads((tmp_path / "results.json").read_text())["points"]
    assert (point["wrong"], point["replicas"]) == (0, 2)
    assert point["fetches"] > point["completed"] / 2 > 0
