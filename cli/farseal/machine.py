"""Facts about this machine."""

import functools
import os
import platform
import re
from pathlib import Path

from farseal import __version__

_ENGINE_NEEDS = {"aesni": {"aes", "pclmulqdq"}, "vaes": {"vaes", "vpclmulqdq", "avx2"}}


@functools.cache
def _first_cpu() -> dict[str, str]:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


def cpu_flags() -> set[str]:
    return set(_first_cpu().get("flags", "").split())


def has_engine(engine: str) -> bool:
    return _ENGINE_NEEDS.get(engine, set()) <= cpu_flags()


def fastest_cpu_engine() -> str:
    return "vaes" if has_engine("vaes") else "aesni"


def ram_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def swap_bytes() -> int:
    found = re.search(r"SwapTotal:\s*(\d+)", Path("/proc/meminfo").read_text())
    return int(found[1]) << 10 if found else 0


def describe() -> dict[str, object]:
    """The `machine` field of a result."""
    return {
        "cpu": _first_cpu().get("model name", "unknown"),
        "cores": len(os.sched_getaffinity(0)),
        "cpu_features": sorted(cpu_flags() & {"aes", "pclmulqdq", "avx2", "vaes", "vpclmulqdq", "avx512f"}),
        "virtual_machine": "hypervisor" in cpu_flags(),
        "ram_bytes": ram_bytes(),
        "kernel": platform.release(),
        "farseal": __version__,
    }
