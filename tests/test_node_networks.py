"""Partitions and packet loss, with the tenant and each memory node in a network namespace of its own."""

import contextlib
import os
import subprocess

import pytest

from memnodes import SECRET, Node, Process, Tenant, wait_until

PAGES = 1024
_ENVIRONMENT = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
_OWN_USER = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]


class Host(Process):
    """A namespace that lasts as long as this process."""

    def __init__(self, prefix=(), options=()):
        super().__init__(["unshare", "--net", *options, "sh", "-c", "echo made; exec cat"], prefix)
        if not self.read_line():
            pytest.skip(f"this user cannot make a network namespace: {self.errors()}")
        user = ["--user", "--preserve-credentials"] if _OWN_USER else []
        self.prefix = ["nsenter", "--target", str(self.process.pid), "--net", *user]
        self.run("ip link set lo up")

    def run(self, script):
        return subprocess.check_output([*self.prefix, "sh", "-ec", script], text=True, env=_ENVIRONMENT)


class NodeHost(Host):
    def __init__(self, compute, number):
        super().__init__(compute.prefix)
        self.address = f"10.77.{number}.2"
        compute.run(
            f"ip link add node{number} type veth peer name wire netns {self.process.pid};"
            f"ip address add 10.77.{number}.1/24 dev node{number}; ip link set node{number} up"
        )
        self.run(f"ip address add {self.address}/24 dev wire; ip link set wire up")

    def packets(self):
        return int(self.run("grep wire: /proc/net/dev").split(":")[1].split()[1])

    def wait_for_traffic(self):
        start = self.packets()
        wait_until(lambda: self.packets() > start + 1000)

    @contextlib.contextmanager
    def dropping(self, percent):
        """In both directions. Gives a function that counts the packets dropped."""
        rule = f"numgen random mod 1000 lt {percent * 10} counter drop" if percent < 100 else "counter drop"
        chains = (
            f"chain {way} {{ type filter hook {way} priority 0; {rule}; }};" for way in ("input", "output")
        )
        self.run(f"nft 'table ip loss {{ {' '.join(chains)} }}'")
        yield lambda: sum(map(int, self.run("nft list ruleset | grep -o 'packets [0-9]*'").split()[1::2]))
        self.run("nft delete table ip loss")


@pytest.fixture
def network(tmp_path):
    """Gives a function that starts nodes, and a tenant of them all."""
    (credential := tmp_path / "tenant").write_text(f"tester {SECRET}\n")
    with contextlib.ExitStack() as stack:

        def start(count, abandon_after="60s", **tenant):
            compute = stack.enter_context(Host(options=_OWN_USER))
            hosts = [stack.enter_context(NodeHost(compute, number)) for number in range(count)]
            for host in hosts:
                options = {"prefix": host.prefix, "tenants": credential, "abandon_after": abandon_after}
                host.node = stack.enter_context(Node(listen=f"tcp://{host.address}:7100", **options))
            group = [host.node for host in hosts]
            return hosts, stack.enter_context(
                Tenant(group, credential=credential, prefix=compute.prefix, **tenant)
            )

        yield start


def test_packet_loss_loses_nothing(network):
    [host], tenant = network(1, timeout=30)
    with tenant.churning(PAGES):
        host.wait_for_traffic()
        with host.dropping(5) as dropped:
            wait_until(lambda: dropped() >= 20)
    assert tenant.counter("nodes_lost") == tenant.counter("integrity_failures") == 0


def test_a_partition_that_heals_in_time_loses_nothing(network):
    [host], tenant = network(1, timeout=30)
    with tenant.churning(PAGES):
        host.wait_for_traffic()
        with host.dropping(100) as dropped:
            wait_until(lambda: dropped() >= 6)
        host.wait_for_traffic()
    assert tenant.counter("nodes_lost") == 0


def test_replicas_outlive_a_partition_and_then_the_other_node(network):
    hosts, tenant = network(2, replicas=2, timeout=2)
    with tenant.churning(PAGES):
        hosts[0].wait_for_traffic()
        with hosts[0].dropping(100):
            wait_until(lambda: f"{hosts[0].node.url} has been silent" in tenant.errors())
            hosts[1].wait_for_traffic()
        wait_until(lambda: "is back" in tenant.errors())
    tenant.wait_for_rebuild()
    with tenant.churning(PAGES):
        hosts[1].wait_for_traffic()
        hosts[1].node.kill()
        hosts[0].wait_for_traffic()
    assert tenant.counter("integrity_failures") == 0


def test_a_frozen_node_is_outlived(network):
    hosts, tenant = network(2, replicas=2, timeout=2)
    with tenant.churning(PAGES):
        hosts[0].wait_for_traffic()
        hosts[0].node.freeze()
        wait_until(lambda: hosts[0].node.url in tenant.errors())
        hosts[1].wait_for_traffic()


def test_a_lasting_partition_stops_the_program_and_frees_its_memory(network):
    [host], tenant = network(1, timeout=1, abandon_after="1s")
    tenant.fill(PAGES)
    with host.dropping(100):
        assert f"{host.node.url} has been silent" in tenant.last_words("check", 1, 0)
        wait_until(lambda: "reclaiming its memory" in host.node.errors())
