"""Attaching, changing and detaching gateways, and paging over tcp:// through them."""

import concurrent.futures
import itertools
import json
import os
import random
import signal
import socket
import subprocess
import threading

import pytest
from scapy.layers.inet import IP, UDP
from scapy.utils import checksum

import gateway_sites
from farseal import native
from gateway_sites import SECRET, ethernet, inside
from helpers import bench_report
from memnodes import SECRET as TENANT_SECRET
from memnodes import Node, Tenant
from sm4_oracle import Enc

NEW_SECRET = bytes(range(100, 116))


_ROCE = bytes(ethernet() / IP(src="10.1.0.2", dst="10.2.0.2") / UDP(dport=4791, chksum=0) / bytes(64))
_ROCE_BACK = bytes(ethernet(2) / IP(src="10.2.0.2", dst="10.1.0.2") / UDP(dport=4791, chksum=0) / bytes(64))


def roce(destination="10.2.0.2"):
    """Patched, since scapy takes seconds to build thousands."""
    header = _ROCE[14:24] + bytes(2) + _ROCE[26:30] + socket.inet_aton(destination)
    return _ROCE[:14] + header[:10] + checksum(header).to_bytes(2, "big") + header[12:] + _ROCE[34:]


def network_state(site):
    return site.gateway.run("ip -brief link | cut -d' ' -f1; tc qdisc; tc filter show dev wan egress")


@pytest.fixture
def sites(tmp_path):
    with gateway_sites.sites(tmp_path) as made:
        yield made


def test_a_bridge_is_refused_and_a_link_that_was_made_again_is_named(sites):
    site = sites.paris
    site.write()
    site.file.write_text(site.file.read_text().replace('"wan"', '"spare"'))
    site.gateway.run("ip link add spare type bridge")
    assert "name its port" in site.command("attach", site.file, status=1)
    remake = "ip link delete spare; ip link add spare type veth"
    site.gateway.run(remake)
    site.command("attach", site.file)
    site.gateway.run(remake)
    assert "crosses in the clear" in site.command("status", "spare", status=1)
    site.command("attach", site.file)
    assert site.gateway.run("ip -brief link | grep -c ^sm4in") == "1\n"


@pytest.mark.long
@pytest.mark.longest
def test_the_benchmark_gives_its_cases():
    gateway_sites.require_gateway()
    cases = bench_report("gateway")["cases"]
    names = ("gcm", "ctr", "pair", "pair_ctr", "dataplane", "serial", "gcrypt", "gcrypt_gcm", "plain")
    assert all(cases[name]["value"] > 0 for name in names)


def test_attach_status_and_a_clean_detach(sites):
    sites.bridge()
    before = network_state(sites.paris)
    for site in sites.both:
        site.write()
        assert site.command("attach", site.file).startswith(f"attached {site.name} on wan, protecting roce")
    on_link, arrived = sites.carry([roce()] * 3)
    assert roce() not in on_link
    assert arrived == [roce()] * 3

    assert sites.paris.command("attach", sites.paris.file).startswith("updated")
    status = json.loads(sites.paris.command("status", "wan", "--json"))
    assert (status["counters"]["encrypted"], status["counters"]["encrypted_bytes"]) == (3, 3 * 92)
    assert not any(status["dropped"].values())
    last_line = sites.berlin.command("status", "wan").splitlines()[-1]
    assert " ".join(last_line.split()) == "paris 1 0 3 gcm sending gcm"

    for site in sites.both:
        site.command("detach", "wan")
    assert network_state(sites.paris) == before
    assert sites.carry([roce()]) == ([roce()], [roce()])
    for verb in ("status", "detach"):
        assert sites.paris.command(verb, "wan", status=1) == "farseal: no gateway is attached to wan\n"


def test_a_detach_leaves_other_filters(sites):
    sites.paris.gateway.run(
        "tc qdisc add dev wan clsact; tc filter add dev wan egress bpf bytecode '1,6 0 0 0'"
    )
    before = network_state(sites.paris)
    sites.paris.attach()
    sites.paris.command("detach", "wan")
    assert network_state(sites.paris) == before


def test_a_failed_attach_leaves_nothing(sites):
    sites.paris.write()
    sites.paris.gateway.run("tc qdisc add dev wan ingress")
    before = network_state(sites.paris)
    assert "use `clsact` instead" in sites.paris.command("attach", sites.paris.file, status=1)
    assert network_state(sites.paris) == before
    for interface, cause in (("lo", "not an Ethernet interface"), ("wam", "no interface wam")):
        (file := sites.berlin.file).write_text(sites.paris.file.read_text().replace("wan", interface))
        assert cause in sites.paris.command("attach", file, status=1)


def test_the_loop_of_a_link_that_is_gone_can_be_removed(sites):
    sites.paris.attach()
    sites.paris.gateway.run("ip link delete wan")
    sites.paris.command("detach", "wan")
    assert "sm4" not in sites.paris.gateway.run("ip link")


