"""`farseal swap` in a Linux guest, and programs for it to swap."""

import contextlib
import itertools
import json
import re
import sys
from pathlib import Path

import linux_guest
from farseal import native
from farseal.benchmarks.real_programs import nbd_baseline
from farseal.units import KIB

PATIENCE = 400
MEMORY_MIB = 512
CGROUPS = "/sys/fs/cgroup"

_SET_UP = f"""
{nbd_baseline.NETWORK_UP}
mount -t cgroup2 cgroup {CGROUPS}
echo +memory >{CGROUPS}/cgroup.subtree_control
for setting in /sys/class/bdi/9p-*/read_ahead_kb; do echo 1024 >$setting; done
"""


@contextlib.contextmanager
def booted(folder):
    linux_guest.require(nbdkit="nbdkit", **{"nbd-client": "nbd-client"})
    # Later kernels have secret memory by default.
    options = {
        "qemu_options": nbd_baseline.NETWORK,
        "kernel_options": "secretmem.enable=1",
    }
    with linux_guest.booted(folder, MEMORY_MIB, cpus=1, **options) as guest:
        guest.shell(_SET_UP, PATIENCE)
        guest.first_reserve = kernel_reserve(guest)
        yield guest


def farseal(*words):
    return [native.built("bin/farseal").resolve(), *words]


def node_options(*nodes):
    """For nodes on this machine's loopback, outside the guest."""
    return [f"--memnode=tcp://{nbd_baseline.HOST}:{node.port}" for node in nodes]


def swap(guest, *words, prefix=(), status=0):
    result = guest.run([*prefix, *farseal("swap", *words)], timeout=PATIENCE)
    assert result.returncode == status, f"{result}\n{guest.console()[-2000:]}"
    return result


def status(guest):
    return json.loads(guest.run(farseal("swap", "status", "--json"), timeout=PATIENCE).stdout)


def kernel_reserve(guest):
    return int(guest.shell("cat /proc/sys/vm/min_free_kbytes", PATIENCE)) * KIB


def assert_nothing_is_left(guest):
    left = "tail -n +2 /proc/swaps; cat /sys/block/nbd*/pid 2>/dev/null; ls /run/farseal-swap"
    running = "grep -l -e '(nbdkit) [^Z]' -e '(farseal-sentry) [^Z]' /proc/[0-9]*/stat 2>/dev/null"
    assert guest.run(["sh", "-c", f"{left}; {running}"]).stdout == "lock\n"
    assert kernel_reserve(guest) == guest.first_reserve


@contextlib.contextmanager
def swap_on(guest, *words, prefix=()):
    """Yields the server's process id. The kernel's log starts afresh."""
    guest.shell("dmesg -C")
    said = swap(guest, "on", *words, prefix=prefix).stdout
    try:
        yield int(re.search(r"server +process (\d+)", said)[1])
    finally:
        swap(guest, "off")
    assert_nothing_is_left(guest)


def figures(guest, path):
    """The numbers of a file such as /proc/PID/status, with sizes in bytes."""
    found = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", guest.shell(f"cat {path}", PATIENCE), re.M)
    return {name: int(number) * (KIB if unit else 1) for name, number, unit in found}


def in_cgroup(guest, name, limit):
    """Makes one, and returns the prefix that runs a command there."""
    guest.shell(f"mkdir {CGROUPS}/{name}; echo {limit} >{CGROUPS}/{name}/memory.max")
    return ["sh", "-c", f'echo 0 >{CGROUPS}/{name}/cgroup.procs && exec "$@"', "sh"]


class Holder:
    """tests/programs/swapped.py"""

    def __init__(self, guest, mib, kind="private", prefix=()):
        self._guest = guest
        self._lines = itertools.count(1)
        source = Path(__file__).resolve().parent / "programs/swapped.py"
        self.process = guest.start([*prefix, sys.executable, "-IS", source, mib, kind], takes_input=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()

    def attempt(self, action, generation=0):
        """Returns None, or the status with which the program ended."""
        process, lines = self.process, next(self._lines)
        process.write(f"{action} {generation}\n")
        self._guest.wait_until(
            lambda: process.stdout.count("done\n") == lines or process.returncode is not None,
            process,
            PATIENCE,
        )
        return process.returncode

    def do(self, action, generation=0):
        assert self.attempt(action, generation) is None, f"{self.process}\n{self._guest.console()[-2000:]}"

    def swap_out(self, generation):
        """Returns once the pages are in swap alone. The first pass writes them, and the second frees them."""
        self.do("fill", generation)
        group = self._guest.shell(f"cut -d: -f3 /proc/{self.process.pid}/cgroup").strip()
        self.do("out")
        self.drop_swap_cache(group)

    def drop_swap_cache(self, group):
        self._guest.shell(
            f"cd {CGROUPS}{group}; until [ $(awk '$1 == \"swapcached\" {{print $2}}' memory.stat) = 0 ]; "
            "do echo 1G >memory.reclaim || sleep 0.1; done 2>/dev/null",
            PATIENCE,
        )
