"""Runs an image under QEMU."""

import contextlib
import os
import select
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from farseal import child, machine
from farseal.backend import Backend
from farseal.errors import FarsealError
from farseal.guests import forward_backlog
from farseal.guests.accelerator import choose_accelerator
from farseal.guests.network import LOOPBACK, Network, Port, check_free
from farseal.guests.shares import cache_bytes, place_shares
from farseal.image import Image
from farseal.packing.placing import Placing
from farseal.paging import Paging
from farseal.units import GIB, KIB, MIB

QEMU = "qemu-system-x86_64"
MOST_CPUS = 64
SMALLEST_KERNEL_BYTES = 4 * MIB
DOORBELLS = 6  # of an ivshmem device: the RNIC's, each stream's, one for idle frames and one for shares

_KERNEL_BYTES = 16 * MIB  # the guest kernel's buffers, and stacks for some hundreds of threads
_KERNEL_BYTES_PER_CPU = MIB
_KERNEL_BYTES_FOR_A_NIC = 128 * MIB  # the sockets' buffers
_KERNEL_BYTES_PER_CONNECTION = 132 * KIB
_KERNEL_BYTES_PER_ENTRY = 512
_FAR_PER_RAM_ON_A_NETWORK = 4  # far memory to size tables for, in multiples of host RAM, by default
_LOW_RAM_BYTES = 2 * GIB  # the rest of the guest's RAM lies above the PCI hole
_HIGHEST_RAM_BASE = 1024 * GIB  # on an AMD CPU, QEMU moves high RAM here if it would reach near 1 TiB
_HIGH_DEVICE_BYTES = 8 * GIB  # address space for devices, above RAM
_CACHE_WITH_ITS_INDEX = 1.05
_TABLE_SHARE = 0.015  # of the far size: the pager's tables and the page tables

# QEMU 7.2 emulates VAES wrongly, and the program's own libraries would use it. QEMU's `rep movsb` copies a
# byte at a time, but the C library would prefer it if the CPU advertised ERMS or FSRM.
EMULATED_CPU = "max,-vaes,-erms,-fsrm,-la57"


def cpu_model(accelerator: str, memory_bytes: int) -> str:
    """An emulated CPU has only 40 physical address bits by default. Under KVM the CPU has the host's."""
    if memory_bytes <= _LOW_RAM_BYTES:
        # With more bits and no high RAM, SeaBIOS 1.16.3 packs large devices against the last address, and
        # their alignment pushes the small ones beyond it.
        return EMULATED_CPU if accelerator == "tcg" else "host,host-phys-bits-limit=40"
    address_bits = (_HIGHEST_RAM_BASE + memory_bytes + _HIGH_DEVICE_BYTES).bit_length()
    return f"{EMULATED_CPU},phys-bits={address_bits}" if accelerator == "tcg" else "host"


@dataclass(frozen=True)
class Hardware:
    """The guest's machine."""

    cpus: int | None = None  # None is one for each worker
    network: Network | None = None
    kernel_bytes: int | None = None  # the kernel's share of RAM; None sizes it from cores, NIC and files
    gdb_port: int | None = None  # if set, the guest starts paused
    console: int | None = None  # a descriptor for the kernel's and QEMU's messages; None is standard error
    connections: int = 0  # TCP connections that it is known to get, whose buffers enlarge the kernel's share
    shares: tuple[Placing, ...] = ()  # as --share takes them

    def cpus_for(self, workers: int) -> int:
        if self.cpus is not None and not 1 <= self.cpus <= MOST_CPUS:
            raise FarsealError(f"--cpus must be from 1 to {MOST_CPUS}")
        if self.cpus is not None and workers > self.cpus:
            raise FarsealError(f"--workers {workers} needs as many cores, and --cpus is {self.cpus}")
        return self.cpus or workers

    def host_ports(self) -> list[Port]:
        forwarded = [forward.host for forward in self.network.forwards] if self.network else []
        return forwarded + ([Port("tcp", LOOPBACK, self.gdb_port)] if self.gdb_port else [])


