"""Intel's two families of cards, from an ISO in plain QEMU."""

import functools
import socket
import subprocess

import pytest

from farseal.guests.qemu import QEMU
from guests import HOST, Machine
from helpers import program, run_farseal
from memnodes import Node, wait_until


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


@pytest.mark.long
def test_the_port_with_a_cable_carries_the_paging(model, tmp_path):
    iso, monitor = tmp_path / "test.iso", tmp_path / "monitor"
    names = ["files.contents_survive_eviction", "threads.no_write_lost_to_eviction"]
    options = ["-S", "-monitor", f"unix:{monitor},server,nowait", "-machine", "q35"]
    options += ["-netdev", "user,id=unplugged,restrict=on", "-netdev", "user,id=plugged"]
    options += ["-device", f"{model},netdev=unplugged,addr=2.0,multifunction=on,romfile="]
    options += ["-device", f"{model},netdev=plugged,addr=2.1,romfile="]
    with Node("512M") as node:
        paging = ("--memnode", node.url.replace("127.0.0.1", HOST), "--local", "2M")
        made = run_farseal("image", "--iso", "-o", iso, *paging, "--", program("conformance-static"), *names)
        assert made.returncode == 0, made.stderr
        with Machine(iso, *options, nic=None) as machine, socket.socket(socket.AF_UNIX) as control:
            wait_until(lambda: control.connect_ex(str(monitor)) == 0)
            control.sendall(b"set_link unplugged off\ncont\n")
            lines = machine.powered_off().splitlines()
    assert lines[-3:] == [*(f"ok {name}" for name in names), "farseal: exit status 0"]
