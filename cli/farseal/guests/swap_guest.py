"""Debian's kernel in the unikernel's QEMU, tuned to swap to a disk in RAM: the baseline for the unikernel."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from farseal import child
from farseal.guests import debian_kernel, forward_backlog
from farseal.guests.network import Network
from farseal.guests.qemu import QEMU, cpu_model
from farseal.packing.payload import Entry
from farseal.units import MIB

KERNEL_BYTES = 256 * MIB
MAPPED_DISK_UNIT = 2 * MIB
CAPPED = "/sys/fs/cgroup/capped"  # the cgroup whose memory is swapped

# Linux's own tables and its sockets' buffers do not count against the cgroup's limit, just as Farseal's do
# not count against --local.
TUNING = "cgroup.memory=nokmem,nosocket transparent_hugepage=never init_on_alloc=0 psi=0 nokaslr"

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
# Straight on a mapped disk, Linux frees a page's slot as it reads it, and must write the page again. This is
# a tenth faster.
_NO_ENCRYPTION = """
dmsetup create --noudevsync plain --table "0 $(blockdev --getsz $disk) linear $disk 0"
disk=/dev/dm-0
"""

_MODULES = ("virtio_pci", "virtio_console", "virtio_pmem", "nd_pmem", "dm_mod")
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
until [ -e /dev/pmem0 ] && [ -e /dev/vport*p1 ] && [ -e /dev/vport*p2 ]; do sleep 0.1; done
stream=$(echo /dev/vport*p1)
output=$(echo /dev/vport*p2)
echo 0 >/sys/block/pmem0/queue/iostats
echo {page_cluster} >/proc/sys/vm/page-cluster
disk=/dev/pmem0
{encryption}
mkswap $disk
swapon $disk
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir {capped}
echo {local_bytes} >{capped}/memory.max
"""


@dataclass(frozen=True)
class Machine:
    accelerator: str
    ram_bytes: int
    local_bytes: int  # the cgroup's limit
    # The disk is mapped (virtio-pmem), so it is reached with no exit to QEMU, as the unikernel's RNIC is. Its
    # size must be a multiple of MAPPED_DISK_UNIT, and Linux keeps 64 bytes of RAM for each of its pages.
    disk_bytes: int
    encrypted: bool = True
    page_cluster: int = 0
    cpus: int = 1
    network: Network | None = None  # its NIC is left for the script to set up


@dataclass(frozen=True)
class Running:
    qemu: "subprocess.Popen[bytes]"
    stream: socket.socket  # the script's $stream
    disk: int  # a descriptor
    console_file: int

    def console(self) -> str:
        """What QEMU, the kernel and the script have printed."""
        return os.pread(self.console_file, os.fstat(self.console_file).st_size, 0).decode(errors="replace")


def check_machine() -> None:
    """Raises FarsealError unless the guest can be started on this machine."""
    debian_kernel.check_machine()
    debian_kernel.tool("dmsetup", "dmsetup")


def console_tail(text: str) -> str:
    """The console's last lines before the kernel's panic and its dump of registers."""
    return "\n".join(text.partition("Kernel panic")[0].splitlines()[-12:])


def _initramfs(kernel: debian_kernel.Kernel, machine: Machine, script: str, files: Sequence[Entry]) -> bytes:
    init = _INIT.format(
        page_cluster=machine.page_cluster,
        encryption=ENCRYPTION if machine.encrypted else _NO_ENCRYPTION,
        capped=CAPPED,
        local_bytes=machine.local_bytes,
    )
    modules = list(_MODULES)
    if machine.network:
        modules.append("virtio_net")
    if machine.encrypted:
        modules += _CIPHER_MODULES
    dmsetup = debian_kernel.program_files("/bin/dmsetup", debian_kernel.tool("dmsetup", "dmsetup"))
    return kernel.initramfs(init + script, modules, [*dmsetup, *files])


def _memory_options(machine: Machine, disk: int) -> list[tuple[str, str]]:
    """For the RAM and the swap disk."""
    ram_mib, path, size = -(-machine.ram_bytes // MIB), f"/proc/self/fd/{disk}", machine.disk_bytes
    return [
        ("-m", f"{ram_mib}M,slots=1,maxmem={ram_mib + size // MIB}M"),
        ("-object", f"memory-backend-file,id=swap,size={size},mem-path={path},share=on"),
        ("-device", "virtio-pmem-pci,memdev=swap"),
    ]


def _command(
    kernel: debian_kernel.Kernel, machine: Machine, initramfs: int, disk: int, stream: int, output: int
) -> list[str]:
    options = [
        ("-machine", "pc,dump-guest-core=off"),
        ("-accel", machine.accelerator),
        ("-cpu", cpu_model(machine.accelerator, machine.ram_bytes + machine.disk_bytes)),
        ("-smp", str(machine.cpus)),
        *_memory_options(machine, disk),
        ("-kernel", str(kernel.image)),
        ("-initrd", f"/proc/self/fd/{initramfs}"),
        ("-append", f"{debian_kernel.OPTIONS} {TUNING}"),
        ("-device", "virtio-serial,max_ports=3"),
        ("-chardev", f"socket,id=stream,fd={stream}"),
        ("-device", "virtserialport,chardev=stream,nr=1"),
        ("-chardev", f"file,id=output,path=/proc/self/fd/{output},append=on"),
        ("-device", "virtserialport,chardev=output,nr=2"),
        ("-serial", "stdio"),
        ("-display", "none"),
        *(machine.network.qemu_options() if machine.network else ()),
    ]
    words = (word for pair in options for word in pair)
    return [QEMU, "-nodefaults", "-no-user-config", "-no-reboot", *words]


@contextlib.contextmanager
def started(
    machine: Machine,
    script: str,
    files: Sequence[Entry],
    output: int | None = None,
    cores: Sequence[int] = (),
) -> Iterator[Running]:
    """The guest is still booting when it is yielded. It ends with the block, or with this thread.

    Once swap is on, it runs the shell `script`, which finds `files` in RAM, charged to no cgroup. What the
    script writes to $output is added to the file with the descriptor `output`. QEMU keeps to `cores`.
    """
    check_machine()
    kernel = debian_kernel.fetch()
    with contextlib.ExitStack() as stack:
        initramfs, disk, console, unread = (
            stack.enter_context(open(os.memfd_create(f"farseal-{name}"), "wb"))
            for name in ("initramfs", "swap", "console", "output")
        )
        initramfs.write(_initramfs(kernel, machine, script, files))
        initramfs.flush()
        disk.truncate(machine.disk_bytes)
        stream, qemu_end = map(stack.enter_context, socket.socketpair())
        passed = (initramfs.fileno(), disk.fileno(), qemu_end.fileno(), output or unread.fileno())
        qemu = child.start(
            _command(kernel, machine, *passed),
            cores,
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
            pass_fds=passed,
        )
        stack.enter_context(qemu)
        stack.callback(qemu.kill)
        qemu_end.close()
        if machine.network:
            forward_backlog.lengthen(qemu.pid, [each.host for each in machine.network.forwards])
        yield Running(qemu, stream, disk.fileno(), console.fileno())
