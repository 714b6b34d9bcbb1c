"""The load generator against farseal serve, through two gateways, which encrypt only whole packets."""

import pytest

import gateway_sites
from farseal import native
from farseal.units import MIB
from farseal_loadgen import remote
from farseal_loadgen.address import Address
from farseal_loadgen.generator import PointOptions
from farseal_loadgen.workloads import WORKLOADS
from test_udp_threads import traced
from udp_servers import served

pytestmark = pytest.mark.alone


def burst(url):
    """So fast that requests come due together, and so short that no queue overflows."""
    workload = WORKLOADS["array"](MIB, 1)
    address = Address.parse(url)
    with remote.connect(native.library(), address, "array", workload, 1, PointOptions(0), threads=1) as load:
        return traced(load, 10**7, 10**4)


@pytest.mark.parametrize(("machine", "address"), [("host", "10.2.0.2"), ("gateway", "10.2.0.1")])
def test_segmented_sends_cross_as_encrypted_packets(machine, address, tmp_path):
    with gateway_sites.sites(tmp_path) as sites:
        sites.route()
        sites.paris.gateway.run("ip route change 10.2.0.0/16 via 192.0.2.2 src 10.1.0.1")
        for site in sites.both:
            site.attach(top='protect = ["udp:7000"]')
        near, far = (getattr(site, machine) for site in sites.both)
        with served("array --host linux --size 1M --seed 1", f"udp://{address}:7000", far.prefix) as server:
            point, slots = gateway_sites.inside(near, burst, server.url)
        assert point["wire"]["samples"] == point["completed"] == point["scheduled"] > point["wrong"] == 0
        assert len(set(slots["wire_sent_ns"].tolist())) < len(slots)  # some left together
        for site in sites.both:
            assert site.drops() == {}
            assert site.status()["counters"]["decrypted"] >= point["completed"]
