import base64
import ssl
import struct

import pytest
from scapy.layers.dns import DNS, DNSQR, DNSRR

from fuzzing import fuzz

pytestmark = pytest.mark.long


def test_no_packet_breaks_an_smt_endpoint(tmp_path):
    fuzz("smt", 1500, tmp_path)


def test_only_a_genuine_and_current_smt_ticket_opens(tmp_path):
    unsigned = struct.pack(">BQQ32sH300sH64s", 1, 1_800_000_000, 1_800_000_060, b"", 300, b"0", 64, b"")
    text = b"v=smt1 " + base64.b64encode(unsigned)
    records = [
        DNSRR(rrname="server.test", type="CNAME", rdata="other.test"),
        DNSRR(rrname="other.test", type="TXT", rdata=[b"v=spf1 -all"]),
        DNSRR(rrname="other.test", type="TXT", rdata=[text[:255], text[255:510], text[510:]]),
    ]
    answer = DNS(qr=1, qd=DNSQR(qname="server.test", qtype="TXT"), an=records)
    seeds = [
        b"\0" + bytes(answer),
        b"\0" + bytes(answer.compress()),
        b"\1\xef\xbb\xbf" + text + b"\r\n",
        b"\2",
        b"\2" + struct.pack("<HHB", 0, 60, 1),
        *(b"\3" + struct.pack("<qQ", issued, 3600) for issued in (-3600, -3599, 300, 301)),
    ]
    fuzz("smt_ticket", 5000, tmp_path, seeds)


def client_hello():
    outgoing = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), outgoing, False, "x").do_handshake()
    return outgoing.read()


def test_no_manifest_or_forgery_breaks_a_hand_offs_receiver(tmp_path):
    def manifest(depth, region_bytes, *runs, unsent=0):
        root = struct.pack("<BBQ4B", 3 * (depth - 1), 1, region_bytes, 32, 64, 16, 0)
        slot_map = struct.pack("<BI", len(runs), unsent) + b"".join(
            struct.pack("<QIHH", *run) for run in runs
        )
        return root + slot_map + struct.pack("<BI24xH", 1, 0, 4095)

    seeds = [
        manifest(1, 1),
        manifest(2, 700 << 12, (0, 1, 255, 0), (300, 256, 400, 1)),
        manifest(4, 1 << 46, (5, 65_000, 280, 2), ((1 << 34) - 1, 7, 1, 0)),
        manifest(2, 1 << 46, unsent=0xFFFF_FFFF),  # 64 GiB of runs, for which no memory may be taken
        manifest(2, 1 << 46, (0, 1, 60_000, 0), (60_000, 1, 60_000, 0)),  # in the same slots
        b"\1" + bytes(5000),
        b"\2" + client_hello(),
    ]
    fuzz("handoff", 300, tmp_path, seeds, max_length=6000)


def test_an_application_sees_only_requests_within_its_limits(tmp_path):
    def request(dimension, operation, index, count, *components):
        header = struct.pack("<H4sBBHQQQ", dimension, b"FSRQ", 1, operation, 0, 7, index, count)
        return header + struct.pack(f"<{len(components)}f", *components)

    seeds = [
        request(0, 2, 999, 1),
        request(0, 3, 0, 1000),
        request(2, 4, 0, 2, 1.5, -1e16),
        request(500, 4, 0, 500, *range(500)),
    ]
    fuzz("app_request", 50_000, tmp_path, seeds, max_length=2100)


def test_a_request_is_put_together_only_from_its_own_parts(tmp_path):
    interleaved = bytes(byte for place in (2, 0, 0, 1) for token in (0, 1) for byte in (token, place, token))
    forged = b"\0\0\x80" + struct.pack("<IIH", 1500, 1408, 32 + 92)
    fuzz("app_parts", 5_000, tmp_path, [interleaved, forged], max_length=128)


def test_a_vector_file_is_read_whole_or_refused(tmp_path):
    seeds = [
        bytes([choice]) + struct.pack(f"<i3{component}", 3, 1, 2, 3) * 4
        for choice, component in ((0, "B"), (2, "i"), (3, "f"), (10, "i"))
    ]
    seeds += [
        bytes([choice]) + struct.pack(f"<II6{component}", 2, 3, *range(6))
        for choice, component in ((4, "B"), (5, "b"), (7, "f"), (14, "i"))
    ]
    fuzz("vector_file", 10_000, tmp_path, seeds, max_length=256)
