"""Chooses between KVM and QEMU's emulation."""

import fcntl
import os

import click

from farseal import machine
from farseal.errors import FarsealError

KVM_DEVICE = "/dev/kvm"

_GET_API_VERSION, _CREATE_VM = 0xAE00, 0xAE01
_API_VERSION = 12

accel_option = click.option(
    "--accel", type=click.Choice(["tcg", "kvm"]), help="By default KVM where it works, else emulation."
)


def check_host(accelerator: str | None, host: str) -> None:
    if accelerator and host != "unikernel":
        raise click.UsageError("--accel is for --host unikernel")


def kvm_problem() -> str | None:
    """Says why KVM cannot make a virtual machine and how to fix that. None if KVM works."""
    try:
        device = os.open(KVM_DEVICE, os.O_RDWR)
    except PermissionError:
        return f"you may not open {KVM_DEVICE}; run `sudo usermod -aG kvm $USER` and log in again"
    except OSError as error:
        return (
            f"cannot open {KVM_DEVICE} ({error.strerror}); turn on virtualization in the firmware and load"
            f" kvm_intel or kvm_amd, or give a container `--device {KVM_DEVICE}`"
        )
    try:
        if (version := fcntl.ioctl(device, _GET_API_VERSION)) != _API_VERSION:
            return f"{KVM_DEVICE} has API version {version}, and QEMU needs {_API_VERSION}"
        os.close(fcntl.ioctl(device, _CREATE_VM))
    except OSError as error:
        return f"{KVM_DEVICE} makes no virtual machine ({error.strerror}); stop any other hypervisor"
    finally:
        os.close(device)
    return None


def choose_accelerator(wanted: str | None = None) -> str:
    """/dev/kvm can open and still be unusable, so KVM is the default only if the CPU also has vmx or svm."""
    if wanted == "kvm" and (problem := kvm_problem()):
        raise FarsealError(f"KVM cannot work here: {problem}. `--accel tcg` emulates instead")
    return wanted or ("kvm" if machine.cpu_flags() & {"vmx", "svm"} and not kvm_problem() else "tcg")
