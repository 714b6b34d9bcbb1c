"""Debian's kernel in QEMU, with this machine's files at their usual paths and a root shell to send lines to.

What the guest writes stays in its own memory, except under `shared`.
"""

import contextlib
import shlex
import socket
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from farseal import child
from farseal.guests import debian_kernel
from farseal.guests.qemu import EMULATED_CPU, QEMU

BOOT_SECONDS = 180

_BOOT_MODULES = ("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay")

# It ends as a shell that reads its commands from the host. If it fails, the kernel panics and QEMU exits.
_INIT = """#!/busybox sh
set -e
/busybox mkdir -p /bin /host /changes /root
/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mount -t 9p -o ro,trans=virtio,msize=512000,cache=loose host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /root
mount -t proc proc /root/proc
mount -t sysfs sysfs /root/sys
mount -t devtmpfs dev /root/dev
mkdir -p /root/dev/shm /root/usr/lib/modules
mount -t tmpfs shm /root/dev/shm
mount -t tmpfs run /root/run
mount --bind /host{modules} /root/usr/lib/modules
mount -t 9p -o trans=virtio,msize=512000 shared /root{shared}
ln -s /proc/self/fd /root/dev/fd
ip link set lo up
until [ -e /root/dev/vport*p1 ]; do sleep 0.1; done
port=/dev/$(ls /root/dev | grep ^vport)
"""

_SHELL_AS_INIT = """exec switch_root /root /bin/sh -c "exec /bin/sh <>$port"
"""

# Empty folders hide the units that this machine has enabled, and those of the boot, one of which clears /tmp.
_SYSTEMD_AS_INIT = """rm -f /root/.dockerenv /root/etc/fstab
for units in /root/etc/systemd/system /root/usr/lib/systemd/system/*.wants /root/usr/lib/systemd/*-generators
do mount -t tmpfs units $units; done
cat >/root/etc/systemd/system/shell.service <<END
[Unit]
Wants=systemd-journald.service
[Service]
ExecStart=/usr/bin/env -i /bin/sh -c "exec /bin/sh <>$port"
StandardOutput=file:/dev/console
TasksMax=infinity
IgnoreSIGPIPE=no
END
exec switch_root /root /lib/systemd/systemd --unit=shell.service
"""


@dataclass(frozen=True)
class Shell:
    qemu: "subprocess.Popen[bytes]"
    commands: socket.socket  # the shell's standard input, to which a command can also write
    shared: Path  # writable on both sides, at the same path
    console: Path  # what QEMU, the kernel and the shell have printed


def _initramfs(kernel: debian_kernel.Kernel, shared: Path, systemd: bool) -> bytes:
    paths = {"modules": kernel.modules.parent, "shared": shared}
    init = _INIT.format(**{name: shlex.quote(str(path)) for name, path in paths.items()})
    return kernel.initramfs(init + (_SYSTEMD_AS_INIT if systemd else _SHELL_AS_INIT), _BOOT_MODULES)


def _export(tag: str, path: Path) -> str:
    return f"local,mount_tag={tag},path={str(path).replace(',', ',,')},security_model=none,multidevs=remap"


@contextlib.contextmanager
def started(
    folder: Path,
    memory_mib: int,
    cpus: int,
    prefix: Sequence[str] = (),
    qemu_options: Sequence[str] = (),
    kernel_options: str = "",
    systemd: bool = False,
) -> Iterator[Shell]:
    """The guest is emulated, is still booting when it is yielded, and keeps its files in the empty `folder`.

    It ends with the block, or with this thread. `prefix` goes before QEMU's command. With `systemd`, that is
    process 1, and runs only its journal and the shell.
    """
    kernel = debian_kernel.fetch()
    shared, initramfs, console = (folder.resolve() / name for name in ("shared", "initramfs", "console"))
    shared.mkdir()
    initramfs.write_bytes(_initramfs(kernel, shared, systemd))
    commands, qemu_end = socket.socketpair()
    commands.settimeout(BOOT_SECONDS)
    options = [
        ("-accel", "tcg"),
        ("-cpu", EMULATED_CPU),
        ("-smp", cpus),
        ("-m", memory_mib),
        ("-kernel", kernel.image),
        ("-initrd", initramfs),
        ("-append", f"{debian_kernel.OPTIONS} {kernel_options}"),
        ("-virtfs", _export("host", Path("/")) + ",readonly=on"),
        ("-virtfs", _export("shared", shared)),
        ("-chardev", f"socket,id=commands,fd={qemu_end.fileno()}"),
        ("-device", "virtio-serial"),
        ("-device", "virtserialport,chardev=commands"),
        ("-serial", "stdio"),
        ("-display", "none"),
    ]
    words = (str(word) for pair in options for word in pair)
    argv = [*prefix, QEMU, "-nodefaults", "-no-user-config", "-no-reboot", *words, *qemu_options]
    with commands:
        with qemu_end, console.open("wb") as log:
            qemu = child.start(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=(qemu_end.fileno(),)
            )
        try:
            commands.sendall(f"export PATH={debian_kernel.SYSTEM_PATH} HOME=/run LANG=C.UTF-8\n".encode())
            yield Shell(qemu, commands, shared, console)
        finally:
            qemu.kill()
            qemu.wait()
