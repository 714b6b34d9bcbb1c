"""The paper's case study: Farseal pages over RDMA between two Soft-RoCE guests, through two gateways.

Also the gateway on Debian's own kernel, whose verifier may be stricter than this machine's.
"""

import contextlib
import json
import os
import socket

import pytest

import gateway_sites
import linux_guest
from farseal import native
from gateway_sites import SECRET
from helpers import require_feature
from sm4_oracle import Enc
from test_soft_roce import PAGES, PATIENCE, Tenant, farseal

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

READ_REQUEST, WRITE_FIRST = 12, 6


def start_guest(stack, site, folder):
    """On the site's LAN, and with no setting that it would not have without a gateway."""
    site.gateway.run("ip tuntap add guest mode tap; ip link set guest master bridge mtu 9000 up")
    (folder := folder / site.name).mkdir()
    guest = stack.enter_context(linux_guest.booted(folder, 1024, 1, site.gateway.prefix, "guest"))
    (guest.shared / "alice").write_text(f"alice {'a' * 32}\n")
    setup = f"""
        modprobe -a virtio_net rdma_rxe rdma_ucm
        ip link set eth0 address 02:00:00:00:00:0{site.number} up
        ip address add 10.{site.number}.0.2/8 dev eth0
        rdma link add rxe0 type rxe netdev eth0
        """
    return guest, guest.start(["sh", "-ec", setup])


@pytest.mark.longest
def test_paging_over_soft_roce_crosses_the_link_encrypted(tmp_path):
    require_feature("rdma")
    linux_guest.require(rdma="iproute2")
    if not os.path.exists("/dev/net/tun"):
        pytest.skip("the guests need /dev/net/tun")
    with gateway_sites.sites(tmp_path) as sites, contextlib.ExitStack() as stack:
        sites.bridge()
        for site in sites.both:
            site.attach()
        memory, setup = start_guest(stack, sites.berlin, tmp_path)
        assert setup.wait(PATIENCE) == 0, str(setup)
        node = farseal(memory, "memnode --listen rdma://10.2.0.2:7100 --size 64M --tenants alice")
        compute, setup = start_guest(stack, sites.paris, tmp_path)
        assert setup.wait(PATIENCE) == 0, str(setup)
        node.url = node.wait_for_output(r"listening on (\S+) ", PATIENCE)[1]

        with Tenant(compute, [node]) as tenant:
            for command in (f"map {PAGES} 0", "fill 1 0", "check 1 0"):
                tenant.do(command)
            assert tenant.counter("fetches") >= PAGES / 2
            assert tenant.counter("integrity_failures") == tenant.counter("reconnects") == 0

        opcodes = set()
        for near, far in (sites.both, sites.both[::-1]):
            datagrams = [
                frame
                for frame in near.link.drain()
                if frame[12:14] == b"\x08\0"
                and frame[23] == socket.IPPROTO_UDP
                and not gateway_sites.is_offer(frame)
            ]
            assert sum(map(len, datagrams)) > PAGES / 2 * 4096
            assert {int.from_bytes(frame[36:38], "big") for frame in datagrams} == {4794}
            inner = [Enc.parse(frame).decrypt(SECRET, near.name, far.name) for frame in datagrams]
            assert {int.from_bytes(packet[2:4], "big") for packet in inner} == {4791}
            opcodes |= {packet[8] for packet in inner}
            assert near.drops() == {}
        assert {READ_REQUEST, WRITE_FIRST} <= opcodes


@pytest.mark.longest
def test_debians_kernel_runs_the_gateway(tmp_path):
    gateway_sites.require_gateway()
    with linux_guest.booted(tmp_path, 1024, 1) as guest:
        for own, other in ((1, 2), (2, 1)):
            (guest.shared / f"{own}.toml").write_text(
                f'format = 1\nname = "site{own}"\ninterface = "wan{own}"\nprotect = ["all"]\n'
                f"blocks = {4 * own}\nrounds = 16\n"  # the most stack, of which this verifier allows less
                f'[peers.site{other}]\nnetworks = ["10.0.0.{other}"]\nkeys.1 = "{SECRET.hex()}"\n'
            )
        gateway = f"{native.built('bin/farseal').resolve()} gateway"
        status = guest.shell(
            f"""
            modprobe -a veth sch_ingress cls_bpf
            ip netns add far
            ip link add wan1 up type veth peer name wan2 netns far
            ip address add 10.0.0.1/24 dev wan1
            ip -n far address add 10.0.0.2/24 dev wan2
            ip -n far link set wan2 up
            {gateway} attach 1.toml >&2
            ip netns exec far {gateway} attach 2.toml >&2
            busybox ping -c 1 -s 1412 -W 60 10.0.0.2 >&2
            ip netns exec far {gateway} detach wan2 >&2
            ip netns exec far {gateway} attach 2.toml >&2
            for try in $(seq 30); do busybox ping -c 1 -s 1412 -W 1 10.0.0.2 >&2 && break; done
            {gateway} status wan1 --json
            """,
            PATIENCE,
        )
    counters = json.loads(status)["counters"]
    assert counters["decrypted_bytes"] == 1440 * counters["decrypted"]
    assert counters["encrypted"] > counters["decrypted"] >= 2  # after the restart, a ping fetched a ticket
    assert counters["offers_received"] >= 2
