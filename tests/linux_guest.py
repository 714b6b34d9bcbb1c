"""Runs commands under Debian's stock kernel, for features and privileges that this machine may lack.

The guest sees this machine's files at their usual paths, so it runs the real build. What it writes stays
in its own memory, except under `shared`. It has no network device unless it is given a tap.

    with linux_guest.booted(folder) as guest:
        guest.shell("modprobe dummy")
        assert guest.run(["uname", "-r"]).returncode == 0
"""

import contextlib
import itertools
import re
import shlex
import signal
import time

import pytest

from farseal import native
from farseal.errors import FarsealError
from farseal.guests import debian_kernel, shell_guest


def require(**packages):
    """Skips unless each program is installed. The values are their Debian packages."""
    try:
        for name, package in packages.items():
            debian_kernel.tool(name, package)
    except FarsealError as error:
        pytest.skip(str(error))


def require_kernel():
    """Skips unless Debian's kernel can be fetched and booted here."""
    try:
        debian_kernel.check_machine()
    except FarsealError as error:
        pytest.skip(str(error))


class Process:
    """A command in the guest, in a session of its own. Its output and status come by the shared folder."""

    def __init__(self, guest, number, argv, environment, takes_input):
        self._guest = guest
        self.argv = [str(word) for word in argv]
        self._folder = guest.shared / f".process-{number}"
        self._folder.mkdir()
        self._input = f"/run/input-{number}"
        self._writes = itertools.count()
        settings = [f"{name}={value}" for name, value in environment.items()]
        # The shell would have a background command ignore SIGINT.
        command = shlex.join(["setsid", "env", "--default-signal", *settings, *self.argv])
        (self._folder / "script").write_text(
            f"cd {shlex.quote(str(self._folder))}\n"
            f"{f'mkfifo {self._input}' if takes_input else f'ln -s /dev/null {self._input}'}\n"
            f"exec 3<>{self._input}\n"  # before the pid is known, or an early write would find no reader
            f"(cd ..; exec {command}) <&3 3<&- >stdout 2>stderr &\n"
            "echo $! >pid\nwait $! 2>/dev/null\necho $? >status\n"
        )
        guest.send(f"sh {shlex.quote(str(self._folder / 'script'))} &")
        guest.wait_until(
            lambda: self._read("pid").endswith("\n"), f"{self.argv[0]} to start", shell_guest.BOOT_SECONDS
        )
        self.pid = int(self._read("pid"))

    def _read(self, name):
        path = self._folder / name
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def stdout(self):
        return self._read("stdout")

    @property
    def stderr(self):
        return self._read("stderr")

    @property
    def returncode(self):
        """As a shell gives it, or None while the command runs."""
        status = self._read("status")
        return int(status) if status.endswith("\n") else None

    def __str__(self):
        return f"`{shlex.join(self.argv)}`, status {self.returncode}:\n{self.stdout}{self.stderr}"

    def write(self, text):
        """Adds a few lines to its standard input, if it was started with `takes_input`."""
        piece = self._folder / f"input-{next(self._writes)}"
        piece.write_text(text)
        self._guest.send(f"cat {shlex.quote(str(piece))} 1<>{self._input}")

    def send_signal(self, number):
        """To its whole process group, once it has one."""
        self._guest.send(f"kill -{int(number)} -{self.pid} || kill -{int(number)} {self.pid}")

    def wait_for_output(self, pattern, timeout=120):
        """Returns the match, once its standard output has one."""
        self._guest.wait_until(
            lambda: self.returncode is not None or re.search(pattern, self.stdout), self, timeout
        )
        found = re.search(pattern, self.stdout)
        assert found, f"no {pattern!r} from {self}"
        return found

    def wait(self, timeout=120):
        self._guest.wait_until(lambda: self.returncode is not None, self, timeout)
        return self.returncode

    def kill(self):
        if self.returncode is None:
            self.send_signal(signal.SIGKILL)
            self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Guest:
    def __init__(self, qemu, commands, shared, console):
        self._qemu, self._commands, self._console = qemu, commands, console
        self.shared = shared  # writable on both sides, at the same path; commands start in it
        self._numbers = itertools.count()

    def console(self):
        """What QEMU and the kernel have printed."""
        return self._console.read_text(errors="replace")

    def send(self, line):
        self._commands.sendall(line.encode() + b"\n")

    def wait_until(self, condition, what, timeout):
        deadline = time.monotonic() + timeout
        while not condition():
            if self._qemu.poll() is not None:
                pytest.fail(f"the guest ended in the wait for {what}\n{self.console()[-4000:]}")
            if time.monotonic() > deadline:
                pytest.fail(f"waited {timeout} s for {what}\n{self.console()[-4000:]}")
            time.sleep(0.02)

    def wait_for_power_off(self, timeout):
        self._qemu.wait(timeout)

    def start(self, argv, environment=None, takes_input=False):
        """Starts a command as root. Leaving the result's `with` block kills it."""
        environment = {"FARSEAL_BUILD": native.built(".").resolve(), **(environment or {})}
        return Process(self, next(self._numbers), argv, environment, takes_input)

    def run(self, argv, environment=None, timeout=120):
        """Returns the ended process. Past the time limit, it is killed and the test fails."""
        with self.start(argv, environment) as process:
            process.wait(timeout)
        return process

    def shell(self, script, timeout=120):
        """Returns the output of a script, every command of which must succeed."""
        process = self.run(["sh", "-ec", script], timeout=timeout)
        assert process.returncode == 0, str(process)
        return process.stdout


@contextlib.contextmanager
def booted(
    folder, memory_mib=2048, cpus=2, prefix=(), tap=None, systemd=False, qemu_options=(), kernel_options=""
):
    """Yields a Guest whose files are in the empty `folder`. It ends with the block, or with this thread.

    `prefix` runs QEMU on chosen cores, or in a namespace where `tap` is the far end of a virtio-net device.
    With `systemd`, that is process 1.
    """
    network = ["-nic", f"tap,ifname={tap},script=no,downscript=no,model=virtio-net-pci"] if tap else []
    require_kernel()
    if systemd:
        require(systemctl="systemd")
    options = [*network, *qemu_options]
    with shell_guest.started(folder, memory_mib, cpus, prefix, options, kernel_options, systemd) as shell:
        guest = Guest(shell.qemu, shell.commands, shell.shared, shell.console)
        guest.run(["true"])
        yield guest
