"""Packets built by scapy, through two gateways: unreadable in the middle, and identical at the end."""

import concurrent.futures
import os
import random
import struct

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_Router_Alert, fragment
from scapy.layers.inet6 import (
    ICMPv6DestUnreach,
    ICMPv6ND_NA,
    ICMPv6ND_Redirect,
    ICMPv6NDOptRedirectedHdr,
    IPv6,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    fragment6,
)
from scapy.layers.l2 import ARP, Dot1AD, Dot1Q, Ether

import gateway_sites
from farseal.gateway import control
from gateway_sites import ADDED, MTU, SECRET, dropping, ethernet, inside
from memnodes import wait_until
from sm4_oracle import Enc

PROTECT = 'protect = ["roce", "tcp:7100", "udp:5000-5001"]'
RDMA_WRITE_ONLY = 10
ADDRESS, REMOTE_KEY = 0x7F12_3456_789A_B000, 0xC0FFEE11
TEXT = b"a secret of the site " * 4


def ip(version=4, sender=1, **fields):
    if version == 4:
        return IP(**{"src": f"10.{sender}.0.2", "dst": f"10.{3 - sender}.0.2"} | fields)
    return IPv6(src=f"fd00:{sender}::2", dst=f"fd00:{3 - sender}::2", **fields)


def roce(payload=TEXT):
    write = BTH(opcode=RDMA_WRITE_ONLY, dqpn=0x1234, psn=77)
    return (
        UDP(sport=49999, dport=4791, chksum=0)
        / write
        / (struct.pack("!QII", ADDRESS, REMOTE_KEY, 0) + payload)
    )


def raw_roce(payload=TEXT):
    """For where scapy cannot make an ICRC."""
    return UDP(sport=49999, dport=4791) / payload


def rebuilt(frame, *fields):
    """With those fields computed afresh."""
    packet = Ether(frame)
    for layer, name in fields:
        if layer in packet:
            delattr(packet[layer], name)
    return bytes(packet)


@pytest.fixture(scope="module")
def bridged(tmp_path_factory):
    with gateway_sites.sites(tmp_path_factory.mktemp("sites")) as made:
        made.bridge()
        for site in made.both:
            site.attach(top=PROTECT)
        yield made


def assert_protected(sites, packets, sender=1, version=2):
    frames = [bytes(packet) for packet in packets]
    on_link, arrived = sites.carry(frames, sender)
    assert arrived == frames
    names = [site.name for site in sites.both][:: 1 if sender == 1 else -1]
    for frame, seen in zip(frames, on_link, strict=True):
        enc = Enc.parse(seen)
        assert len(seen) == len(frame) + {1: 36, 2: ADDED}[version]
        assert (enc.version, Ether(seen)[UDP].dport) == (version, 4794)
        assert enc.decrypt(SECRET, *names) == frame[-len(enc.text) :]
        assert frame[-8:] not in seen
        assert seen == rebuilt(
            seen, (IP, "len"), (IP, "chksum"), (IPv6, "plen"), (UDP, "len"), (UDP, "chksum")
        )
    return on_link, arrived


@pytest.mark.parametrize("sender", [1, 2])
def test_roce_is_unreadable_on_the_link_and_keeps_its_icrc(bridged, sender):
    packets = [ethernet(sender) / ip(4, sender, tos=2) / roce(TEXT * count) for count in (1, 12, 48)]
    on_link, arrived = assert_protected(bridged, packets, sender)
    for seen, frame in zip(on_link, arrived, strict=True):
        for secret in (TEXT[:8], ADDRESS.to_bytes(8, "big"), frame[34:54], frame[62:70]):
            assert secret in frame
            assert secret not in seen
        assert frame == rebuilt(frame, (BTH, "icrc"))
        damaged = frame[:-5] + b"!" + frame[-4:]
        assert damaged != rebuilt(damaged, (BTH, "icrc"))


@pytest.mark.parametrize(("version", "headers"), [(4, 28), (6, 48)])
def test_every_length_up_to_the_mtu(bridged, version, headers):
    largest = MTU - ADDED - headers
    generator = random.Random(version)
    lengths = [*range(0, 140), 4095, 4096, 4097, largest - 1, largest]
    assert_protected(bridged, [ethernet() / ip(version) / raw_roce(generator.randbytes(n)) for n in lengths])
    with dropping(bridged.paris, oversized=1):
        assert bridged.carry([ethernet() / ip(version) / raw_roce(bytes(largest + 1))]) == ([], [])


def test_bare_ctr_is_wire_format_1(bridged):
    try:
        for site in bridged.both:
            site.attach(top='mode = "ctr"')
        assert bridged.paris.status()["largest_packet"] == MTU - 36
        for version, headers in ((4, 28), (6, 48)):
            lengths = [*range(20), MTU - 36 - headers]
            assert_protected(
                bridged, [ethernet() / ip(version) / raw_roce(b"x" * n) for n in lengths], version=1
            )
    finally:
        for site in bridged.both:
            site.attach(top=PROTECT)


