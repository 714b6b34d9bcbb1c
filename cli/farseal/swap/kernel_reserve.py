"""The free memory that Linux keeps back for writing pages out.

One failed allocation ends the NBD connection, and loses every page in swap. A machine with no transparent
huge pages keeps only a few MiB, and network traffic can take all of that: for its own buffers, and as
"high atomic" blocks of 2 MiB, which Linux 6.1 denies even to kswapd.
"""

from pathlib import Path

from farseal.errors import FarsealError
from farseal.swap import room
from farseal.swap.state import State
from farseal.units import KIB, MIB

SETTING = Path("/proc/sys/vm/min_free_kbytes")


def _wanted_kib() -> int:
    """No more than Linux keeps by itself where it has transparent huge pages."""
    return min(22 * MIB, room.memory_facts()["MemTotal"] // 20) // KIB


def widen(swap: State) -> None:
    found, wanted = int(SETTING.read_text()), _wanted_kib()
    if found >= wanted:
        return
    swap.reserve_kib = [found, wanted]
    swap.save()
    try:
        SETTING.write_text(str(wanted))
    except OSError as error:
        raise FarsealError(
            f"swap is safe only with vm.min_free_kbytes at {wanted} or more, "
            f"and it cannot be raised from {found}: {error.strerror}"
        ) from error


def restore(swap: State) -> None:
    """Unless somebody else has changed it since."""
    if swap.reserve_kib and int(SETTING.read_text()) == swap.reserve_kib[1]:
        SETTING.write_text(str(swap.reserve_kib[0]))
