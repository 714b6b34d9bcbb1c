"""`farseal bench guest` at a small size. Nothing here depends on how fast a guest is."""

import os

import pytest

import linux_guest
from farseal.benchmarks import guest, guest_linux, guest_network
from farseal.errors import FarsealError
from farseal.guests import debian_kernel
from farseal.guests.accelerator import choose_accelerator
from farseal.guests.qemu import QEMU
from farseal.units import MIB
from helpers import PAGE, require_engine, require_feature

pytestmark = pytest.mark.alone


@pytest.mark.long
@pytest.mark.longest
@pytest.mark.timeout(900)
def test_every_case_is_measured():
    """The benchmark itself checks each value read, the share of misses and what the swap disks hold."""
    linux_guest.require_kernel()
    linux_guest.require(dmsetup="dmsetup", rdma="iproute2")
    require_engine("aesni")
    require_feature("rdma")
    cases = guest.run(data_bytes=20 * MIB, reads=500, repeats=2)
    units = dict.fromkeys(["rnic", "aesni", "linux.swap", "linux.dmcrypt"], "ns") | {"boot": "ms"}
    units |= {f"{way}.{count}": "ns" for way in ("loopback", "nic") for count in (10, 1000)}
    for case in guest_network.CASES:
        units |= {case: "ns", f"{case}.wall": "ns"}
        assert cases[case]["value"] < cases[f"{case}.wall"]["value"]
    assert {name: case["unit"] for name, case in cases.items()} == units
    assert all(case["value"] > 0 for case in cases.values())
    assert {case["accelerator"] for case in cases.values()} == {choose_accelerator()}


@pytest.mark.long
@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.longest
def test_a_miss_costs_the_baseline_no_write(encrypted):
    """Farseal drops a clean page for nothing, so a Linux that wrote it again would be no fair baseline."""
    linux_guest.require_kernel()
    linux_guest.require(dmsetup="dmsetup")
    pages = 20 * MIB // PAGE
    with guest_linux.started(pages, choose_accelerator(), encrypted) as linux:
        linux.reader.read(pages // 2)
        linux.check_disk()
        before = linux.page_starts()
        assert 700 < linux.reader.read(1000).misses < 900
        assert sum(old != new for old, new in zip(before, linux.page_starts(), strict=True)) < 20


@pytest.mark.parametrize(
    ("start", "encrypted", "complaint"),
    [(b"far page", True, "plaintext"), (b"", True, "only 0 of 10"), (b"scramble", False, "only 0 of 10")],
)
def test_a_swap_disk_with_the_wrong_contents_is_refused(start, encrypted, complaint):
    with open(os.memfd_create("disk"), "wb", buffering=0) as disk:
        disk.write(start.ljust(PAGE, b"\0") * 10)
        with pytest.raises(FarsealError, match=complaint):
            guest_linux.LinuxGuest(None, disk.fileno(), 10, encrypted).check_disk()


def test_a_baseline_that_cannot_run_is_left_out_with_its_package(monkeypatch, tmp_path, capsys):
    linux_guest.require_kernel()
    monkeypatch.setattr(debian_kernel, "SYSTEM_PATH", str(tmp_path))
    assert guest._possible_baselines() == []
    assert (
        f"leaving out linux.swap and linux.dmcrypt: {QEMU} is missing: install qemu"
        in capsys.readouterr().err
    )


@pytest.mark.parametrize(
    ("chosen", "used"), [("{}/chosen", "chosen"), ("", ".cache"), ("relative", ".cache")]
)
def test_the_kernel_is_fetched_once_into_the_users_cache(chosen, used, monkeypatch, tmp_path):
    unpacked = []

    def run_tool(tool, *arguments):
        if tool == "dpkg":
            (arguments[-1] / "usr/lib/modules/6.1").mkdir(parents=True)
            unpacked.append(arguments[-1])

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", chosen.format(tmp_path))
    monkeypatch.setattr(debian_kernel, "check_machine", lambda: None)
    monkeypatch.setattr(debian_kernel, "download", lambda folder, *_, **__: folder / "kernel.deb")
    monkeypatch.setattr(debian_kernel, "_output", run_tool)
    cache = tmp_path / used / "farseal/linux-guest"
    (cache / "draft/half").mkdir(parents=True)
    assert debian_kernel.fetch().modules == debian_kernel.fetch().modules == cache / "kernel/lib/modules/6.1"
    assert sorted(os.listdir(cache)) == ["kernel", "lock"]
    assert [folder.parent.exists() for folder in unpacked] == [False]
