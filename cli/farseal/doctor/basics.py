"""The installation and the processor."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator

from farseal import __version__, machine, native, page
from farseal.doctor.finding import Finding, fail, lacks, ok
from farseal.errors import FarsealError

_SHOW_THE_CPU = "in a virtual machine, pass the host's CPU through (QEMU: -cpu host)"
_ENGINES = {
    "aesni": ("AES-NI with PCLMULQDQ", "pages are sealed by libgcrypt, slowly", "any x86-64 CPU since 2013"),
    "vaes": ("VAES with VPCLMULQDQ", "sealing is about three times as slow", "Ice Lake, Zen 3 or later"),
}
_CORE = ("lib/libfarseal_cli.so", "lib/libfarseal_options.so", "lib/farseal-kernel.bin")
_FOR_LINUX = ("lib/libfarseal.so", "libexec/farseal-run")
# Each feature that a build can be without: one file of it, and what it gives.
_FEATURES = {
    "rocksdb": ("libexec/rocksdb-linux", "the RocksDB application is built"),
    "faiss": ("libexec/faiss-linux", "the FAISS application is built"),
    "rdma-core": ("libexec/check-nic", "rdma:// is built"),
    "gateway": ("lib/libfarseal_gateway.so", "it is built; attaching it needs root"),
    "isa-l": ("libexec/bench-seal", "`farseal bench seal` is built"),
}


def _parts(name: str, files: Iterable[str], detail: str, bad: Callable[[str, str, str], Finding]) -> Finding:
    try:
        paths = [native.built(file) for file in files]
    except native.NotBuiltError as error:
        return bad(name, error.problem, error.fix)
    listing = subprocess.run(["/usr/bin/ldd", *paths], capture_output=True, text=True, check=False).stdout
    if missing := sorted(set(re.findall(r"(\S+) => not found", listing))):
        fix = "install the system's packages that docs/install.md lists, or build Farseal on this machine"
        return bad(name, f"the libraries {', '.join(missing)} are missing", fix)
    return ok(name, detail)


def installation() -> Iterator[Finding]:
    core = _parts("install", _CORE, f"farseal {__version__} in {native.folder().resolve()}", fail)
    yield core
    if core.status != "ok":
        return
    yield _parts("linux", _FOR_LINUX, "the library and `farseal run` are built", lacks)
    for name, (file, detail) in _FEATURES.items():
        yield _parts(name, [file], detail, lacks)


def _engine(engine: str) -> Finding:
    instructions, without, cpus = _ENGINES[engine]
    if not machine.has_engine(engine):
        return lacks(engine, f"the CPU has no {instructions}, so {without}", f"use {cpus}; {_SHOW_THE_CPU}")
    try:
        page.seal(bytes(range(32)), 0, 0, bytes(page.PAGE_BYTES), engine)  # tries the known answer first
    except FarsealError as error:
        return fail(engine, str(error), "put right what it says, or choose another engine with --crypto")
    return ok(engine, f"{instructions}, and it gives the known answer")


def cpu() -> Iterator[Finding]:
    yield from map(_engine, _ENGINES)
    if "rdrand" in machine.cpu_flags():
        yield ok("rdrand", "an ISO can make its keys on this CPU")
    else:
        yield lacks("rdrand", "an ISO would refuse to start on this CPU", f"use a newer one; {_SHOW_THE_CPU}")
    if (cores := len(os.sched_getaffinity(0))) >= 2:
        yield ok("cores", f"{cores} of {machine.describe()['cpu']}")
    else:
        yield lacks(
            "cores",
            "the program and the software RNIC must share one, which makes timings meaningless",
            "allow two or more (taskset, or a container's --cpuset-cpus)",
        )
