"""What a machine must have before it can swap to Farseal."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from farseal import child, native
from farseal.errors import FarsealError

NBD_MODULE = Path("/sys/module/nbd")

_PACKAGES = {
    "nbdkit": "nbdkit",
    "nbd-client": "nbd-client",
    "mkswap": "util-linux",
    "swapon": "mount",
    "swapoff": "mount",
    "modprobe": "kmod",
}
_CAPABILITIES = {"CAP_IPC_LOCK": 14, "CAP_SYS_ADMIN": 21, "CAP_SYS_NICE": 23, "CAP_SYS_RESOURCE": 24}
# The kernel gives its first namespaces these fixed numbers.
_FIRST_NAMESPACES = {"user": 0xEFFFFFFD, "pid": 0xEFFFFFFC, "cgroup": 0xEFFFFFFB}


class Lack(NamedTuple):
    problem: str
    fix: str

    def error(self) -> FarsealError:
        return FarsealError(f"{self.problem}: {self.fix}")


def _find(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")


def _missing(name: str) -> Lack:
    return Lack(f"{name} is missing", f"sudo apt install {_PACKAGES[name]}")


def tool(name: str) -> str:
    if not (path := _find(name)):
        raise _missing(name).error()
    return os.path.abspath(path)


def _kernel() -> Iterator[Lack]:
    if [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]] < [5, 19]:
        yield Lack(
            "this kernel's swapoff gives a program wrong bytes for a page that it cannot read",
            "use Linux 5.19 or later",
        )
    if not Path("/proc/swaps").exists():
        yield Lack("this kernel cannot swap", "use one with CONFIG_SWAP")
    if NBD_MODULE.exists():
        return
    if not (modprobe := _find("modprobe")):
        yield _missing("modprobe")
    elif child.run([modprobe, "--dry-run", "--quiet", "nbd"], stdin=subprocess.DEVNULL).returncode != 0:
        yield Lack("this kernel has no nbd module", "install its modules, or use one with CONFIG_BLK_DEV_NBD")


def _foreign_namespaces() -> Iterator[str]:
    for kind, first in _FIRST_NAMESPACES.items():
        if (path := Path("/proc/self/ns", kind)).exists() and path.stat().st_ino != first:
            yield kind


def privilege() -> Iterator[Lack]:
    effective = int(re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0], 16)
    if os.geteuid() != 0:
        yield Lack("only root can turn swap on or off", "use sudo")
    elif lacking := [name for name, bit in _CAPABILITIES.items() if not effective >> bit & 1]:
        yield Lack(f"this process lacks {' and '.join(lacking)}", "run it as root outside any container")
    elif kinds := list(_foreign_namespaces()):
        yield Lack(
            f"this is a container with its own {' and '.join(kinds)} namespace, which swap would outlive",
            "run it on the host",
        )


def everything() -> Iterator[Lack]:
    yield from privilege()
    yield from _kernel()
    yield from (_missing(name) for name in _PACKAGES if name != "modprobe" and not _find(name))
    try:
        native.built("lib/nbdkit-farseal-plugin.so")
    except native.NotBuiltError as error:
        yield Lack(error.problem, error.fix)
