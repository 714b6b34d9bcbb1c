"""Runs an image under QEMU."""

import os
import shutil
import socket
import subprocess
import threading
from collections.abc import Sequence

from farseal import child, elf, machine
from farseal.errors import FarsealError
from farseal.image import Image
from farseal.paging import Paging
from farseal.rig import Rig
from farseal.units import MIB

QEMU = "qemu-system-x86_64"

_KERNEL_BYTES = 16 * MIB  # its buffers, and stacks for some hundreds of threads
_FAR_PER_RAM_ON_A_NETWORK = 4  # what the guest has tables for, unless --memnode-size says
_TABLE_SHARE = 0.015  # of the far size: the pager's tables and the page tables

# QEMU 7.2 emulates VAES wrongly, and the program's own libraries would use it. Its `rep movsb` goes a byte at
# a time, which the C library would take for fast.
EMULATED_CPU = "max,-vaes,-erms,-fsrm,-la57"


def choose_accelerator() -> str:
    """/dev/kvm can open and still be of no use, so the CPU must show hardware virtualization too."""
    usable = machine.cpu_flags() & {"vmx", "svm"} and os.access("/dev/kvm", os.R_OK | os.W_OK)
    return "kvm" if usable else "tcg"


class Guest:
    def __init__(self, image: Image, paging: Paging, accelerator: str | None = None) -> None:
        if shutil.which(QEMU) is None:
            raise FarsealError(f"{QEMU} is not in PATH: install QEMU (Debian and Ubuntu: qemu-system-x86)")
        self.accelerator = accelerator or choose_accelerator()
        self._packed = image.pack()
        program = len(self._packed) + elf.writable_bytes(image.program, image.argv[0])
        remote = machine.ram_bytes() * (1 if paging.fabric == "shm" else _FAR_PER_RAM_ON_A_NETWORK)
        far = paging.local_bytes + (paging.memnode_bytes or remote)
        needed = program + _KERNEL_BYTES + paging.local_bytes + int(far * _TABLE_SHARE)
        self.ram_bytes = -(-needed // (2 * MIB)) * 2 * MIB
        self._console: threading.Thread | None = None

    def start(
        self, rig: Rig, streams: tuple[int, int, int], cpus: Sequence[int]
    ) -> "subprocess.Popen[bytes]":
        device = rig.expect_guest(self.accelerator == "tcg", streams)
        # The kernel's and QEMU's messages. Given our own standard error, QEMU would make it non-blocking.
        console, qemu_end = socket.socketpair()
        with qemu_end, open(os.memfd_create("farseal-image"), "wb") as image:
            image.write(self._packed)
            image.flush()
            process = child.start(
                self._command(rig.dma_file, device, qemu_end.fileno(), image.fileno()),
                cpus,
                stdin=subprocess.DEVNULL,
                stdout=qemu_end.fileno(),
                stderr=qemu_end.fileno(),
                pass_fds=(rig.dma_file, device, qemu_end.fileno(), image.fileno()),
            )
        self._console = threading.Thread(target=_forward, args=(console, streams[2]), daemon=True)
        self._console.start()
        return process

    def finish_console(self) -> None:
        """Call once QEMU has ended, so that its last words come before ours."""
        if self._console:
            self._console.join()

    def _command(self, ram: int, device: int, console: int, image: int) -> list[str]:
        size = f"{self.ram_bytes // MIB}M"
        options = [
            ("-machine", "pc,memory-backend=ram,max-ram-below-4g=2G,dump-guest-core=off"),
            ("-accel", self.accelerator),
            ("-cpu", EMULATED_CPU if self.accelerator == "tcg" else "host"),
            ("-m", size),
            ("-object", f"memory-backend-file,id=ram,size={size},mem-path=/proc/self/fd/{ram},share=on"),
            ("-chardev", f"socket,id=launcher,fd={device}"),
            ("-device", "ivshmem-doorbell,chardev=launcher,vectors=4"),
            ("-chardev", f"socket,id=console,fd={console}"),
            ("-serial", "chardev:console"),
            ("-device", "isa-debug-exit"),
            ("-display", "none"),
            ("-kernel", f"/proc/self/fd/{image}"),
        ]
        return [
            QEMU,
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
            *(word for pair in options for word in pair),
        ]


def _forward(console: socket.socket, destination: int) -> None:
    with console:
        while data := console.recv(4096):
            try:
                os.write(destination, data)
            except OSError:
                continue  # keep reading, or the guest would block on its console
