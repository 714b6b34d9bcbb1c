"""The unikernel's parsers, each from valid inputs."""

import stat
import struct
import subprocess
from pathlib import Path

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import (
    ICMPv6DestUnreach,
    ICMPv6EchoRequest,
    ICMPv6ND_NA,
    ICMPv6ND_NS,
    ICMPv6ND_RA,
    ICMPv6NDOptDstLLAddr,
    ICMPv6NDOptPrefixInfo,
    ICMPv6NDOptSrcLLAddr,
    IPv6,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    fragment6,
)
from scapy.layers.l2 import ARP, Ether

from farseal.packing import payload
from fuzzing import fuzz

pytestmark = pytest.mark.long


def elf(kind, base):
    name = b"/lib/ld.so\0"
    # Type, flags, offset, bytes in the file, and bytes in memory.
    segments = [
        (3, 4, 288, len(name), 0),
        (1, 5, 0, 290, 290),
        (1, 6, 290, 4, 9000),
        (0x6474E551, 6, 0, 0, 0),
    ]
    header = struct.pack("<7s9xHHIQQQIHHH6x", b"\x7fELF\2\1\1", kind, 62, 1, base + 8, 64, 0, 0, 64, 56, 4)
    table = [struct.pack("<IIQQ8xQQ8x", *head, at, base + at, a, b) for *head, at, a, b in segments]
    return b"".join([header, *table, name])


def test_no_file_breaks_the_loader(tmp_path):
    scripts = [b"#! /bin/sh -e \necho", b"#!" + b"/" * 300]
    fuzz("kernel_executable", 100_000, tmp_path, [elf(2, 0x400000), elf(3, 0), *scripts], max_length=512)


def test_no_payload_breaks_the_unpacker(tmp_path):
    entries = [
        payload.Entry("/bin", stat.S_IFDIR),
        payload.Entry("/bin/app", stat.S_IFREG, b"code"),
        payload.Entry("/app", stat.S_IFLNK, b"bin/app"),
    ]
    summed = b"".join(payload.pack(payload.Payload("/app", ("app", "one"), ("A=b",), entries))).rstrip(b"\0")
    unsummed = summed[:12] + bytes(4) + summed[16:]
    fuzz("kernel_payload", 20_000, tmp_path, [summed, unsummed], max_length=len(summed))


def test_no_file_or_stack_breaks_the_unwinder(tmp_path):
    source, library = Path(__file__).parent / "native/unwind/frames.S", tmp_path / "frames.so"
    seeds = []
    for index in ("--eh-frame-hdr", "--no-eh-frame-hdr"):
        flags = f"-Wl,{index},--build-id=none,-z,noseparate-code,-z,norelro,-z,max-page-size=16"
        subprocess.run(["cc", "-shared", "-nostdlib", flags, "-o", library, source], check=True)
        symbols = subprocess.run(["nm", library], capture_output=True, text=True, check=True).stdout
        functions = [int(line.split()[0], 16) for line in symbols.splitlines() if " T " in line]
        seeds += [struct.pack("<HH", at + 12, 0) + library.read_bytes() for at in functions]
    fuzz("kernel_unwind", 50_000, tmp_path, seeds, max_length=max(map(len, seeds)))


def test_no_command_line_breaks_the_options(tmp_path):
    lines = [
        f"memnode=tcp://10.0.2.2:7100 credential=alice:{'0f' * 16} local=56m memnode-size=1.5GiB",
        f"credential=bob:{'a1' * 32}\tip=10.0.2.15/24 gateway=10.0.2.2 dns=10.0.2.3 ip=dhcp listen=7000",
        "memnode=tcp://10.0.2.2:7100,rdma://10.0.2.4:7100,tcp://10.0.2.2:7101 replicas=2 allocation=rpc",
        "cpus=4 workers=2 timeout=2500ms shed-after=0 fetch=busy crypto=aesni cipher=aes-gcm",
        "memnode=tcp://10.0.2.2:7100 mac=52:54:00:12:34:56",
        "freshness=tree tree-depth=3 tree-cache=64k prefetch=trend console=com2",
    ]
    fuzz("kernel_options", 30_000, tmp_path, map(str.encode, lines), max_length=256)


def acpi_table(name, body):
    return struct.pack("<4sI28x", name, 36 + len(body)) + body


