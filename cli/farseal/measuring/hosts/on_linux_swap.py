"""A server on Debian's kernel, which swaps under dm-crypt, with the files that the unikernel would have."""

import contextlib
import json
import re
import select
import shlex
import stat
import subprocess
import time
from collections.abc import Iterator

from farseal import machine
from farseal.files.output_file import check_replaceable, replacing
from farseal.files.overwrites import refuse_overwrites
from farseal.guests import swap_guest
from farseal.guests.accelerator import choose_accelerator
from farseal.guests.network import Network, Port
from farseal.guests.qemu import QEMU
from farseal.guests.swap_guest import CAPPED, MAPPED_DISK_UNIT
from farseal.image import Image
from farseal.measuring.hosts import socket_tables
from farseal.measuring.hosts.cores import Cores
from farseal.measuring.hosts.options import PAGE_CLUSTERS
from farseal.measuring.hosts.output import Output
from farseal.measuring.hosts.server import HostedServer, ServerProgram, describe_end
from farseal.measuring.server_facts import ServerFacts
from farseal.measuring.subject import Setup
from farseal.packing.payload import Entry
from farseal.units import MIB, format_size

_ROOT = "/image"  # the program's root
_SOCKET_BYTES = 128 * MIB
_TABLE_SHARE = 0.025  # of the swap disk: its pages' descriptors, page tables, and the tables of swap slots
_ANSWER_SECONDS = 180  # the first answer waits for the boot
_LOOK_SECONDS = 0.1
_COUNTERS = {"fetches": "pswpin", "writebacks": "pswpout", "faults": "pgmajfault"}

# The unikernel makes these too, unless the image has them.
_SYSTEM_FILES = {
    "/etc/passwd": b"root:x:0:0:root:/root:/bin/sh\n",
    "/etc/group": b"root:x:0:\n",
    "/etc/hosts": b"127.0.0.1 localhost farseal\n",
    "/etc/nsswitch.conf": b"hosts: files dns\n",
}

# The program alone is in the capped cgroup. The files that it writes are swapped, as the unikernel's are far.
# It is started by the shell outside its root, which it reaches through /proc. Meanwhile this script runs each
# line that the host sends, and ends each answer with a dot.
_SCRIPT = """
ip link set lo up
ip address add {ip} dev eth0
ip link set eth0 up
hostname farseal
mount -o remount,size={file_bytes},nr_inodes=0 /
mkdir -p {root}/dev {root}/proc {root}/sys {root}/tmp {root}/var/tmp /dev/shm
for each in dev proc sys; do mount --bind /$each {root}/$each; done
mount -t tmpfs -o size={file_bytes} shm {root}/dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
echo 1 >/proc/sys/vm/overcommit_memory
echo 1 >{capped}/memory.oom.group
ulimit -n 65536
set +e
{{
  {{
    (echo 0 >{capped}/cgroup.procs && exec env -i {environment} /bin/chroot {root} \\
      /proc/1/root/busybox sh -c 'unset PWD SHLVL; exec -a "$0" "$@"' {argv} 2>&1) </dev/null
    echo $? >/status
    echo 1 >{capped}/cgroup.kill
  }} | cat >$output
  dmesg -n 1
  echo "farseal: status $(cat /status), $(grep 'oom_kill ' {capped}/memory.events)"
  reboot -f
}} &
while read -r line; do eval "$line"; echo .; done <>$stream >&0
"""
_END = re.compile(r"farseal: status (\d+), oom_kill (\d+)")