class Guest:
    def __init__(
        self, image: Image, paging: Paging, accelerator: str | None = None, hardware: Hardware | None = None
    ) -> None:
        if shutil.which(QEMU) is None:
            raise FarsealError(f"{QEMU} is not in PATH: install QEMU (Debian and Ubuntu: qemu-system-x86)")
        self._hardware = hardware = hardware or Hardware()
        self.cpus = hardware.cpus_for(paging.workers)
        if hardware.network:
            hardware.network.check()
        self.accelerator = choose_accelerator(accelerator)
        image.check()
        image, self._shares = place_shares(image, hardware.shares)
        self._cache_bytes = cache_bytes(paging.local_bytes) if self._shares else 0
        self._pieces = image.pieces()
        kernel = hardware.kernel_bytes or (
            _KERNEL_BYTES
            + _KERNEL_BYTES_PER_CPU * self.cpus
            + (_KERNEL_BYTES_FOR_A_NIC if hardware.network else 0)
            + _KERNEL_BYTES_PER_CONNECTION * hardware.connections
            + _KERNEL_BYTES_PER_ENTRY * (len(image.files) + 1)
        )
        remote = machine.ram_bytes() * (1 if paging.fabric == "shm" else _FAR_PER_RAM_ON_A_NETWORK)
        far = paging.local_bytes + (paging.memnode_bytes or remote)
        needed = sum(map(len, self._pieces)) + kernel + paging.local_bytes + int(far * _TABLE_SHARE)
        needed += int(self._cache_bytes * _CACHE_WITH_ITS_INDEX)
        self.ram_bytes = -(-needed // (2 * MIB)) * 2 * MIB
        self._console: threading.Thread | None = None
        self._monitor: socket.socket | None = None
        # For a subclass that adds devices: QEMU's options, and the descriptors that they name.
        self._more_options: list[str] = []
        self._more_files: list[int] = []

    def start(
        self, backend: Backend, streams: tuple[int, int, int], cpus: Sequence[int]
    ) -> "subprocess.Popen[bytes]":
        check_free(self._hardware.host_ports())
        if self._hardware.network:
            self._hardware.network.check_tap()
            self._hardware.network.check_nic(QEMU)
        device = backend.expect_guest(self.accelerator == "tcg", streams)
        if self._shares:
            backend.share(self._shares, self._cache_bytes)
        with contextlib.ExitStack() as for_qemu:
            # The kernel's and QEMU's messages come through a socket: given our standard error, QEMU
            # would make that descriptor non-blocking.
            console, qemu_end = socket.socketpair()
            for_qemu.enter_context(qemu_end)
            image = for_qemu.enter_context(open(os.memfd_create("farseal-image"), "wb"))
            image.writelines(self._pieces)
            image.flush()
            files = [backend.dma_file, device, qemu_end.fileno(), image.fileno()]
            if self._hardware.gdb_port:
                self._monitor, monitor_end = socket.socketpair()
                files.append(for_qemu.enter_context(monitor_end).fileno())
            process = child.start(
                self._command(*files),
                cpus,
                stdin=subprocess.DEVNULL,
                stdout=qemu_end.fileno(),
                stderr=qemu_end.fileno(),
                pass_fds=files + self._more_files,
            )
        if self._hardware.network:
            forward_backlog.lengthen(process.pid, [each.host for each in self._hardware.network.forwards])
        self._backend, self._errors = backend, streams[2]
        apart = self._hardware.console
        route = (streams[2], backend.take_unfinished_line) if apart is None else (apart, lambda: False)
        self._console = threading.Thread(target=_forward, args=(console, *route), daemon=True)
        self._console.start()
        return process

    def finish_line(self) -> None:
        """Call before printing a message, in case the program has left a line unfinished."""
        _write(self._errors, b"\n" * self._backend.take_unfinished_line())

    def finish_console(self) -> None:
        """Call once QEMU has ended, so that its last output is printed before our own messages."""
        if self._console:
            self._console.join()
        if self._monitor:
            self._monitor.close()

    def is_paused(self) -> bool:
        if self._monitor is None:
            return False
        from farseal.guests import debugging

        return debugging.is_paused(self._monitor)

    def _command(
        self, ram: int, device: int, console: int, image: int, monitor: int | None = None
    ) -> list[str]:
        network = self._hardware.network
        words = [f"cpus={self.cpus}", *(network.kernel_options() if network else ())]
        size = f"{self.ram_bytes // MIB}M"
        options: list[tuple[str, ...]] = [
            ("-machine", f"pc,memory-backend=ram,max-ram-below-4g={_LOW_RAM_BYTES},dump-guest-core=off"),
            ("-accel", self.accelerator),
            ("-cpu", cpu_model(self.accelerator, self.ram_bytes)),
            ("-smp", str(self.cpus)),
            ("-m", size),
            ("-object", f"memory-backend-file,id=ram,size={size},mem-path=/proc/self/fd/{ram},share=on"),
            ("-chardev", f"socket,id=launcher,fd={device}"),
            ("-device", f"ivshmem-doorbell,chardev=launcher,vectors={DOORBELLS}"),
            ("-chardev", f"socket,id=console,fd={console}"),
            ("-serial", "chardev:console"),
            ("-device", "isa-debug-exit"),
            ("-display", "none"),
            ("-kernel", f"/proc/self/fd/{image}"),
            ("-append", " ".join(words)),
            *(network.qemu_options() if network else ()),
        ]
        if self._hardware.gdb_port:
            options += [
                ("-S", "-gdb", f"tcp:{LOOPBACK}:{self._hardware.gdb_port}"),
                ("-chardev", f"socket,id=monitor,fd={monitor}"),
                ("-mon", "chardev=monitor,mode=control"),
            ]
        return [
            QEMU,
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
            *(word for pair in options for word in pair),
            *self._more_options,
        ]


def _forward(console: socket.socket, destination: int, take_unfinished_line: Callable[[], bool]) -> None:
    """By whole lines, so that the program's output never lands inside one."""
    with console, console.makefile("rb") as lines:
        for line in lines:
            _write(destination, b"\n" * take_unfinished_line() + line)


def _write(destination: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(destination, data) :]
        except BlockingIOError:
            writable = select.poll()
            writable.register(destination, select.POLLOUT)
            writable.poll()
        except OSError:
            return  # nobody can read it, and the guest would block if we stopped reading its console
