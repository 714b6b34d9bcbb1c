"""The baseline of `farseal bench guest`: Debian's kernel in the same QEMU, swapping to a disk in RAM."""

import contextlib
import os
from collections.abc import Iterator

from farseal import native
from farseal.benchmarks.guest_reader import PAGE_BYTES, PAGES_PER_LOCAL_PAGE, Reader
from farseal.errors import FarsealError
from farseal.guests import debian_kernel, swap_guest

_MARKER = b"far page"  # bench/guest.cc writes this at the start of each page

# Once its swap is half full, Linux frees a page's slot when it reads it, and must then write the page again.
_DISK_PER_DATA = 3

_SCRIPT = "sh -c 'echo $$ >{capped}/cgroup.procs && exec /reader {pages} faults' <>$stream >&0\n"


class LinuxGuest:
    def __init__(self, reader: Reader, disk: int, pages: int, encrypted: bool) -> None:
        self.reader = reader
        self._disk, self._pages, self._encrypted = disk, pages, encrypted

    def page_starts(self) -> list[bytes]:
        """Enough of each page on the swap disk to tell it from the others."""
        size = os.fstat(self._disk).st_size
        return [os.pread(self._disk, 2 * len(_MARKER), at) for at in range(0, size, PAGE_BYTES)]

    def check_disk(self) -> None:
        """Call once the guest has written its data. Swap must hold the evicted pages, in plaintext only if
        dm-crypt is off."""
        starts = self.page_starts()
        readable = sum(start.startswith(_MARKER) for start in starts)
        if self._encrypted and readable:
            raise FarsealError(f"{readable:,} pages of the encrypted swap disk are plaintext")
        stored = sum(map(any, starts)) if self._encrypted else readable
        if stored < self._pages - self._pages // PAGES_PER_LOCAL_PAGE:
            raise FarsealError(f"the swap disk holds only {stored:,} of {self._pages:,} pages")


@contextlib.contextmanager
def started(pages: int, accelerator: str, encrypted: bool) -> Iterator[LinuxGuest]:
    """The guest is still booting when it is yielded; the first read waits until it has booted."""
    local_bytes, unit = pages // PAGES_PER_LOCAL_PAGE * PAGE_BYTES, swap_guest.MAPPED_DISK_UNIT
    disk_bytes = -(-_DISK_PER_DATA * pages * PAGE_BYTES // unit) * unit
    ram_bytes = swap_guest.KERNEL_BYTES + local_bytes + disk_bytes // 64
    machine = swap_guest.Machine(accelerator, ram_bytes, local_bytes, disk_bytes, encrypted)
    files = debian_kernel.program_files("/reader", native.built("libexec/bench-guest"))
    with swap_guest.started(machine, _SCRIPT.format(capped=swap_guest.CAPPED, pages=pages), files) as guest:
        os.posix_fallocate(guest.disk, 0, disk_bytes)

        def check_alive() -> None:
            if guest.qemu.poll() is not None:
                raise FarsealError(
                    f"the Linux guest ended early:\n{swap_guest.console_tail(guest.console())}"
                )

        yield LinuxGuest(Reader(guest.stream, check_alive), guest.disk, pages, encrypted)
