"""What an ISO holds. tests/test_bare_metal.py boots one."""

import os
import stat
import subprocess
import time
from pathlib import Path

import pytest

from farseal.errors import FarsealError
from farseal.image import Image
from farseal.memnode.daemon import credential_word
from farseal.packing import iso
from helpers import run_farseal
from packed_images import BUSYBOX, busybox_with, in_an_empty_folder, make, write  # noqa: F401

SECRET = "00112233445566778899aabbccddeeff"
NODE = "tcp://192.0.2.7:7100"
MOST_NODES = " ".join(f"--memnode rdma://192.168.100.{host}:17100" for host in range(100, 164))
WORDY = (
    "--ip 192.168.100.200/24 --gateway 192.168.100.254 --dns 192.168.100.253 --cipher aes-gcm"
    " --prefetch readahead --eviction refault --freshness tree --allocation onesided"
)


def xorriso(*arguments):
    command = ["xorriso", "-osirrox", "on", "-indev", "image.iso", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def kernel_command_line(*options):
    make("-o", "image.iso", "--iso", "--memnode", NODE, *options, "--", BUSYBOX, "true")
    xorriso("-extract", "/boot", "boot")
    lines = [line.split() for line in Path("boot/grub/grub.cfg").read_text().splitlines()]
    assert ["module2", "--nounzip", "/boot/payload"] in lines
    (words,) = (line[2:] for line in lines if line[:2] == ["multiboot2", "/boot/farseal-kernel"])
    return words


def test_an_iso_has_the_kernel_the_payload_and_a_loader_for_each_firmware():
    assert kernel_command_line() == [f"memnode={NODE}"]
    assert (
        Path("boot/farseal-kernel").read_bytes() + Path("boot/payload").read_bytes() == busybox_with().pack()
    )
    assert "serial --port=0x3f8 --speed=115200" in Path("boot/grub/grub.cfg").read_text()
    report = xorriso("-report_el_torito", "plain", "-report_system_area", "plain")
    assert [line.split()[6] for line in report.splitlines() if "boot img" in line] == ["BIOS", "UEFI"]
    assert all(word in report for word in ("grub2-mbr", "GPT"))
    with pytest.raises(FarsealError, match="is an ISO"):
        Image.load(Path("image.iso"))


def test_every_option_reaches_the_kernel():
    write("tenant", f"format 1\n# a comment\nAlice {SECRET.upper()} 1G\n")
    words = kernel_command_line(
        *("--credential", "tenant", "--local", "56MiB", "--memnode-size", "1.5G", "--timeout", "2.5s"),
        *("--shed-after", "0", "--fetch", "busy", "--crypto", "AESNI", "--cipher", "aes-gcm"),
        *("--prefetch", "none", "--workers", "2", "--cpus", "4", "--listen", "7001"),
        *("--ip", "192.0.2.9/24", "--gateway", "192.0.2.1", "--dns", "192.0.2.53", "--console", "COM2"),
        *("--mac", "A0-36-9F-00-0B-01"),
    )
    assert " ".join(words) == (
        "local=56m fetch=busy crypto=aesni cipher=aes-gcm prefetch=none workers=2 shed-after=0"
        f" memnode={NODE} memnode-size=1536m timeout=2500ms credential=alice:{SECRET}"
        " ip=192.0.2.9/24 gateway=192.0.2.1 dns=192.0.2.53 mac=a0:36:9f:00:0b:01"
        " cpus=4 listen=7001 console=com2"
    )
    assert "serial --port=0x2f8 " in Path("boot/grub/grub.cfg").read_text()
    assert stat.S_IMODE(os.stat("image.iso").st_mode) == 0o600


def test_several_nodes_become_one_list():
    words = kernel_command_line(
        "--memnode", "RDMA://192.0.2.8:7100", "--replicas", "2", "--allocation", "rpc"
    )
    assert words == [f"memnode={NODE},rdma://192.0.2.8:7100", "replicas=2", "allocation=rpc"]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8", "utf-8-sig", "utf-16"])
def test_a_credential_is_read_as_the_library_reads_it(encoding):
    Path("tenant").write_text(f"# caf\xe9\nalice\N{NO-BREAK SPACE}{SECRET} 1G\n", encoding)
    assert credential_word(Path("tenant")) == f"alice:{SECRET}"


def test_an_iso_is_the_same_each_time():
    make("-o", "first", "--iso", "--memnode", NODE, "--", BUSYBOX, "true")
    time.sleep(2)  # FAT's clock ticks so slowly
    make("-o", "image", "--", BUSYBOX, "true")
    make("-o", "second", "--iso", "--memnode", NODE, "image")
    assert Path("first").read_bytes() == Path("second").read_bytes()


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("--iso", 2, "--iso needs a --memnode"),
        (f"--iso --memnode {NODE} --memnode {NODE}", 2, "is given twice"),
        (f"--iso --memnode {NODE} --replicas 2", 2, "--replicas 2 needs as many --memnode addresses\n"),
        (f"--iso --memnode {NODE} --memnode rdma://[2001:db8::7]:7100", 2, "rdma://IPV4:PORT"),
        pytest.param(f"--iso {MOST_NODES} --credential longest {WORDY}", 1, "2048 bytes", id="too-long"),
        ("--iso --memnode shm://", 2, "tcp://IPV4:PORT"),
        ("--iso --memnode tcp://node.example:7100", 2, "not an IPv4 address"),
        ("--iso --memnode tcp://127.0.0.1:7100", 2, "guest's network"),
        (f"--iso --memnode {NODE} --crypto rnic", 2, "its engines are"),
        (f"--iso --memnode {NODE} --stats stats", 2, "--stats is not for `image --iso`"),
        (f"--iso --memnode {NODE} --workers 4 --cpus 2", 2, "needs as many cores"),
        (f"--iso --memnode {NODE} --credential short", 1, "hexadecimal digits"),
        (f"--iso --memnode {NODE} --credential several", 1, "one tenant's line"),
        (f"--iso --memnode {NODE} --console com5", 2, "'com4'"),
        (f"--iso --memnode {NODE} --mac a0:36:9f:00:0b", 2, "is not an address"),
        ("--console com2", 2, "--console needs --iso"),
        ("--local 64M", 2, "--local needs --iso"),
        ("--ip dhcp", 2, "--ip needs --iso"),
    ],
)
def test_an_iso_that_could_not_work_is_refused(options, status, cause):
    write("short", "alice 1234\n")
    write("longest", f"{'a' * 31} {2 * SECRET}\n")
    write("several", f"alice {SECRET}\nbob {SECRET}\n")
    result = run_farseal("image", "-o", "image.iso", *options.split(), "--", BUSYBOX, "true")
    assert (result.returncode, os.path.exists("image.iso")) == (status, False)
    assert cause in result.stderr.decode()
    assert SECRET not in result.stderr.decode()


def test_missing_tools_are_named_by_their_packages(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(iso, "GRUB_FOLDER", tmp_path)
    with pytest.raises(
        FarsealError, match="install grub-common xorriso mtools grub-pc-bin grub-efi-amd64-bin"
    ):
        iso.check_tools()