class LinuxServer(HostedServer):
    def __init__(
        self, program: ServerProgram, output: Output, hardware: swap_guest.Machine, guest: swap_guest.Running
    ) -> None:
        assert hardware.network
        super().__init__(program, hardware.network.forwards[0].host.number, output)
        self.guest = guest
        self.latest_stats = dict.fromkeys(_COUNTERS, 0)  # for --stats, since the guest may have gone by then
        self._hardware = hardware

    def ask(self, line: str) -> str:
        """Runs a line in the guest's shell, outside the cap, and gives what it prints."""
        answer, deadline = b"\n", time.monotonic() + _ANSWER_SECONDS
        with contextlib.suppress(ConnectionError):
            self.guest.stream.sendall(line.encode() + b"\n")
            while time.monotonic() < deadline:
                if select.select([self.guest.stream], [], [], _LOOK_SECONDS)[0]:
                    if not (more := self.guest.stream.recv(1 << 16)):
                        break
                    if (answer := answer + more).endswith(b"\n.\n"):
                        return answer[1:-2].decode(errors="replace")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.guest.qemu.wait(5)
        self.check_alive()
        raise self._failure(f"the Linux guest has not answered for {_ANSWER_SECONDS} s")

    def counters(self) -> dict[str, int]:
        rows = self.ask(f"grep -E '^({'|'.join(_COUNTERS.values())}) ' /proc/vmstat").splitlines()
        pages = {name: int(number) for name, number in map(str.split, rows)}
        self.latest_stats = {name: pages[linuxs] for name, linuxs in _COUNTERS.items()}
        return self.latest_stats

    def facts(self) -> ServerFacts:
        hardware = self._hardware
        return ServerFacts(
            host="linux-swap",
            crypto="dm-crypt",
            cipher="aes-xts",
            prefetch="readahead" if hardware.page_cluster else "none",
            workers=hardware.cpus,
            accelerator=hardware.accelerator,
            local_bytes=hardware.local_bytes,
            guest_ram_bytes=hardware.ram_bytes,
        )

    def _cause_of_end(self) -> str | None:
        if (status := self.guest.qemu.poll()) is None:
            return None
        console = self.guest.console()
        if not (end := _END.search(console)):
            how = describe_end(status if status >= 0 else 128 - status)
            return f"the Linux guest's {QEMU} {how}. Its console ends:\n{swap_guest.console_tail(console)}"
        if not int(end[2]):
            return f"{self._program.name} {describe_end(int(end[1]))} in the Linux guest"
        local, disk = format_size(self._hardware.local_bytes), format_size(self._hardware.disk_bytes)
        return (
            f"Linux's OOM killer ended {self._program.name}, which had {local} of memory and {disk} of swap;"
            " raise --local, or --memnode-size for more swap"
        )

    def _listeners(self) -> list[Port]:
        tables = " ".join(f"/proc/net/{table}" for table in socket_tables.TABLES)
        # The sleep leaves the guest's CPU to the program, which is starting.
        return list(socket_tables.listeners(self.ask(f"sleep {_LOOK_SECONDS}; grep -H : {tables}")).values())


def _files(image: Image) -> list[Entry]:
    system = [Entry(path, stat.S_IFREG | 0o644, text) for path, text in _SYSTEM_FILES.items()]
    return [entry._replace(path=_ROOT + entry.path) for entry in (*system, *image.entries())]


def _hardware(setup: Setup, network: Network, files: list[Entry]) -> swap_guest.Machine:
    paging = setup.paging
    disk_bytes = paging.memnode_bytes or machine.ram_bytes()
    # The kernel holds the archive while it unpacks it, into a file system that may take half of the RAM.
    file_bytes = 3 * sum(len(entry.data) + 4096 for entry in files)
    spare_bytes = swap_guest.KERNEL_BYTES + _SOCKET_BYTES + int(disk_bytes * _TABLE_SHARE)
    return swap_guest.Machine(
        accelerator=choose_accelerator(setup.accelerator),
        ram_bytes=-(-(spare_bytes + file_bytes + int(1.02 * paging.local_bytes)) // MIB) * MIB,
        local_bytes=paging.local_bytes,
        disk_bytes=-(-disk_bytes // MAPPED_DISK_UNIT) * MAPPED_DISK_UNIT,
        page_cluster=PAGE_CLUSTERS[paging.prefetch],
        cpus=paging.workers,
        network=network,
    )


@contextlib.contextmanager
def started(
    program: ServerProgram, image: Image, network: Network, setup: Setup, cores: Cores, output: Output
) -> Iterator[HostedServer]:
    image.check()
    if stats := setup.paging.stats:
        refuse_overwrites(inputs=image.sources, options={"stats": stats})
        check_replaceable(stats, "statistics")
    files = _files(image)
    hardware = _hardware(setup, network, files)
    script = _SCRIPT.format(
        ip=network.addressing.ip,
        root=_ROOT,
        capped=CAPPED,
        file_bytes=hardware.ram_bytes + hardware.disk_bytes,
        environment=shlex.join(image.environment),
        argv=shlex.join([image.argv[0], image.program_path, *image.argv[1:]]),
    )
    with swap_guest.started(hardware, script, files, output.descriptor, cores.server) as guest:
        server = LinuxServer(program, output, hardware, guest)
        try:
            yield server
            if stats:
                server.counters()
        finally:
            if stats:
                with replacing(stats) as file:
                    file.write(json.dumps({"format": 1, **server.latest_stats}, indent=2).encode() + b"\n")
