"""What Linux lets this user do with memory."""

import ctypes
import fcntl
import os
import re
import resource
import struct
from collections.abc import Iterator
from pathlib import Path

from farseal import far, native
from farseal.doctor.finding import Finding, fail, lacks, ok, trial
from farseal.errors import FarsealError
from farseal.units import KIB, MIB, format_size

TRANSPARENT_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
MEMINFO = Path("/proc/meminfo")

_SYS_USERFAULTFD, _USER_MODE_ONLY = 323, 1
_UFFDIO_API, _API_VERSION, _FEATURE_MOVE = 0xC018AA3F, 0xAA, 1 << 16
_CAP_IPC_LOCK = 14
_LOCKED_FOR_KEYS = MIB  # a pager with its RNIC, and room for a few more
_RAISE_THE_LIMIT = (
    "ulimit -l unlimited; for good, `USER - memlock unlimited` in /etc/security/limits.conf, "
    "LimitMEMLOCK=infinity under systemd, or a container's --ulimit memlock=-1"
)


def _features() -> int:
    """Raises OSError if this user has no userfaultfd at all."""
    file = ctypes.CDLL(None, use_errno=True).syscall(_SYS_USERFAULTFD, os.O_CLOEXEC | _USER_MODE_ONLY)
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        answer = fcntl.ioctl(file, _UFFDIO_API, struct.pack("3Q", _API_VERSION, 0, 0))
    finally:
        os.close(file)
    return int(struct.unpack("3Q", answer)[1])


def _library() -> Finding:
    try:
        memory = far.FarMemory("256K", crypto="gcrypt")
        data = memory.zeros(MIB, "uint8")
        data += 1
        paged = f"{data.sum() // KIB} KiB through 256 KiB"
    except native.NotBuiltError as error:
        return lacks("userfaultfd", error.problem, error.fix)
    except FarsealError as error:
        return lacks("userfaultfd", f"the library cannot page: {error}", "put right what it says")
    return ok("userfaultfd", f"the library pages {paged}")


def _supervisor() -> Finding:
    if problem := trial([*native.command(), "run", "--", "/bin/true"]):
        cause, _, fix = problem.partition(". ")
        return lacks("run", f"`farseal run` does not start: {cause}", fix or "put right what it says")
    return ok("run", "`farseal run` has the privilege that it needs")


def userfaultfd() -> Iterator[Finding]:
    try:
        features = _features()
    except OSError as error:
        yield lacks(
            "userfaultfd",
            f"it is refused ({error.strerror}), so only the unikernel can page",
            "use Linux 5.11 or later with CONFIG_USERFAULTFD; in Docker, --security-opt seccomp=unconfined",
        )
        return
    yield _library()
    yield _supervisor()
    if features & _FEATURE_MOVE:
        yield ok("uffd-move", "dirty pages leave by UFFDIO_MOVE, and `farseal run` allows io_uring")
    else:
        yield lacks(
            "uffd-move",
            "without UFFDIO_MOVE, dirty pages leave much more slowly, and `farseal run` refuses io_uring",
            "use Linux 6.8 or later",
        )


def _may_lock_anything() -> bool:
    """The capability counts only outside any user namespace."""
    effective = re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0]
    users = Path("/proc/self/uid_map")
    outermost = not users.exists() or users.read_text().split() == ["0", "0", "4294967295"]
    return outermost and bool(int(effective, 16) >> _CAP_IPC_LOCK & 1)


def locked_memory() -> Iterator[Finding]:
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if limit == resource.RLIM_INFINITY or _may_lock_anything():
        yield ok("memlock", "there is no limit on locked memory")
    elif limit < _LOCKED_FOR_KEYS:
        yield fail(
            "memlock", f"{limit // KIB} KiB of locked memory is too little for the keys", _RAISE_THE_LIMIT
        )
    else:
        detail = f"{format_size(limit)} is enough for the keys, but rdma:// locks a node's whole pool"
        yield lacks("memlock", detail, _RAISE_THE_LIMIT)


def huge_pages() -> Iterator[Finding]:
    facts = {name: int(value) for name, value in re.findall(r"(\w+):\s+(\d+)", MEMINFO.read_text())}
    reserved = facts.get("HugePages_Free", 0) * facts.get("Hugepagesize", 0) * KIB
    choices = TRANSPARENT_HUGE_PAGES.read_text() if TRANSPARENT_HUGE_PAGES.exists() else "[never]"
    kinds = [f"{format_size(reserved)} of reserved ones"] if reserved else []
    kinds += [] if "[never]" in choices else ["transparent ones"]
    if kinds:
        yield ok("hugepages", f"a memory node can have {' or '.join(kinds)}")
    else:
        yield lacks(
            "hugepages",
            "none are reserved, and transparent ones are off, so a memory node is slower",
            f"echo madvise | sudo tee {TRANSPARENT_HUGE_PAGES}, "
            "or sudo sysctl vm.nr_hugepages=512 for each GiB",
        )
