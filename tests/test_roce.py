"""The kernel's RoCEv2 on a machine of its own, against Linux's Soft-RoCE in another guest."""

import re
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether
from scapy.utils import checksum

import linux_guest
from farseal import native
from farseal.guests import soft_roce
from farseal.guests.qemu import QEMU
from farseal.image import Image
from guests import Machine, Pages, free_port, sweep_rocksdb
from helpers import program, require_feature, run_farseal
from memnodes import SECRET, wait_until
from roce_link import DISCONNECT, READY, REPLY, REQUEST, WRITES, Link
from test_conformance import GROUPS, assert_conforms, behaviours

pytestmark = [pytest.mark.alone, pytest.mark.long, pytest.mark.timeout(900)]

PATIENCE = 400
VIRTIO = "virtio-net-pci"
OFF_LINK = "10.8.0.1"  # the Linux guest has it too, but does not tell its MAC for it
COUNTERS = "/sys/class/infiniband/rxe0/ports/1/hw_counters"


@pytest.fixture(scope="module")
def linux(tmp_path_factory):
    """It also routes datagrams from this machine's `port` to port 7000 of the machine on its cable."""
    require_feature("rdma")
    linux_guest.require(rdma="iproute2")
    with tempfile.TemporaryDirectory() as sockets:  # whose paths must be short
        cable, port = soft_roce.Cable(0, Path(sockets, "cable")), free_port(socket.SOCK_DGRAM)
        forward = f"udp:127.0.0.1:{port}-{cable.other_address}:7000"
        user = f"user,id=user,net=10.9.0.0/16,host=10.9.255.2,hostfwd={forward}"
        nics = [*cable.linux_options(), "-netdev", user, "-device", f"{VIRTIO},netdev=user,romfile="]
        with linux_guest.booted(
            tmp_path_factory.mktemp("linux"), 1024, 1, qemu_options=[*nics, *soft_roce.KEEP_FENCES]
        ) as guest:
            guest.shell(
                f"""
                {cable.linux_script()}
                ip address add {OFF_LINK}/32 dev eth0
                cd /proc/sys/net
                echo 2 >ipv4/conf/eth0/arp_ignore
                echo 1 | tee ipv4/ip_forward ipv4/conf/eth1/proxy_arp ipv6/conf/eth1/disable_ipv6
                ip address add 10.9.255.1/24 dev eth1
                ip link set eth1 up
                """
            )
            guest.cable, guest.port, guest.credential = cable, port, guest.shared / "credential"
            guest.credential.touch(0o600)
            guest.credential.write_text(f"alice {SECRET}\n")
            yield guest


def start_node(linux):
    words = ["memnode", "--listen", "rdma://0.0.0.0:0", "--size", "512M", "--tenants", linux.credential]
    node = linux.start([native.built("bin/farseal").resolve(), *words])
    port = node.wait_for_output(r"listening on \S+:(\d+) ", PATIENCE)[1]
    node.url = f"rdma://{linux.cable.linux_address}:{port}"
    return node


@pytest.fixture(scope="module")
def node(linux):
    return start_node(linux)


@pytest.fixture
def link(linux, request):
    path = linux.cable.socket.with_name("link")
    with Link(linux.cable.socket, path, **getattr(request, "param", {})) as made:
        yield made
    path.unlink()


@pytest.fixture
def boot_iso(linux, node, tmp_path):
    def boot(nic, local, *argv, cpus=1):
        models = subprocess.check_output([QEMU, "-display", "none", "-nic", "model=help"], text=True)
        if nic not in models.split():
            pytest.skip(f"this QEMU has no {nic}")
        paging = ["--memnode", node.url, "--credential", linux.credential, "--local", local]
        network = ["--ip", f"{linux.cable.other_address}/24", "--gateway", linux.cable.linux_address]
        result = run_farseal("image", "--iso", "-o", tmp_path / "test.iso", *paging, *network, "--", *argv)
        assert result.returncode == 0, result.stderr
        return Machine(
            tmp_path / "test.iso", "-smp", cpus, *soft_roce.plug(linux.cable.socket, nic), nic=None
        )

    return boot