def machine_memory(information, revision):
    """With the loader's information at 0, ACPI's root at 256, and a table each 256 bytes from there on."""
    root = struct.pack("<8s7xBIIQ4x", b"RSD PTR ", revision, 512, 36, 512)
    root = root[:8] + bytes([-sum(root[:20]) % 256]) + root[9:]
    x_fields = struct.pack("<Q24xB3xQ24xB3xQ", 1280, 1, 0x604, 0, 0xFED80808) if revision else b""
    parts = [
        information(root),
        root,
        acpi_table(b"XSDT", struct.pack("<QQ" if revision else "<II", 768, 1024)),
        acpi_table(b"APIC", bytes(8) + struct.pack("<BBBBI BBxxIII", 0, 8, 0, 0, 1, 9, 16, 300, 1, 0)),
        acpi_table(b"FACP", struct.pack("<4xI20xI8xI60x", 1280, 0x604, 0x608) + x_fields),
        acpi_table(b"DSDT", b"\x08_S5_\x12\x08\x04\x0a\x05\x0a\x05\0\0"),
    ]
    return b"".join(part.ljust(256, b"\0") for part in parts)


RAM = [
    struct.pack("<QQI", 0, 0x9F000, 1),
    struct.pack("<QQI", 1 << 20, 1 << 30, 1),
    struct.pack("<QQI", 1 << 40, 1 << 31, 1),
]


def multiboot_1(_root):
    entries = b"".join(struct.pack("<I", len(entry)) + entry for entry in RAM)
    return (
        struct.pack("<I12xI24xII", 0x44, 52 + len(entries), len(entries), 52)
        + entries
        + b"kernel console=com2"
    )


def multiboot_2(root):
    ram = struct.pack("<II", 24, 0) + b"".join(entry + bytes(4) for entry in RAM)
    bodies = {1: b"cpus=2\0", 3: struct.pack("<II", 2 << 20, 3 << 20), 6: ram, 15: root, 0: b""}
    tags = b"".join(
        struct.pack("<II", kind, 8 + len(body)) + body + bytes(-len(body) % 8)
        for kind, body in bodies.items()
    )
    return struct.pack("<II", 8 + len(tags), 0) + tags


def test_no_firmware_breaks_the_start(tmp_path):
    seeds = [machine_memory(multiboot_1, 0), machine_memory(multiboot_2, 2)]
    fuzz("kernel_firmware", 5_000, tmp_path, seeds, max_length=2560)


def test_no_frames_break_the_network(tmp_path):
    """The fuzzer's machine has the addresses that these packets are for, and answers on UDP port 80."""
    v4, v6 = IP(src="10.0.2.2", dst="10.0.2.15"), IPv6(src="fe80::2", dst="fe80::ff:fe00:1")
    back_v4, back_v6 = IP(src=v4.dst, dst=v4.src), IPv6(src=v6.dst, dst=v6.src)
    mac = "02:00:00:00:00:02"
    datagram = UDP(sport=4000, dport=80) / bytes(40)
    arp = ARP(hwsrc=mac, psrc=v4.src, pdst=v4.dst)
    on_link = IPv6(src=v6.src, dst="ff02::1", hlim=255)
    prefixes = [
        ICMPv6NDOptPrefixInfo(prefix=f"fd0{number}::", validlifetime=number) for number in range(1, 7)
    ]
    router = on_link / ICMPv6ND_RA(routerlifetime=3) / ICMPv6NDOptSrcLLAddr(lladdr=mac)
    ping = ICMPv6EchoRequest(data=bytes(1500))
    conversations = [
        [v4 / datagram, arp, v4 / UDP(dport=9), v4 / TCP(), v6 / datagram, v6 / UDP(dport=9)],
        fragment(v4 / datagram, 16),
        fragment6(v6 / IPv6ExtHdrHopByHop() / IPv6ExtHdrFragment() / datagram, 80),
        fragment6(on_link / IPv6ExtHdrFragment() / IPv6ExtHdrDestOpt() / TCP(), 64),
        [v4 / ICMP() / b"ping", arp, *fragment6(v6 / IPv6ExtHdrFragment() / ping, 1280)],
        [v4 / ICMP(type=3, code=3) / back_v4 / quoted for quoted in (UDP(sport=80), TCP())],
        [v6 / ICMPv6DestUnreach(code=4) / back_v6 / quoted for quoted in (UDP(sport=80), TCP())],
        [
            on_link / ICMPv6ND_NS(tgt=v6.dst) / ICMPv6NDOptSrcLLAddr(lladdr=mac),
            on_link / ICMPv6ND_NA(tgt=v6.src) / ICMPv6NDOptDstLLAddr(lladdr=mac),
        ],
        [*(router / prefix for prefix in prefixes), IPv6(src="fd0a::1", dst="fd06::ff:fe00:1") / datagram],
    ]
    link = Ether(src=mac, dst="02:00:00:00:00:01")
    seeds = [
        b"".join(struct.pack("<H", len(link / packet)) + bytes(link / packet) for packet in packets)
        for packets in conversations
    ]
    fuzz("kernel_frames", 30_000, tmp_path, seeds, max_length=2048)
