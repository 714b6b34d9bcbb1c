"""Whether the unikernel boots, emulated and on KVM."""

import re
import shutil
import subprocess
from collections.abc import Iterator

from farseal import machine, native
from farseal.doctor.finding import Finding, fail, lacks, ok, trial
from farseal.guests import accelerator
from farseal.guests.qemu import QEMU


def _boot(how: str) -> str | None:
    program = str(native.built("libexec/bench-guest-hello"))
    return trial([*native.command(), "boot", "--accel", how, "--local", "4M", "--", program])


def qemu() -> Iterator[Finding]:
    install = "sudo apt install qemu-system-x86"
    if shutil.which(QEMU) is None:
        yield fail("qemu", f"{QEMU} is not in PATH", f"{install}; `--host linux` needs no QEMU")
    elif problem := _boot("tcg"):
        fix = f"put right what it says; QEMU must have the ivshmem device, as Debian's does ({install})"
        yield fail("qemu", f"the unikernel does not boot: {problem}", fix)
    else:
        words = subprocess.run([QEMU, "--version"], capture_output=True, text=True, check=False).stdout
        version = re.search(r"version \S+", words)
        yield ok("qemu", f"{version[0] if version else 'it'} boots the unikernel")


def kvm() -> Iterator[Finding]:
    if not machine.cpu_flags() & {"vmx", "svm"}:
        yield lacks(
            "kvm",
            "the CPU shows neither vmx nor svm, so guests are emulated",
            "turn on virtualization in the firmware, or nested virtualization for this virtual machine",
        )
    elif problem := accelerator.kvm_problem():
        cause, _, fix = problem.partition("; ")
        yield lacks("kvm", f"{cause}, so guests are emulated", fix or "use a kernel with today's KVM")
    elif problem := _boot("kvm"):
        yield fail(
            "kvm", f"it would be chosen, but the unikernel does not boot: {problem}", "give --accel tcg"
        )
    else:
        yield ok("kvm", "it boots the unikernel")