def test_other_shapes_of_protected_packet(bridged):
    quoted = ip(4, sender=2) / roce()
    assert_protected(
        bridged,
        [
            ethernet() / ip(options=[IPOption_Router_Alert()]) / raw_roce(),
            ethernet() / ip(6) / IPv6ExtHdrDestOpt() / IPv6ExtHdrDestOpt() / raw_roce(),
            *(ethernet() / ip(version) / TCP(sport=40000, dport=7100) / TEXT for version in (4, 6)),
            ethernet() / ip() / TCP(sport=7100, dport=40000) / TEXT,
            ethernet() / ip() / UDP(sport=5001, dport=40000) / TEXT,
            ethernet() / ip() / ICMP(type="dest-unreach", code=3) / bytes(quoted),
            ethernet() / ip(6) / ICMPv6DestUnreach() / bytes(ip(6, sender=2) / raw_roce()),
            ethernet()
            / ip(6)
            / ICMPv6ND_Redirect()
            / ICMPv6NDOptRedirectedHdr(pkt=ip(6, sender=2) / raw_roce()),
        ],
    )


def test_vlan_tags_hide_nothing_from_the_gateway(bridged):
    frame = bytes(ethernet() / Dot1AD(vlan=5) / Dot1Q(vlan=6) / ip() / roce())
    [seen], arrived = bridged.carry([frame])
    assert TEXT not in seen
    assert arrived == [frame[:12] + frame[16:]]  # a packet socket is not shown the outer tag
    legacy = frame[:12] + b"\x91\0" + frame[14:]
    [seen], arrived = bridged.carry([legacy])
    assert (TEXT in seen, arrived) == (False, [legacy])
    with dropping(bridged.paris, malformed=1):
        tags = Dot1Q() / Dot1Q() / Dot1Q() / Dot1Q()
        assert bridged.carry([ethernet() / tags / ip() / roce()]) == ([], [])


def test_ethernet_padding_is_not_taken_for_payload(bridged):
    frame = bytes(ethernet() / ip() / raw_roce(b"hi"))
    assert bridged.carry([frame.ljust(60, b"\0")])[1] == [frame]


def test_other_traffic_passes_untouched(bridged):
    packets = [
        ip() / UDP(sport=4791, dport=53) / TEXT,
        ip() / TCP(sport=40000, dport=4791) / TEXT,
        ip(6) / UDP(sport=7100, dport=5002) / TEXT,
        ip() / ICMP() / TEXT,
        ARP(hwsrc=ethernet().src, psrc="10.1.0.2", pdst="10.2.0.2"),
        *fragment(ip(id=5) / UDP(sport=53, dport=53) / bytes(3000), 1000),
        *fragment6(
            ip(6) / IPv6ExtHdrFragment(id=5) / IPv6ExtHdrDestOpt() / UDP(sport=53, dport=53) / bytes(3000),
            1280,
        ),
    ]
    frames = [bytes(ethernet() / packet) for packet in packets]
    assert bridged.carry(frames) == (frames, frames)


def test_protecting_all_leaves_only_neighbour_discovery(bridged):
    try:
        for site in bridged.both:
            site.attach(top='protect = ["all"]')
        assert_protected(bridged, [ethernet() / ip() / ICMP() / TEXT, ethernet() / ip(proto=253) / TEXT])
        frames = [bytes(ethernet() / ip(6) / ICMPv6ND_NA(tgt="fd00:1::2"))]
        assert bridged.carry(frames) == (frames, frames)
        with dropping(bridged.paris, no_peer=1):
            assert bridged.carry([ethernet() / ip(dst="10.3.0.2") / roce()]) == ([], [])
    finally:
        for site in bridged.both:
            site.attach(top=PROTECT)


def test_fragments_are_dropped_in_any_order(bridged):
    pieces = fragment(ip(id=9) / raw_roce(TEXT * 30), 1000)
    pieces += fragment6(ip(6) / IPv6ExtHdrFragment(id=9) / raw_roce(TEXT * 30), 1280)
    frames = [ethernet() / piece for piece in pieces]
    with dropping(bridged.paris, fragment=2 * len(frames)):
        assert bridged.carry(frames[::-1] + frames) == ([], [])


def test_a_first_fragment_that_ends_before_its_ports_clears_nothing(bridged):
    first = IPv6ExtHdrFragment(id=3, m=1, nh=60) / bytes(IPv6ExtHdrDestOpt(nh=60))
    second = IPv6ExtHdrFragment(id=3, offset=1, nh=60) / bytes(
        IPv6ExtHdrDestOpt(nh=17) / UDP(dport=4791, chksum=1) / TEXT
    )
    with dropping(bridged.paris, malformed=1, fragment=1):
        assert bridged.carry([ethernet() / ip(6) / piece for piece in (first, second)]) == ([], [])


