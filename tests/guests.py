"""Starts guests that keep running: under `farseal boot`, or from an ISO on a machine of their own."""

import re
import socket
import subprocess
import tempfile

from farseal import child, native
from farseal.guests.qemu import EMULATED_CPU, QEMU
from memnodes import Process, wait_until

# QEMU's user network shows the host's loopback at this address.
HOST = "10.0.2.2"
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


class Booted(Process):
    def __init__(self, options, *argv):
        super().__init__([native.built("bin/farseal"), "boot", *options, "--", *argv])

    def read_until(self, text):
        while text not in (line := self.process.stdout.readline()):
            assert line, self.errors()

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
