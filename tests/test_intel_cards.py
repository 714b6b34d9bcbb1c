"""Intel's two families of cards, from an ISO in plain QEMU."""

import functools
import socket
import subprocess

import pytest

from farseal.guests.qemu import QEMU
from guests import HOST, Machine
from helpers import program, run_farseal
from memnodes import Node, wait_until

pytestmark = pytest.mark.long

FIRST, SECOND = "02:00:00:00:00:01", "02:00:00:ab:cd:ef"
BEHAVIOURS = ["files.contents_survive_eviction", "threads.no_write_lost_to_eviction"]
SUCCESS = [*(f"ok {name}" for name in BEHAVIOURS), "farseal: exit status 0"]


@functools.cache
def qemu_has_igb():
    return (
        b"igb options"
        in subprocess.run([QEMU, "-device", "igb,help"], capture_output=True, check=False).stdout
    )


@pytest.fixture(params=["igb", "e1000e"])
def model(request):
    if request.param == "igb" and not qemu_has_igb():
        pytest.skip("QEMU emulates igb only from version 8")
    return request.param


@pytest.fixture
def boot(model, tmp_path):
    """Gives the console's lines of a machine with two ports, of which only the second reaches the node."""

    def run(*image_options, monitor_commands=""):
        iso, monitor = tmp_path / "test.iso", tmp_path / "monitor"
        options = ["-S", "-monitor", f"unix:{monitor},server,nowait", "-machine", "q35"]
        options += ["-netdev", "user,id=first,restrict=on", "-netdev", "user,id=second"]
        options += ["-device", f"{model},netdev=first,mac={FIRST},addr=2.0,multifunction=on,romfile="]
        options += ["-device", f"{model},netdev=second,mac={SECOND},addr=2.1,romfile="]
        with Node("512M") as node:
            paging = ("--memnode", node.url.replace("127.0.0.1", HOST), "--local", "2M", *image_options)
            argv = (program("conformance-static"), *BEHAVIOURS)
            made = run_farseal("image", "--iso", "-o", iso, *paging, "--", *argv)
            assert made.returncode == 0, made.stderr
            with Machine(iso, *options, nic=None) as machine, socket.socket(socket.AF_UNIX) as control:
                wait_until(lambda: control.connect_ex(str(monitor)) == 0)
                control.sendall(f"{monitor_commands}cont\n".encode())
                return machine.powered_off().splitlines()

    return run


@pytest.mark.longest
def test_the_port_with_a_cable_carries_the_paging(boot):
    lines = boot(monitor_commands="set_link first off\n")
    assert lines[0] == f"farseal: of several ports the kernel uses {SECOND}; mac= chooses another"
    assert lines[-3:] == SUCCESS


def test_an_address_chooses_among_ports_with_cables(boot):
    assert boot("--mac", SECOND)[1:] == SUCCESS


@pytest.mark.longest
def test_a_wrong_address_is_answered_with_the_right_ones(boot):
    wanted = "02:00:00:00:00:09"
    assert (
        boot("--mac", wanted)[0]
        == f"farseal: no port has mac={wanted}; the kernel can drive {FIRST}, {SECOND}"
    )
