"""`tcp` and `roce` of `farseal bench guest`: the unikernel pages through its own NIC to a Linux guest.

That node is emulated and slow, and a core that waits for a page spins. So the compute node's CPU time is the
time that passes, less that which its kernel counts as spinning. Its CPU has a core of the host to itself, so
that neither the node nor the emulation of the NIC takes time from it.
"""

import contextlib
import os
import secrets
import shlex
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from farseal import child, native
from farseal.benchmarks.guest_reader import PAGE_BYTES, PAGES_PER_LOCAL_PAGE, Reader
from farseal.errors import FarsealError
from farseal.guests import bare_metal, shell_guest, soft_roce
from farseal.guests.qemu import QEMU, cpu_model
from farseal.image import Image
from farseal.measuring.drift import without_drift
from farseal.paging import Paging
from farseal.units import MIB

# Each one's scheme and engine.
CASES = {
    "tcp": ("tcp", "aesni"),
    "roce": ("rdma", "aesni"),
    "tcp.plain": ("tcp", "none"),
    "roce.plain": ("rdma", "none"),
}

_PORTS = {"tcp": 7100, "rdma": 7101}
_NIC = "virtio-net-pci"
_RAM_BYTES = 512 * MIB


def _pin(qemu_pid: int, has_own_core: bool) -> None:
    """Keeps the last of our cores for the compute nodes' CPUs, which take turns."""
    *others, last = sorted(os.sched_getaffinity(0))
    for thread in Path(f"/proc/{qemu_pid}/task").iterdir():
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):  # QEMU's spare workers come and go
            is_cpu = has_own_core and "CPU" in (thread / "comm").read_text()
            os.sched_setaffinity(int(thread.name), [last] if is_cpu or not others else others)


def _write_credential(path: Path) -> None:
    path.touch(0o600)
    path.write_text(f"bench {secrets.token_hex(16)}\n")


def _start_nodes(linux: shell_guest.Shell, cables: Sequence[soft_roce.Cable], size_bytes: int) -> None:
    script = [f"cd {shlex.quote(str(linux.shared))}\n", *(cable.linux_script() for cable in cables)]
    script.append(f"export FARSEAL_BUILD={shlex.quote(str(native.built('.').resolve()))}\n")
    for scheme, port in _PORTS.items():
        node = f"memnode --listen {scheme}://0.0.0.0:{port} --size {size_bytes} --tenants credential"
        script.append(f"{shlex.join(native.command())} {node} >{scheme} || poweroff -f &\n")
    linux.commands.sendall("".join(script).encode())
    deadline = time.monotonic() + shell_guest.BOOT_SECONDS
    outputs = [linux.shared / scheme for scheme in _PORTS]
    while not all(path.exists() and "listening on" in path.read_text() for path in outputs):
        if linux.qemu.poll() is not None or time.monotonic() > deadline:
            console = linux.console.read_text(errors="replace")
            raise FarsealError(f"the Linux guest's memory nodes did not start:\n{console[-1000:]}")
        time.sleep(0.1)


@contextlib.contextmanager
def _compute_node(image: Path, paging: Paging, cable: soft_roce.Cable, accelerator: str) -> Iterator[Reader]:
    words = [*bare_metal.paging_words(paging), f"ip={cable.other_address}/{soft_roce.PREFIX}"]
    options = [
        *("-name", "compute,debug-threads=on", "-accel", accelerator),
        *("-cpu", cpu_model(accelerator, _RAM_BYTES), "-m", f"{_RAM_BYTES // MIB}M"),
        *("-kernel", str(image), "-append", " ".join(words), "-serial", "stdio", "-display", "none"),
        *soft_roce.plug(cable.socket, _NIC),
    ]
    stream, qemu_end = socket.socketpair()
    argv = [QEMU, "-nodefaults", "-no-user-config", "-no-reboot", *options]
    with (
        stream,
        qemu_end,
        child.start(argv, stdin=qemu_end, stdout=qemu_end, stderr=subprocess.STDOUT) as qemu,
    ):

        def check_alive() -> None:
            if qemu.poll() is not None:
                raise FarsealError(f"the guest that pages to {paging.memnodes[0]} ended early")

        try:
            reader = Reader(stream, check_alive)
            reader.await_line(b"local and the rest on")
            _pin(qemu.pid, has_own_core=True)
            yield reader
        finally:
            qemu.kill()


def miss_costs(pages: int, reads: int, repeats: int, accelerator: str) -> dict[str, float]:
    """Nanoseconds of the compute node's CPU for each of CASES, and those that pass as CASE.wall."""
    local_pages = pages // PAGES_PER_LOCAL_PAGE
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="farseal-")))
        cables = [soft_roce.Cable(number, folder / f"cable{number}") for number in range(len(CASES))]
        options = [*soft_roce.KEEP_FENCES, *(word for cable in cables for word in cable.linux_options())]
        linux = stack.enter_context(shell_guest.started(folder, 1024, 1, qemu_options=options))
        credential, image = linux.shared / "credential", folder / "image"
        _write_credential(credential)
        image.write_bytes(
            Image.of_program([str(native.built("libexec/bench-guest")), str(pages), "faults"]).pack()
        )
        _start_nodes(linux, cables, 4 * pages * PAGE_BYTES + 64 * MIB)
        _pin(linux.qemu.pid, has_own_core=False)

        readers = {}
        for (case, (scheme, crypto)), cable in zip(CASES.items(), cables, strict=True):
            url = f"{scheme}://{cable.linux_address}:{_PORTS[scheme]}"
            paging = Paging(
                local_bytes=local_pages * PAGE_BYTES, memnodes=(url,), credential=credential, crypto=crypto
            )
            readers[case] = stack.enter_context(_compute_node(image, paging, cable, accelerator))
            readers[case].read(2 * local_pages)  # leaves a random fifth local, and nothing dirty

        samples: dict[str, list[float]] = {case: [] for case in readers}
        walls: dict[str, list[float]] = {f"{case}.wall": [] for case in readers}
        for _ in range(repeats):
            for case, reader in readers.items():
                batch = reader.read_mostly_missing(reads)
                if not 0 < batch.spinning_ns < batch.ns:
                    raise FarsealError(f"{case} counted {batch.spinning_ns:,} ns of spinning in {batch.ns:,}")
                samples[case].append((batch.ns - batch.spinning_ns) / batch.misses)
                walls[f"{case}.wall"].append(batch.ns / batch.misses)
    return without_drift(samples, statistics.geometric_mean) | without_drift(walls, statistics.geometric_mean)