def test_an_open_datagram_does_not_clear_a_protected_one_with_its_id(bridged):
    first = bytes(ethernet() / fragment(ip(id=11) / UDP(sport=53, dport=53) / bytes(3000), 1000)[0])
    frames = [ethernet() / piece for piece in fragment(ip(id=11) / raw_roce(TEXT * 30), 1000)]
    with dropping(bridged.paris, fragment=len(frames)):
        assert bridged.carry([first, *frames]) == ([first], [first])


def test_protected_traffic_for_no_peer_is_dropped(bridged):
    with dropping(bridged.paris, no_peer=1):
        assert bridged.carry([ethernet() / ip(dst="10.3.0.2") / roce()]) == ([], [])


def changed(frame, offset, value, mends_checksum=True):
    frame = frame[:offset] + value + frame[offset + len(value) :]
    return rebuilt(frame, (IP, "chksum"), (UDP, "chksum")) if mends_checksum else frame


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [
        ("unknown_key", lambda seen: changed(seen, 44, b"\0\2")),
        ("wrong_key", lambda seen: changed(seen, 46, b"\0\0\0\0")),
        ("malformed", lambda seen: changed(seen, 42, b"\3")),
        ("malformed", lambda seen: seen[:-1]),
        ("malformed", lambda seen: changed(seen, 22, b"\1", mends_checksum=False)),
        ("malformed", lambda seen: rebuilt(seen[:70], (IP, "len"), (IP, "chksum"), (UDP, "len"))),
        ("bad_checksum", lambda seen: changed(seen, 90, bytes([seen[90] ^ 1]), mends_checksum=False)),
        ("no_peer", lambda seen: changed(seen, 26, bytes([10, 3, 0, 2]))),
        ("fragment", lambda seen: changed(seen, 20, b"\x20\0")),
        ("cleartext", lambda seen: ethernet() / ip() / roce()),
    ],
)
def test_the_far_gateway_drops_and_counts(bridged, cause, spoil):
    frame = bytes(ethernet() / ip() / roce())
    [seen] = bridged.withhold([frame])
    with dropping(bridged.berlin, **{cause: 1}):
        assert bridged.carry([spoil(seen), seen], from_link=True)[1] == [frame]


def test_a_hop_and_a_congestion_mark_on_the_link_reach_the_host(bridged):
    [seen] = bridged.withhold([bytes(ethernet() / ip(tos=2, ttl=64) / roce())])
    marked = changed(changed(seen, 15, b"\3"), 22, bytes([63]))
    assert bridged.carry([marked], from_link=True)[1] == [bytes(ethernet() / ip(tos=3, ttl=63) / roce())]
    [seen] = bridged.withhold([bytes(ethernet() / ip(6, tc=2, hlim=64) / raw_roce())])
    marked = seen[:14] + b"\x6b\x31\x23\x45" + seen[18:21] + bytes([63]) + seen[22:]
    expected = ethernet() / ip(6, tc=0xB3, fl=0x12345, hlim=63) / raw_roce()
    assert bridged.carry([marked], from_link=True)[1] == [bytes(expected)]


def test_no_counter_repeats_under_a_key_across_cores_directions_and_starts(bridged):
    used, keystreams = [], []
    for restarts in (False, False, True):
        for near, far in (bridged.both, bridged.both[::-1]):
            if restarts:
                inside(near.gateway, control.detach, "wan")
            near.attach(top=PROTECT)
            frame = bytes(ethernet(near.number) / ip(4, near.number) / raw_roce(bytes(300)))
            for core in sorted(os.sched_getaffinity(0))[:4]:
                on_link, arrived = bridged.carry([frame] * 20, near.number, core=core)
                assert len(on_link) == 20
                assert restarts or arrived == [frame] * 20
                for enc in map(Enc.parse, on_link):
                    used.append((enc.start_key(SECRET, near.name, far.name), enc.counter))
                    keystreams += [enc.text[at : at + 16] for at in range(16, 304, 16)]
    wait_until(lambda: bridged.carry([ethernet() / ip() / roce()])[1])  # a ticket, for the other tests
    assert len({key for key, _ in used}) == 4
    assert len(set(used)) == len(used)
    assert len(set(keystreams)) == len(keystreams)


def test_nor_when_cores_send_at_once(bridged):
    frame, cores, each = (
        bytes(ethernet() / ip() / raw_roce(bytes(8))),
        sorted(os.sched_getaffinity(0))[:4],
        10_000,
    )

    def flood(core):
        with gateway_sites.on_core(core):
            for _ in range(each):
                bridged.paris.wire.send(frame)

    with concurrent.futures.ThreadPoolExecutor(len(cores)) as threads:
        list(threads.map(flood, cores))
    on_link, _ = bridged.carry([])
    counters = [seen[62:70] for seen in on_link]
    assert len(set(counters)) == len(counters) > each // 2
