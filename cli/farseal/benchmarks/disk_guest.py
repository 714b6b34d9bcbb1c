"""Farseal's disk against NBD under dm-crypt, in turns, in one emulated guest and over one link.

Both encrypt in the guest. Their servers run on this machine, which the guest reaches by QEMU's user network.
"""

import functools
import re
import shlex
import statistics
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from farseal.benchmarks.programs import QUICK, Cases
from farseal.benchmarks.real_programs import guest, memory_servers, nbd_baseline
from farseal.benchmarks.real_programs.plan import Program, case, farseal_command
from farseal.benchmarks.real_programs.workloads import WORKLOADS
from farseal.disk import BLOCK_BYTES
from farseal.errors import FarsealError
from farseal.guests import debian_kernel
from farseal.units import MIB

_ROUNDS = 1 if QUICK else 5
_REQUESTS = 200 if QUICK else 3000
_DEPTHS = (1, 32)
# Requests scatter over this much, so that the kernel can merge none. It is all written first.
_DATA_BYTES = (2 if QUICK else 16) * MIB
_STEP_BYTES = 163 * BLOCK_BYTES
_WORKLOAD = "zipf_write"
_SWAP_BYTES = 512 * MIB  # Linux writes clean pages again once its swap is half full

# `null` is nbdkit with no cipher, network or memory behind it, which no plug-in can beat.
_DISKS = {"farseal": "/dev/nbd1", "null": "/dev/nbd2", "dm_crypt": nbd_baseline.DISK}

# The subshell stays as nbdkit's parent, since some builds of it end with theirs.
_SERVE = """
mkfifo /run/greeting
{farseal} disk --size {size} --socket /run/disk --memnode {node} >/run/greeting &
(nbdkit --foreground --unix /run/null null {size}; exit) >/dev/null &
grep -m 1 listening /run/greeting
until [ -S /run/null ]; do sleep 0.1; done
"""


def check_machine() -> None:
    nbd_baseline.check_machine()
    debian_kernel.tool("qemu-img", "qemu-utils")


def _requests_per_second(linux: guest.Guest, disk: str, operation: str, depth: int) -> float:
    # qemu-img goes over the whole of a disk unless it is given a part.
    image = f"driver=raw,size={_DATA_BYTES},file.driver=host_device,file.filename={disk}"
    options = f"-t none -i native -c {_REQUESTS} -d {depth} -s {BLOCK_BYTES} -S {_STEP_BYTES}"
    writing = "-w --pattern 90" if operation == "write" else ""
    said = linux.shell(f"qemu-img bench {options} {writing} --image-opts {image}")
    if not (found := re.search(r"Run completed in ([\d.]+) seconds", said)):
        raise FarsealError(f"qemu-img gave no time: {said}")
    return _REQUESTS / float(found[1])


def _in_turns(name: str, unit: str, sides: Mapping[str, Callable[[], float]]) -> Cases:
    """Each side's median, and that of the rounds' ratios. A ratio above 1 means that Farseal is faster."""
    rounds = [{side: sample() for side, sample in sides.items()} for _ in range(_ROUNDS)]
    cases: Cases = {}
    for side in sides:
        cases |= case(f"{name}.{side}", statistics.median(each[side] for each in rounds), unit)
    ratio = statistics.median(each["farseal"] / each["dm_crypt"] for each in rounds)
    return cases | case(f"{name}.speed_ratio", 1 / ratio if unit == "s" else ratio, "x")


def _disks(linux: guest.Guest, farseal: str, node: str) -> Cases:
    linux.shell(_SERVE.format(farseal=farseal, size=_DATA_BYTES, node=node))
    linux.shell(
        nbd_baseline.attach("nbd1", "-unix /run/disk") + nbd_baseline.attach("nbd2", "-unix /run/null")
    )
    for disk in _DISKS.values():
        linux.shell(f"dd if=/dev/urandom of={disk} bs=1M count={_DATA_BYTES // MIB} oflag=direct status=none")
    cases: Cases = {}
    for operation in ("read", "write"):
        for depth in _DEPTHS:
            sides = {
                side: functools.partial(_requests_per_second, linux, disk, operation, depth)
                for side, disk in _DISKS.items()
            }
            cases |= _in_turns(f"guest.{operation}.depth{depth}", "1/s", sides)
    return cases


def _swapping(linux: guest.Guest, farseal: str, node: str) -> Cases:
    workload = WORKLOADS[_WORKLOAD]
    with tempfile.TemporaryDirectory() as compiled:
        program = Program.sized(workload, Path(compiled), workload.small.shrink)
        linux.cache_files(program)
        linux.shell(f"{farseal} swap on --size {_SWAP_BYTES} --memnode {node}; mkswap -q {nbd_baseline.DISK}")

        def timed() -> float:
            """The swap of the highest priority takes all its pages."""
            if not (outcome := linux.swapped(program, workload.small.share, "off")):
                raise FarsealError(f"the guest's OOM killer ended {_WORKLOAD}")
            return outcome.seconds

        def on_dm_crypt() -> float:
            linux.shell(f"swapon --priority 100 {nbd_baseline.DISK}")
            seconds = timed()
            linux.shell(f"swapoff {nbd_baseline.DISK}")
            return seconds

        return _in_turns(f"guest.swap.{_WORKLOAD}", "s", {"farseal": timed, "dm_crypt": on_dm_crypt})


def run() -> Cases:
    """Raises FarsealError if this machine lacks a tool, as check_machine() does."""
    check_machine()
    with (
        memory_servers.memory_node(farseal_command()) as node_port,
        memory_servers.nbd_server() as nbd_port,
        guest.started(nbd_baseline.NETWORK) as linux,
    ):
        linux.shell(nbd_baseline.set_up(nbd_port))
        farseal, node = shlex.join(farseal_command()), f"tcp://{nbd_baseline.HOST}:{node_port}"
        cases = _disks(linux, farseal, node) | _swapping(linux, farseal, node)
    return {name: result | {"accelerator": "tcg"} for name, result in cases.items()}
