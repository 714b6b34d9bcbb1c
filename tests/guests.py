"""Starts guests that keep running: under `farseal boot`, or from an ISO on a machine of their own."""

import json
import re
import socket
import subprocess
import tempfile

from farseal import child, native
from farseal.guests.qemu import EMULATED_CPU, QEMU
from helpers import STOPPED, run_farseal
from memnodes import Process, wait_until

# QEMU's user network shows the host's loopback at this address.
HOST = "10.0.2.2"
STOP = f"farseal: exit status {STOPPED}\n"
UEFI = ("-machine", "q35", "-bios", "/usr/share/ovmf/OVMF.fd")

# What the kernel may truly say of healthy nodes, at any time, when the host is busy.
_OF_SPEED = re.compile(
    r"^farseal: (warning: memory node \S+ (is slow|does not answer, and no other)"
    r"|memory node \S+ is no longer slow|no longer waiting for memory node).*\n",
    re.MULTILINE,
)


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def in_guest(node):
    return getattr(node, "url", node).replace("127.0.0.1", HOST)


def sweep_rocksdb(port, rates, out):
    """For a guest that serves 16 MiB behind that port of the host. Returns how many requests it answered."""
    load = ("--size", "16M", "--rates", ",".join(map(str, rates)), "--duration", "2s")
    result = run_farseal(
        "sweep", "--app", "rocksdb", "--target", f"udp://127.0.0.1:{port}", *load, "--out", out
    )
    assert result.returncode == 0, result.stderr
    points = json.loads((out / "results.json").read_text())["points"]
    assert [point["offered_rps"] for point in points] == rates
    assert all(point["completed"] > 0 and point["wrong"] == 0 for point in points)
    return sum(point["completed"] for point in points)


class Booted(Process):
    def __init__(self, options, *argv):
        super().__init__([native.built("bin/farseal"), "boot", *options, "--", *argv])

    def stop(self):
        """Returns its exit status."""
        self.process.terminate()
        return self.process.wait(60)


class Machine:
    """Plain QEMU: no launcher, no ivshmem, and the serial port for all it has to say.

    With `com1`, the first port writes to that file, and the console is the second.
    """

    def __init__(self, iso, *options, nic="model=e1000e", cpu=EMULATED_CPU, com1=None):
        self._console = tempfile.TemporaryFile("ab+")  # noqa: SIM115
        command = [QEMU, "-nodefaults", "-no-reboot", "-display", "none", "-m", "512M"]
        command += [*(("-serial", f"file:{com1}") if com1 else ()), "-serial", "stdio"]
        command += [
            "-cpu",
            cpu,
            *(("-cdrom", iso) if iso else ()),
            *(("-nic", f"user,{nic}") if nic else ()),
            *options,
        ]
        self.process = child.start(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=self._console, stderr=self._console
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._console, self.process:
            self.process.kill()

    def console(self):
        with open(f"/proc/self/fd/{self._console.fileno()}", errors="replace", newline="") as file:
            return file.read().replace("\r", "")

    def expect(self, text, seconds=180):
        wait_until(lambda: text in self.console() or self.process.poll() is not None, seconds)
        assert text in self.console(), self.console()[-2000:]

    def type(self, text):
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def powered_off(self):
        """Returns what the kernel and the program have printed, but for remarks on the nodes' speed."""
        assert self.process.wait(240) == 0, self.console()[-2000:]
        return _OF_SPEED.sub("", self.console()[self.console().index("farseal: ") :])


class Pages(Machine):
    """tests/programs/pages.cc"""

    def __init__(self, image, nodes, line="", *options):
        line = f"local=1m memnode={','.join(map(in_guest, nodes))} {line}"
        super().__init__(None, "-kernel", image, "-append", line, *options)

    def start(self, pages=900):
        self.expect("local and the rest on")
        self.do(f"map {pages} 0")

    def do(self, line):
        done = self.console().count("done\n")
        self.type(f"{line}\n")
        wait_until(lambda: self.console().count("done\n") > done or self.process.poll() is not None, 180)
        assert self.console().count("done\n") > done, self.console()

    def counter(self, name):
        self.do(f"counter 0 0 {name}")
        return int(re.findall(r"(\d+) done\n", self.console())[-1])

    def fill(self):
        self.start()
        self.do("fill 1 0")

    def leave(self):
        self.type("end of input\n")
        assert self.powered_off().endswith("farseal: exit status 0\n")

    def last_words(self, line):
        self.type(f"{line}\n")
        return self.cause_of_stop()

    def cause_of_stop(self):
        output = self.powered_off()
        assert output.endswith(STOP)
        return output.splitlines()[-2]