def attach_until_signal(site, ending):
    """The signal comes in the middle of the change, from a stand-in for `tc` that then runs the real one."""
    stand_in = site.file.with_name("tc")
    stand_in.write_text(f'#!/bin/sh\nkill -{int(ending)} $PPID\nPATH=/usr/sbin:/sbin:/usr/bin exec tc "$@"\n')
    stand_in.chmod(0o755)
    argv = [*site.gateway.prefix, native.built("bin/farseal"), "gateway", "attach", site.file]
    environment = {**os.environ, "PATH": f"{stand_in.parent}:{os.environ['PATH']}"}
    done = subprocess.run(argv, env=environment, capture_output=True, timeout=120, check=False)
    assert done.returncode in (-ending, 128 + ending), done.stderr


def test_an_interrupted_first_attach_leaves_nothing(sites):
    sites.paris.write()
    before = network_state(sites.paris)
    attach_until_signal(sites.paris, signal.SIGINT)
    assert network_state(sites.paris) == before
    attach_until_signal(sites.paris, signal.SIGKILL)
    sites.paris.command("detach", "wan")
    assert network_state(sites.paris) == before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_bad_file_or_an_ended_command_leaves_the_link_protected(sites, ending):
    sites.bridge()
    for site in sites.both:
        site.attach()
    attach_until_signal(sites.paris, ending)
    sites.paris.write(send_key=9)
    assert "peers.berlin.send_key: peer berlin has no key 9" in sites.paris.command(
        "attach", sites.paris.file, status=1
    )
    [seen], arrived = sites.carry([roce()])
    assert Enc.parse(seen).decrypt(SECRET, "paris", "berlin") == roce()[34:]
    assert arrived == [roce()]


def test_without_its_loop_a_gateway_sends_nothing_protected(sites):
    sites.bridge()
    sites.paris.attach()
    sites.paris.gateway.run("ip link delete sm4in$(ip -oneline link show wan | cut -d: -f1)")
    assert sites.carry([roce()]) == ([], [])
    assert "is down or gone" in sites.paris.status()["warnings"][0]
    sites.paris.attach()
    assert sites.paris.status()["warnings"] == []
    assert len(sites.carry([roce()])[0]) == 1


def test_the_largest_packet_on_a_link_with_a_larger_mtu(sites):
    sites.bridge()
    sites.middle.run("ip link set to1 mtu 65535; ip link set to2 mtu 65535")
    for site in sites.both:
        site.attach()
        site.host.run("ip link set wire mtu 65535")
        site.gateway.run("ip link set lan mtu 65535; ip link set wan mtu 65535")
        assert "changed from 9000 to 65535" in site.status()["warnings"][0]
        site.attach()
    largest = sites.paris.status()["largest_packet"]
    headers = ethernet() / IP(src="10.1.0.2", dst="10.2.0.2") / UDP(dport=4791)
    fits, too_large = (bytes(headers / bytes(size - 28)) for size in (largest, largest + 1))
    assert largest == 16000 - 60
    assert sites.carry([fits, too_large])[1] == [fits]
    assert sites.paris.drops() == {"oversized": 1}


def test_keys_that_differ_deliver_nothing(sites):
    sites.bridge()
    sites.paris.attach()
    sites.berlin.attach({1: NEW_SECRET})
    assert sites.carry([roce()])[1] == []
    assert sites.berlin.drops() == {"wrong_key": 1}


def test_more_than_4096_keys_are_each_used(sites):
    sites.bridge()
    generator = random.Random(1)
    peers = {f"10.{100 + n // 256}.{n % 256}.1": generator.randbytes(16) for n in range(4096)}
    tables = (
        f'[peers.site{n}]\nnetworks = ["{address}"]\nkeys.{n + 1} = "{secret.hex()}"\n'
        for n, (address, secret) in enumerate(peers.items())
    )
    sites.paris.attach(more_peers="".join(tables))
    frames = [roce(address) for address in peers]
    on_link = [seen for at in range(0, 4096, 256) for seen in sites.carry(frames[at : at + 256])[0]]
    for n, (seen, secret) in enumerate(zip(on_link, peers.values(), strict=True)):
        assert Enc.parse(seen).decrypt(secret, "paris", f"site{n}") == frames[n][34:]
    assert len(sites.paris.status()["keys"]) == 4097

    many = {label: generator.randbytes(16) for label in range(1, 5001)}
    sites.berlin.attach(many)
    sites.paris.attach({5000: many[5000]}, 5000)
    assert sites.carry([roce()])[1] == [roce()]


def change_under_traffic(sites, steps):
    """Each step is Site.write's arguments, for one site and then the other. Returns the headers' starts."""
    is_done, template, starts = threading.Event(), roce(), set()

    def stream():
        """Always has packets on the way, but too few to fill a queue."""
        for number in itertools.count():
            for sender in (1, 2):
                headers = template[:-4] if sender == 1 else _ROCE_BACK[:-4]
                frames = [headers + (200 * number + at).to_bytes(4, "big") for at in range(200)]
                on_link, arrived = sites.carry(frames, sender)
                assert arrived == frames
                assert {seen[36:38] for seen in on_link} == {b"\x12\xba"}
                starts.update(seen[42:46] for seen in on_link)
            if is_done.is_set():
                return

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        streaming = thread.submit(stream)
        try:
            for step, site in itertools.product(steps, sites.both):
                site.attach(**step)
        finally:
            is_done.set()
        streaming.result()
    assert sites.paris.drops() == sites.berlin.drops() == {}
    return starts