class PagesOnCable(Pages):
    def __init__(self, *options):
        Machine.__init__(self, None, *options, nic=None)


@pytest.fixture
def boot_pages(linux, link, tmp_path):
    image = tmp_path / "pages.img"
    image.write_bytes(Image.of_program([str(program("pages-unikernel"))]).pack())

    def boot(*nodes, line="", nic=VIRTIO, cpus=1):
        network = f"ip={linux.cable.other_address}/24 gateway={linux.cable.linux_address}"
        urls = ",".join(getattr(node, "url", node) for node in nodes)
        line = f"local=256k memnode={urls} credential=alice:{SECRET} {network} {line}"
        return PagesOnCable("-kernel", image, "-append", line, "-smp", cpus, *soft_roce.plug(link.path, nic))

    return boot


def counter(linux, name):
    return int(linux.shell(f"cat {COUNTERS}/{name}"))


def queue_pairs(linux):
    return linux.shell("rdma resource show qp").count("type RC")


def test_pages_go_by_roce_alone_and_scapy_agrees_with_every_icrc(linux, node, link, boot_pages):
    with boot_pages(node) as machine:
        machine.start(200)
        machine.do("fill 1 0")
        machine.do("check 1 0")
        moved = machine.counter("fetches") + machine.counter("writebacks")
        machine.leave()
    assert moved > 250
    assert len(link.recorded) > 5 * moved
    assert not any(b"SECRET!!" in frame.data for frame in link.recorded)
    assert len(link.messages(DISCONNECT)) >= len({frame.data[86:90] for frame in link.messages(READY)}) > 0
    wait_until(lambda: queue_pairs(linux) == 0)
    for frame in link.recorded:
        packet = Ether(frame.data)
        end = 14 + packet[IP].len
        assert packet[BTH].compute_icrc(b"") == frame.data[end - 4 : end]
        assert checksum(frame.data[14:34]) == 0


@pytest.mark.longest
def test_the_nodes_threads_sleep_through_the_reads(linux, node, boot_pages):
    def wakings():
        return sum(
            map(int, re.findall(r"\d+", linux.shell(f"grep -h ^voluntary /proc/{node.pid}/task/*/status")))
        )

    with boot_pages(node) as machine:
        machine.start(1000)
        machine.do("fill 1 0")
        machine.do("check 1 0")
        before, fetched_before = wakings(), machine.counter("fetches")
        for _ in range(3):
            machine.do("check 1 0")
        assert wakings() - before < (machine.counter("fetches") - fetched_before) / 4


@pytest.mark.longest
@pytest.mark.parametrize(("nic", "cpus"), [(VIRTIO, 1), ("e1000e", 2), ("igb", 1)])
def test_the_conformance_suite(linux, boot_iso, nic, cpus):
    before = counter(linux, "rcvd_pkts")
    with boot_iso(nic, "2M", program("conformance-dynamic"), *GROUPS, cpus=cpus) as machine:
        machine.expect("farseal: exit status", 800)
        first, *lines, last = machine.powered_off().splitlines()
    assert "rdma://" in first
    verdicts = "\n".join(line for line in lines if not line.startswith("farseal: "))
    result = subprocess.CompletedProcess(
        [], int(last.split()[-1]), verdicts.encode(), "\n".join(lines).encode()
    )
    assert_conforms(result, "dynamic", [name for group in GROUPS for name in behaviours(group)])
    assert counter(linux, "rcvd_pkts") - before > 10_000


