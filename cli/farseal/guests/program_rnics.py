"""A guest whose program drives RNICs of its own, with no trap in the way. See launch/program_rnic.h."""

import contextlib
import os
import subprocess
from collections.abc import Sequence
from typing import Any

from farseal.backend import Backend
from farseal.guests.qemu import DOORBELLS, Guest, Hardware
from farseal.image import Image
from farseal.node import ComputeNode
from farseal.paging import Paging
from farseal.placement import place
from farseal.units import MIB

_FIRST_SLOT = 16  # launch/program_rnic.h has it too
_STAGING_BYTES = 16 * MIB  # of DMA memory, beside the frames

# The program's own memory is the kernel's to page, and must never be evicted, or it would trap after all.
_PROGRAM_BYTES = 64 * MIB
_PROGRAM_BYTES_PER_WORKER = 4 * MIB
_FAR_BYTES_PER_TABLE_BYTE = 32


class ProgramRnicNode(ComputeNode):
    """`paging` is for each of the program's RNICs. The first takes the requests and gives the counters.

    `far_bytes` is how much the program pages through them all."""

    def __init__(
        self,
        argv: Sequence[str],
        paging: Paging,
        far_bytes: int,
        rnics: int = 1,
        streams: tuple[int, int, int] | None = None,
        accelerator: str | None = None,
    ) -> None:
        image = Image.of_program(argv)
        super().__init__("unikernel", image, paging, pin=True, streams=streams, accelerator=accelerator)
        self._guest = self._machine = _Machine(image, paging, far_bytes, rnics, self.accelerator)
        self.ram_bytes = _dma_bytes(paging)  # what this node's own RNIC can reach

    def kernel_counters(self) -> dict[str, Any]:
        return self._machine.kernel_backend.stats()

    def wait(self) -> int:
        self._process.wait()
        self._machine.finish_console()
        status = self._machine.exit_status
        return super().wait() if status is None else status

    def send_signal(self, number: int) -> None:
        self._machine.kernel_backend.signal_guest(number)


def _dma_bytes(paging: Paging) -> int:
    """A power of two, since it is a PCI BAR. What is never touched costs nothing."""
    return 1 << (paging.local_bytes + _STAGING_BYTES - 1).bit_length()


class _Machine(Guest):
    """It runs the kernel's RNIC, and the program's other ones, until QEMU has ended."""

    def __init__(self, image: Image, paging: Paging, far_bytes: int, rnics: int, accelerator: str) -> None:
        local_bytes = (
            _PROGRAM_BYTES
            + _PROGRAM_BYTES_PER_WORKER * paging.workers
            + far_bytes // _FAR_BYTES_PER_TABLE_BYTE
        )
        self._kernel_paging = Paging(local_bytes, memnode_bytes=local_bytes, rnic_threads=1)
        super().__init__(image, self._kernel_paging, accelerator, Hardware(cpus=paging.workers))
        self._paging = paging
        self._rnics = rnics
        self._backends: contextlib.ExitStack | None = None
        self.exit_status: int | None = None

    def start(
        self, backend: Backend, streams: tuple[int, int, int], cpus: Sequence[int]
    ) -> "subprocess.Popen[bytes]":
        with contextlib.ExitStack() as stack:
            nothing = stack.enter_context(open(os.devnull, "r+b")).fileno()

            def open_backend(paging: Paging, dma_bytes: int) -> Backend:
                rnic_cpus = place(sorted(os.sched_getaffinity(0)), self.cpus, paging.rnic_threads).rnic_cpus
                paging = paging.replaced(rnic_threads=len(rnic_cpus))
                opened = stack.enter_context(contextlib.closing(Backend(paging, dma_bytes)))
                if cpus:
                    opened.pin(rnic_cpus)
                return opened

            self.kernel_backend = open_backend(self._kernel_paging, self.ram_bytes)
            size = _dma_bytes(self._paging)
            rnics = [backend, *(open_backend(self._paging, size) for _ in range(self._rnics - 1))]
            for number, rnic in enumerate(rnics):
                rings = rnic.expect_guest(self.accelerator == "tcg", (nothing, nothing, nothing))
                self._more_files += [rings, rnic.dma_file]
                self._more_options += _device_options(number, rings, rnic.dma_file, size)
            process = super().start(self.kernel_backend, streams, cpus)
            self._backends = stack.pop_all()
        return process

    def finish_console(self) -> None:
        super().finish_console()
        if self._backends:
            self.exit_status = self.kernel_backend.guest_exit_status()
            self._backends.close()
            self._backends = None


def _device_options(number: int, rings: int, memory: int, size: int) -> list[str]:
    slot = _FIRST_SLOT + 2 * number
    return [
        *("-chardev", f"socket,id=rings{number},fd={rings}"),
        *("-device", f"ivshmem-doorbell,chardev=rings{number},vectors={DOORBELLS},addr={slot:x}"),
        *(
            "-object",
            f"memory-backend-file,id=dma{number},size={size},mem-path=/proc/self/fd/{memory},share=on",
        ),
        *("-device", f"ivshmem-plain,memdev=dma{number},addr={slot + 1:x}"),
    ]
