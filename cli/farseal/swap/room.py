"""Whether RAM has room for the server, and for the pages in swap. Without it, Linux would kill programs."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from farseal.errors import FarsealError
from farseal.swap import device
from farseal.units import KIB, MIB, format_size

MEMINFO = Path("/proc/meminfo")
CGROUPS = Path("/sys/fs/cgroup")

_SERVER_BYTES = 80 * MIB
_SIZE_PER_TABLE_BYTE = 160  # for the server's tables and the kernel's
_MARGIN_BYTES = 16 * MIB  # for swapoff itself, and for page tables


def _numbers(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+):? +(\d+)", path.read_text(), re.M)}


def memory_facts() -> dict[str, int]:
    return {name: value * KIB for name, value in _numbers(MEMINFO).items()}


def check_for_server(size_bytes: int) -> None:
    needed, available = _SERVER_BYTES + size_bytes // _SIZE_PER_TABLE_BYTE, memory_facts()["MemAvailable"]
    if needed > available:
        raise FarsealError(
            f"{format_size(size_bytes)} of swap locks about {format_size(needed)} of this machine's memory, "
            f"and {format_size(available)} is available"
        )


def _limited_cgroups() -> Iterator[tuple[str, int, int]]:
    """Each one's name, its bytes that are only in swap, and what its limit leaves for them."""
    for version_2 in CGROUPS.glob("**/memory.swap.current"):
        group = version_2.parent
        with contextlib.suppress(OSError, ValueError):  # it has gone, or its limit is `max`
            limit, held = (int((group / f"memory.{name}").read_text()) for name in ("max", "current"))
            stat = _numbers(group / "memory.stat")
            droppable = stat["active_file"] + stat["inactive_file"] + stat.get("slab_reclaimable", 0)
            swapped = int(version_2.read_text()) - stat.get("swapcached", 0)
            yield f"/{group.relative_to(CGROUPS)}", swapped, limit - held + droppable
    for version_1 in (CGROUPS / "memory").glob("**/memory.limit_in_bytes"):
        group = version_1.parent
        with contextlib.suppress(OSError):
            stat = _numbers(group / "memory.stat")
            left = int(version_1.read_text()) - stat["total_rss"] - stat["total_shmem"]
            yield f"/{group.relative_to(CGROUPS / 'memory')}", stat.get("total_swap", 0), left


def shortage(name: str) -> str | None:
    """Why the pages on that device would not fit in RAM and the other swap, or None if they would."""
    others = device.areas()
    used = others.pop(name).used_bytes if name in others else 0  # somebody else's swapoff may have just ended
    elsewhere = sum(area.size_bytes - area.used_bytes for area in others.values())
    facts = memory_facts()
    needed = used - max(facts["SwapCached"] - sum(area.used_bytes for area in others.values()), 0)
    if needed > (room := max(facts["MemAvailable"] + elsewhere - _MARGIN_BYTES, 0)):
        return f"{format_size(needed)} is in swap, and this machine has room for {format_size(room)}"
    for group, swapped, left in _limited_cgroups():
        if (needed := min(swapped, used)) > (room := max(left, 0) + elsewhere):
            return (
                f"the cgroup {group} has {format_size(needed)} in swap, "
                f"and its memory limit leaves room for {format_size(room)}"
            )
    return None