@pytest.mark.longest
@pytest.mark.parametrize("nic", [VIRTIO, "e1000e"])
def test_rocksdb_can_be_swept(linux, boot_iso, nic, tmp_path):
    with boot_iso(nic, "12M", native.built("libexec/rocksdb-unikernel"), "--size", 16 << 20) as machine:
        machine.expect(f"listening on udp://{linux.cable.other_address}:7000", PATIENCE)
        before = counter(linux, "sent_pkts")
        answered = sweep_rocksdb(linux.port, [20, 40], tmp_path / "out")
    assert counter(linux, "sent_pkts") - before > answered / 2


@pytest.mark.longest
@pytest.mark.parametrize(
    ("link", "nic"),
    [
        ({"loss": 0.03}, VIRTIO),
        ({"duplication": 0.2}, "e1000e"),
        ({"delay": 0.05}, VIRTIO),
        ({"loss": 0.02, "duplication": 0.05, "delay": 0.02}, "e1000e"),
    ],
    ids=["loss", "duplication", "reordering", "all"],
    indirect=["link"],
)
def test_a_bad_link_costs_no_byte_and_no_connection(linux, node, link, nic, boot_pages):
    before = counter(linux, "duplicate_request")
    with boot_pages(node, nic=nic, cpus=2) as machine:
        machine.start(300)
        machine.type("churn 4 0\n")
        wait_until(lambda: len(link.recorded) > 10_000 or machine.process.poll() is not None, PATIENCE)
        machine.do("stop")
        assert machine.counter("reconnects") == 0
        machine.leave()
    assert counter(linux, "duplicate_request") - before > 50


@pytest.mark.longest
def test_each_message_of_a_connections_start_can_be_lost(node, link, boot_pages):
    lost = set()
    link.holds = lambda frame: frame.message not in lost and frame.message and not lost.add(frame.message)
    with boot_pages(node) as machine:
        machine.start(200)
        machine.do("fill 1 0")
        machine.do("check 1 0")
        assert machine.counter("reconnects") == 0
    assert lost >= {REQUEST, REPLY, READY}


@pytest.mark.longest
def test_a_broken_connection_is_made_again_and_its_writes_never_land(node, link, boot_pages):
    with boot_pages(node) as machine:
        machine.start(200)
        machine.do("fill 1 0")
        link.holds = lambda frame: frame.opcode in WRITES or link.held  # all, from the first write on
        machine.type("fill 2 0\n")
        wait_until(lambda: any(frame.message == REQUEST for frame in link.held), PATIENCE)
        # The node must close the old connection by itself, without being asked.
        link.holds = lambda frame: frame.message == DISCONNECT
        wait_until(lambda: machine.console().count("done\n") == 3, PATIENCE)
        machine.do("fill 3 0")
        assert link.held[0].opcode in WRITES
        for frame in [*link.held, *link.recorded[:2000]]:
            if frame.message != DISCONNECT:
                link.deliver(frame)
        machine.do("check 3 0")
        assert machine.counter("reconnects") > 0
        machine.leave()


@pytest.mark.longest
def test_with_two_copies_a_node_can_be_killed(linux, node, link, boot_pages):
    with start_node(linux) as doomed, boot_pages(doomed, node, line="replicas=2 timeout=20s") as machine:
        machine.start(600)
        machine.type("churn 2 0\n")
        wait_until(lambda: len(link.recorded) > 5_000, PATIENCE)
        doomed.kill()
        machine.do("stop")
        machine.expect(f"warning: memory node {doomed.url} ")
        machine.do("fill 1 0")
        machine.do("check 1 0")


@pytest.mark.longest
def test_a_node_can_be_behind_the_gateway(linux, node, boot_pages):
    with boot_pages(node.url.replace(linux.cable.linux_address, OFF_LINK)) as machine:
        machine.start(200)
        machine.do("fill 1 0")
        machine.do("check 1 0")


@pytest.mark.longest
def test_a_network_that_passes_no_roce_is_named(node, link, boot_pages):
    link.holds = lambda _frame: True
    with boot_pages(node, line="timeout=5s") as machine:
        output = machine.powered_off()
    assert f"{node.url}" in output
    assert "no answer over RDMA (RoCEv2, UDP port 4791)" in output
