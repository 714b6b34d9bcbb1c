"""How the kernel sets up a guest's hardware under `farseal boot`. tests/test_bare_metal.py has the ISO's."""

import json

import pytest

from farseal.guests import qemu
from farseal.guests.qemu import Hardware
from farseal.node import ComputeNode
from farseal.paging import Paging
from farseal.units import GIB, MIB
from hardware import records
from helpers import program, run_farseal

pytestmark = pytest.mark.alone


def test_every_core_uses_x2apic_exactly_where_the_cpu_offers_it():
    result = run_farseal("boot", "--local", "2M", "--cpus", 3, "--", program("hardware-static"), "cores")
    assert result.returncode == 0, result.stderr
    cores = records(result.stdout.decode(), "core")
    assert [core.id for core in cores] == [0, 1, 2]
    assert [core.uses_x2apic for core in cores] == [core.offers_x2apic for core in cores]


@pytest.mark.parametrize(
    ("kernel_bytes", "base"), [(GIB, 4 * GIB), (1024 * GIB, 1024 * GIB)], ids=["4G", "1T"]
)
def test_the_rnic_finds_frames_in_high_ram(kernel_bytes, base, monkeypatch, tmp_path):
    """QEMU's emulated CPU is an AMD. Low RAM is used first, so the guest gets little of that."""
    monkeypatch.setattr(qemu, "_LOW_RAM_BYTES", 32 * MIB)
    paging = Paging(32 * MIB, crypto="rnic", stats=tmp_path / "stats")
    with (tmp_path / "output").open("w+") as output:
        argv, streams = [program("hardware-static"), "frames"], (output.fileno(),) * 3
        hardware = Hardware(kernel_bytes=kernel_bytes)
        with ComputeNode(
            "unikernel", argv, paging, streams=streams, accelerator="tcg", hardware=hardware
        ) as node:
            status = node.wait()
    printed = (tmp_path / "output").read_text()
    assert status == 0, printed
    assert base < records(printed, "highest_frame")[0].highest_frame < base + 64 * MIB
    assert json.loads(paging.stats.read_text())["fetches"] > 8000


@pytest.mark.long
def test_a_guest_can_have_the_most_local_memory():
    result = run_farseal("boot", "--accel", "tcg", "--local", "8T", "--", "busybox", "echo", "hello")
    assert (result.returncode, result.stdout) == (0, b"hello\n"), result.stderr
