"""The baseline of `farseal bench guest`: Debian's kernel in the same QEMU, swapping to a disk in RAM."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Iterator

from farseal import child, native
from farseal.benchmarks.guest_reader import PAGE_BYTES, PAGES_PER_LOCAL_PAGE, Reader
from farseal.errors import FarsealError
from farseal.guests import debian_kernel
from farseal.guests.qemu import EMULATED_CPU, QEMU
from farseal.units import MIB

_MARKER = b"far page"  # bench/guest.cc writes this at the start of each page
_KERNEL_MIB = 256

# Once its swap is half full, Linux frees a page's slot when it reads it, and must then write the page again.
_DISK_PER_DATA = 3

# Linux's own tables do not count against the cgroup's limit, just as Farseal's do not count against --local.
TUNING = "cgroup.memory=nokmem transparent_hugepage=never init_on_alloc=0 psi=0 nokaslr"

_MODULES = ("virtio_pci", "virtio_blk", "virtio_console")
_CIPHER_MODULES = ("aesni_intel", "dm_crypt")

# If a line of this script fails, the kernel panics and QEMU exits.
_INIT = """#!/busybox sh
set -e
/busybox mkdir -p /bin /dev /proc /sys
/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
for module in /modules/*; do insmod $module; done
until [ -e /dev/vda ] && [ -e /dev/vport*p1 ]; do sleep 0.1; done
echo none >/sys/block/vda/queue/scheduler
echo 2 >/sys/block/vda/queue/nomerges
echo 0 >/sys/block/vda/queue/iostats
echo 0 >/proc/sys/vm/page-cluster
disk=/dev/vda
{encryption}
mkswap $disk
swapon $disk
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/reader
echo {local_bytes} >/sys/fs/cgroup/reader/memory.max
port=$(echo /dev/vport*p1)
sh -c 'echo $$ >/sys/fs/cgroup/reader/cgroup.procs && exec /reader {pages} faults' <>$port >&0
"""

# A 256-bit key is XTS-AES-128. The drivers named xts-aes-* are those that use the CPU's AES instructions.
ENCRYPTION = """
key=$(head -c 32 /dev/urandom | busybox xxd -p -c 32)
options="3 sector_size:4096 no_read_workqueue no_write_workqueue"
dmsetup create --noudevsync sealed --table \\
  "0 $(blockdev --getsz $disk) crypt aes-xts-plain64 $key 0 $disk 0 $options"
grep -A 3 '^driver.*: xts-aes-' /proc/crypto | grep -q '^refcnt.*: [2-9]' ||
  { echo "dm-crypt is not using AES-NI"; exit 1; }
disk=/dev/dm-0
"""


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


def check_machine(encrypted: bool) -> None:
    """Raises FarsealError unless the Linux guest can be started on this machine."""
    debian_kernel.check_machine()
    if encrypted:
        debian_kernel.tool("dmsetup", "dmsetup")


def _initramfs(kernel: debian_kernel.Kernel, pages: int, encrypted: bool) -> bytes:
    init = _INIT.format(
        encryption=ENCRYPTION if encrypted else "",
        local_bytes=pages // PAGES_PER_LOCAL_PAGE * PAGE_BYTES,
        pages=pages,
    )
    programs = {"reader": native.built("libexec/bench-guest")}
    if encrypted:
        programs["bin/dmsetup"] = debian_kernel.tool("dmsetup", "dmsetup")
    return kernel.initramfs(init, _MODULES + (_CIPHER_MODULES if encrypted else ()), programs)


def _disk_options(disk: int) -> list[tuple[str, str]]:
    return [
        ("-drive", f"if=none,id=swap,format=raw,file=/proc/self/fd/{disk},file.locking=off,cache=unsafe"),
        ("-device", "virtio-blk-pci,drive=swap"),
    ]


def _command(
    kernel: debian_kernel.Kernel, accelerator: str, pages: int, initramfs: int, disk: int, stream: int
) -> list[str]:
    options = [
        ("-machine", "pc"),
        ("-accel", accelerator),
        ("-cpu", EMULATED_CPU if accelerator == "tcg" else "host"),
        ("-m", f"{_KERNEL_MIB + pages * PAGE_BYTES // PAGES_PER_LOCAL_PAGE // MIB}M"),
        ("-kernel", str(kernel.image)),
        ("-initrd", f"/proc/self/fd/{initramfs}"),
        ("-append", f"{debian_kernel.OPTIONS} {TUNING}"),
        *_disk_options(disk),
        ("-chardev", f"socket,id=stream,fd={stream}"),
        ("-device", "virtio-serial,max_ports=2"),
        ("-device", "virtserialport,chardev=stream"),
        ("-serial", "stdio"),
        ("-display", "none"),
    ]
    words = (word for pair in options for word in pair)
    return [QEMU, "-nodefaults", "-no-user-config", "-no-reboot", *words]


def console_tail(text: str) -> str:
    """The console's last lines before the kernel's panic and its dump of registers."""
    return "\n".join(text.partition("Kernel panic")[0].splitlines()[-12:])


@contextlib.contextmanager
def started(pages: int, accelerator: str, encrypted: bool) -> Iterator[LinuxGuest]:
    """The guest is still booting when it is yielded; the first read waits until it has booted."""
    kernel = debian_kernel.fetch()
    with contextlib.ExitStack() as stack:
        initramfs, disk, console = (
            stack.enter_context(open(os.memfd_create(f"farseal-{name}"), "wb"))
            for name in ("initramfs", "swap", "console")
        )
        initramfs.write(_initramfs(kernel, pages, encrypted))
        initramfs.flush()
        os.posix_fallocate(disk.fileno(), 0, _DISK_PER_DATA * pages * PAGE_BYTES)
        stream, qemu_end = map(stack.enter_context, socket.socketpair())
        files = (initramfs.fileno(), disk.fileno(), qemu_end.fileno())
        qemu = child.start(
            _command(kernel, accelerator, pages, *files),
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
            pass_fds=files,
        )
        stack.enter_context(qemu)
        stack.callback(qemu.kill)

        def check_alive() -> None:
            if qemu.poll() is not None:
                text = os.pread(console.fileno(), os.fstat(console.fileno()).st_size, 0)
                raise FarsealError(
                    f"the Linux guest ended early:\n{console_tail(text.decode(errors='replace'))}"
                )

        yield LinuxGuest(Reader(stream, check_alive), disk.fileno(), pages, encrypted)
