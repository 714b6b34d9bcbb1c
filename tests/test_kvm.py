"""The unikernel under KVM, in Debian's kernel, on an AMD CPU that QEMU emulates.

FARSEAL_KVM_RUNS=30 makes a series of it, with a new machine for each run.
"""

import os
import random

import pytest

import linux_guest
from farseal import native
from helpers import program

pytestmark = pytest.mark.alone

RUNS = int(os.environ.get("FARSEAL_KVM_RUNS", "1"))
BEHAVIOURS = [
    "files.contents_survive_eviction",
    "signals.privileged_instructions",
    "signals.registers_and_red_zone_survive",
    "threads.no_write_after_mprotect",
]

# A second emulated CPU would break KVM itself, in two ways:
# - Whenever any CPU restores x87 state, QEMU's cpu_clear_ignne() rewrites the first CPU's `hflags2` with no
#   lock (7.2 and 10.0 alike). That word also holds SVM's global interrupt flag and nested paging's switch, so
#   an entry to a guest or an exit from it can be half undone, and the machine resets or hangs.
# - Linux takes the time-stamp counters of several such CPUs for unstable, and KVM then lets its guest's
#   drift apart, which the unikernel refuses.
HOST_CPUS = 1


def on_one_core():
    """Keeps QEMU's main thread from running at the same moment as its CPU.

    An SVM exit rewrites the CPU's `interrupt_request` with no lock, and the main thread raises the timer's
    interrupt there. That is the likely cause of a rare stall, in which Linux gets no more timer interrupts.
    """
    return ("taskset", "--cpu-list", str(random.choice(sorted(os.sched_getaffinity(0)))))


@pytest.mark.long
@pytest.mark.timeout(450)
@pytest.mark.parametrize("run", range(RUNS))
@pytest.mark.longest
def test_it_runs_under_kvm_on_an_emulated_amd_cpu(run, tmp_path):
    options = "--accel kvm --cpus 2 --local 2M --memnode-size 256M --timeout 60s"
    command = [native.built("bin/farseal"), "boot", *options.split(), "--", program("conformance-static")]
    with linux_guest.booted(tmp_path, memory_mib=1024, cpus=HOST_CPUS, prefix=on_one_core()) as host:
        host.shell("modprobe kvm_amd")
        result = host.run([*command, *BEHAVIOURS], timeout=240)
        expected = "".join(f"ok {name}\n" for name in BEHAVIOURS)
        assert (result.returncode, result.stdout) == (0, expected), f"{result}{host.console()}"
