"""Debian's stock kernel, for a guest to boot. The package is fetched once, and never installed."""

import contextlib
import fcntl
import lzma
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farseal.errors import FarsealError
from farseal.guests import cpio
from farseal.guests.qemu import QEMU
from farseal.packing.payload import Entry
from farseal.packing.tree import PROGRAM_MODE
from farseal_loadgen.progress import stage

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

# On a busy machine the kernel's check of the timer interrupt can fail and panic, hence no_timer_check.
OPTIONS = "console=ttyS0 loglevel=5 panic=-1 mitigations=off no_timer_check"

_PACKAGE = "linux-image-amd64"
_COMMAND_SECONDS = 240


def tool(name: str, package: str) -> Path:
    if not (path := shutil.which(name, path=SYSTEM_PATH)):
        raise FarsealError(f"{name} is missing: install {package}")
    return Path(path)


def check_machine() -> None:
    """Raises FarsealError unless the kernel can be fetched and booted here."""
    system = {}
    with contextlib.suppress(OSError):
        system = platform.freedesktop_os_release()
    if system.get("ID") != "debian":
        raise FarsealError("the Linux guest's kernel is Debian's package, and this machine is not Debian")
    tool(QEMU, "qemu-system-x86")
    tool("depmod", "kmod")
    if _libraries(tool("busybox", "busybox-static")):
        raise FarsealError("busybox is dynamically linked: install busybox-static")


def _output(*argv: str | Path, **options: Any) -> bytes:
    environment = {**os.environ, "PATH": SYSTEM_PATH, "LC_ALL": "C"}
    command = shlex.join(map(str, argv))
    try:
        done = subprocess.run(
            argv, capture_output=True, env=environment, timeout=_COMMAND_SECONDS, check=False, **options
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FarsealError(f"`{command}` failed: {error}") from error
    if done.returncode != 0:
        raise FarsealError(f"`{command}` failed: {done.stderr.decode(errors='replace').strip()}")
    return bytes(done.stdout)


def _libraries(program: Path) -> list[str]:
    try:
        listing = _output("ldd", program).decode()
    except FarsealError:
        return []  # a static program
    return re.findall(r"(/\S+) \(0x", listing)


@dataclass(frozen=True)
class Kernel:
    folder: Path

    @property
    def image(self) -> Path:
        return next(self.folder.glob("boot/vmlinuz-*"))

    @property
    def modules(self) -> Path:
        return next((self.folder / "lib/modules").iterdir())

    def initramfs(self, init: str, modules: Sequence[str], files: Sequence[Entry] = ()) -> bytes:
        """An archive of /init, /busybox, /modules/* numbered in load order, and the files."""
        plan = _output(
            "modprobe", "-d", self.folder, "-S", self.modules.name, "--show-depends", "-a", *modules
        )
        in_order = dict.fromkeys(re.findall(r"^insmod (.*\.ko\S*)", plan.decode(), re.MULTILINE))
        entries = [Entry("/init", PROGRAM_MODE, os.fsencode(init))]
        for number, path in enumerate(map(Path, in_order)):
            code = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
            entries.append(Entry(f"/modules/{number:02}.ko", PROGRAM_MODE, code))
        return cpio.pack([*entries, *program_files("/busybox", tool("busybox", "busybox-static")), *files])


def program_files(place: str, program: Path) -> list[Entry]:
    """One of this machine's programs at that path in a guest, and its libraries."""
    sources = {place: program} | {library: Path(library) for library in _libraries(program)}
    return [Entry(path, PROGRAM_MODE, source.read_bytes()) for path, source in sources.items()]


def download(folder: Path, package: str, instead: str) -> Path:
    """Fetches a package into an empty folder, and installs nothing. If it has a dependency that matches the
    pattern `instead`, that is fetched in its place."""

    def attempt(*options: str) -> None:
        depends = _output("apt-cache", *options, "depends", package).decode()
        found = re.search(rf"Depends: ({instead})$", depends, re.MULTILINE)
        _output("apt-get", *options, "download", found[1] if found else package, cwd=folder)

    try:
        attempt()
    except FarsealError:
        # The machine's package lists are absent or stale. Lists of our own need no privilege.
        (folder / "lists/partial").mkdir(parents=True)
        options = ("-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}")
        with contextlib.suppress(FarsealError):  # the apt source that failed may not be the package's
            _output("apt-get", *options, "update")
        attempt(*options)
    [archive] = folder.glob("*.deb")
    return archive


def cache_folder() -> Path:
    """Farseal's cache folder by the XDG rules, which ignore a relative XDG_CACHE_HOME."""
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return Path(base, "farseal")
    raise FarsealError("there is no home folder to keep Debian's kernel in: set XDG_CACHE_HOME")


def fetch() -> Kernel:
    check_machine()
    cache = cache_folder() / "linux-guest"
    kernel = Kernel(cache / "kernel")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not kernel.folder.exists():
                with stage("fetching Debian's kernel", only_if_slow=True):
                    _unpack(kernel.folder)
    except OSError as error:
        raise FarsealError(f"cannot keep Debian's kernel in {cache}: {error.strerror or error}") from error
    return kernel


def _unpack(destination: Path) -> None:
    draft = destination.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)  # left by a run that was killed
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "files")
        _output("dpkg", "-x", download(Path(scratch), _PACKAGE, instead=r"linux-image-\S+"), files)
        if not (files / "lib").exists():
            (files / "lib").symlink_to("usr/lib")
        _output("depmod", "-b", files, Kernel(files).modules.name)
        try:
            shutil.move(files, draft)  # a copy, if the cache is on another file system
            draft.rename(destination)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
