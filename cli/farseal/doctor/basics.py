"""The installation and the processor."""

import os
import re
import subprocess
from collections.abc import Iterator

from farseal import __version__, machine, native, page
from farseal.doctor.finding import Finding, fail, lacks, ok
from farseal.errors import FarsealError

_SHOW_THE_CPU = "in a virtual machine, pass the host's CPU through (QEMU: -cpu host)"
_ENGINES = {
    "aesni": ("AES-NI with PCLMULQDQ", "pages are sealed by libgcrypt, slowly", "any x86-64 CPU since 2013"),
    "vaes": ("VAES with VPCLMULQDQ", "sealing is about three times as slow", "Ice Lake, Zen 3 or later"),
}


def installation() -> Iterator[Finding]:
    try:
        parts = [native.built("lib/libfarseal_rig.so"), native.app_path("rocksdb", "linux")]
        parts += [native.app_path("faiss", "linux"), native.built("libexec/farseal-run")]
        native.built("lib/farseal-kernel.bin")
    except FarsealError as error:
        problem, _, fix = str(error).rpartition(": ")
        yield fail("install", problem, fix)
        return
    listing = subprocess.run(["/usr/bin/ldd", *parts], capture_output=True, text=True, check=False).stdout
    if missing := sorted(set(re.findall(r"(\S+) => not found", listing))):
        fix = "install the system's packages that docs/install.md lists, or build Farseal on this machine"
        yield fail("install", f"the libraries {', '.join(missing)} are missing", fix)
    else:
        yield ok("install", f"farseal {__version__} in {native.built('.').resolve()}")
    try:
        native.load("libfarseal_netsm4.so")
        yield ok("gateway", "it is built; attaching it needs root")
    except FarsealError:
        yield lacks("gateway", "it is left out", "install clang and libbpf 1.0 or later, and build again")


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