def test_rotation_under_traffic_loses_no_packet(sites):
    sites.bridge()
    for site in sites.both:
        site.attach()
    both = {1: SECRET, 2: NEW_SECRET}
    steps = [
        {"keys": both, "top": "blocks = 2"},
        {"keys": both, "send_key": 2, "top": "blocks = 4"},
        {"keys": {2: NEW_SECRET}, "send_key": 2},
    ]
    assert {start[2:] for start in change_under_traffic(sites, steps)} == {b"\0\1", b"\0\2"}


def test_the_upgrade_from_ctr_loses_no_packet_and_sends_none_in_the_clear(sites):
    sites.bridge()
    for site in sites.both:
        site.attach(top='mode = "ctr"')
    steps = [{"top": 'mode = "ctr"\naccept = ["ctr", "gcm"]'}, {"top": 'accept = ["ctr", "gcm"]'}, {}]
    assert {start[0] for start in change_under_traffic(sites, steps)} == {1, 2}
    assert Enc.parse(sites.carry([roce()])[0][0]).version == 2


def test_a_gateway_of_another_release_is_replaced_in_place(sites):
    """Its stand-in is a filter in the gateway's place whose tables this release cannot read."""
    sites.bridge()
    for site in sites.both:
        site.attach(top='accept = ["ctr", "gcm"]')
    (source := sites.paris.file.with_name("other.c")).write_text(
        '__attribute__((section("tc"))) int pass_on(void* frame) { return -1; }'
    )
    sites.paris.gateway.run(
        f"clang -target bpf -O2 -c {source} -o {source}.o;"
        f"tc filter replace dev wan ingress protocol all pref 1 handle 0x534d34 bpf da obj {source}.o sec tc"
    )
    assert "replace it with `attach`" in sites.paris.command("status", "wan", status=1)
    assert sites.paris.command("attach", sites.paris.file).startswith("updated")
    assert sites.carry([roce()])[1] == [roce()]


def test_paging_over_tcp_through_routers_whose_link_has_no_mtu_to_spare(sites, tmp_path):
    sites.route()
    (credential := tmp_path / "tenant").write_text(f"a-tenant-of-paris {TENANT_SECRET}\n")
    for site in sites.both:
        other = 3 - site.number
        site.host.run("ip link set wire mtu 1500")
        site.gateway.run(
            f"ip link set wan mtu 1500; ip route change 10.{other}.0.0/16 via 192.0.2.{other} mtu 1440"
        )
        site.attach(top='protect = ["tcp:7100"]')
    with (
        Node(listen="tcp://10.2.0.2:7100", prefix=sites.berlin.host.prefix, tenants=credential) as node,
        Tenant([node], timeout=60, credential=credential, prefix=sites.paris.host.prefix) as tenant,
    ):
        tenant.fill(1024)
        tenant.do("check", 1)
        assert tenant.counter("fetches") >= 512
    for site in sites.both:
        frames = [frame for frame in site.link.drain() if frame[12:14] == b"\x08\0" and frame[26] == 10]
        assert sum(map(len, frames)) > 512 * 4096
        assert max(map(len, frames)) == 1514
        assert {(frame[23], frame[36:38]) for frame in frames} == {(socket.IPPROTO_UDP, b"\x12\xba")}
        assert site.drops() == {}


def test_a_gateway_protects_its_own_machines_sockets_and_keeps_their_priority(sites):
    sites.route()
    sites.paris.gateway.run(
        "tc qdisc add dev wan root handle 1: htb;tc class add dev wan classid 1:5 htb rate 1gbit quantum 9000"
    )
    for site in sites.both:
        site.attach()
    with (
        inside(sites.paris.gateway, socket.socket, socket.AF_INET, socket.SOCK_DGRAM) as sender,
        inside(sites.berlin.gateway, socket.socket, socket.AF_INET, socket.SOCK_DGRAM) as receiver,
    ):
        sender.bind(("10.1.0.1", 0))
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, 0x10005)
        receiver.bind(("10.2.0.1", 4791))
        receiver.settimeout(60)
        sender.sendto(b"from the gateway itself", receiver.getsockname())
        assert receiver.recv(100) == b"from the gateway itself"
    assert sites.berlin.status()["counters"]["decrypted"] == 1
    assert "bytes 1 pkt" in sites.paris.gateway.run("tc -statistics class show dev wan")


def test_without_privilege_the_error_says_so(sites):
    sites.paris.write()
    sites.paris.gateway.prefix += ["setpriv", "--bounding-set", "-net_admin"]
    error = sites.paris.command("attach", sites.paris.file, status=1)
    assert error == "farseal: the gateway needs CAP_NET_ADMIN: run it as root\n"
