"""An emulated Linux guest that runs the workloads, with nothing but their anonymous memory under a cap."""

import contextlib
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from farseal import native
from farseal.benchmarks.real_programs.plan import Program
from farseal.benchmarks.real_programs.running import Outcome
from farseal.errors import FarsealError
from farseal.guests import debian_kernel, shell_guest, swap_guest

READAHEADS = {"off": 0, "on": 3}  # vm.page-cluster, whose default is 3

_MEMORY_MIB = 3072
_PATIENCE_SECONDS = 1800
_FEW_FILE_PAGES = 64  # the file system's own tables

# Page cache counts against the cgroup that first brings it in, and Farseal's cap has none. So the programs'
# own files are read in whole by a run outside the cgroup (the guest has room never to drop them), and what
# they write goes to a DAX file system, which has no page cache.
_KERNEL_OPTIONS = f"{swap_guest.TUNING} memmap=256M!1G"
_SET_UP = """
modprobe -a nd_e820 nd_pmem ext4 crc32c_generic
until [ -e /dev/pmem0 ]; do sleep 0.1; done
busybox mke2fs -b 4096 -I 256 /dev/pmem0 >/dev/null
mount -t ext4 -o dax,noatime /dev/pmem0 "$TMPDIR"
mount -t cgroup2 cgroup /sys/fs/cgroup
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
for setting in /sys/class/bdi/9p-*/read_ahead_kb; do echo 262144 >$setting; done
"""


class Guest:
    def __init__(self, shell: shell_guest.Shell) -> None:
        self._shell = shell
        self._answers = shell.commands.makefile("rb")

    def _failure(self, what: str) -> FarsealError:
        console = self._shell.console.read_text(errors="replace")
        return FarsealError(f"{what}. Its console ends:\n{swap_guest.console_tail(console)}")

    def _exchange(self, line: str) -> dict[str, Any]:
        try:
            self._shell.commands.sendall(line.encode() + b"\n")
            text = self._answers.readline()
        except TimeoutError:
            raise self._failure("the Linux guest does not answer") from None
        except ConnectionError:
            text = b""
        if not text:
            raise self._failure("the Linux guest ended early")
        if "error" in (answer := json.loads(text)):
            raise self._failure(f"in the Linux guest, {answer['error']}")
        return dict(answer)

    def _ask(self, do: str, **arguments: Any) -> dict[str, Any]:
        return self._exchange(json.dumps({"do": do, **arguments}))

    def set_up(self) -> None:
        settings = {
            "PATH": f"{os.environ.get('PATH', '')}:{debian_kernel.SYSTEM_PATH}",
            "TMPDIR": "/run/files",
        }
        settings["FARSEAL_BUILD"] = str(native.folder().absolute())
        if "PYTHONPATH" in os.environ:
            settings["PYTHONPATH"] = os.environ["PYTHONPATH"]
        source = f"import sys; sys.path[:] = {sys.path!r}; from {__package__}.in_guest import main; main()"
        argv = ["env", *map("=".join, settings.items()), sys.executable, "-B", "-c", source]
        self._exchange(f"mkdir {settings['TMPDIR']}; exec {shlex.join(argv)} >&0")
        self._shell.commands.settimeout(_PATIENCE_SECONDS)
        self.shell(_SET_UP)

    def shell(self, script: str) -> str:
        """Returns the script's standard output."""
        return str(self._ask("shell", script=script)["output"])

    def _ask_about(self, program: Program, do: str, **arguments: Any) -> dict[str, Any]:
        sized = {"name": program.name, "compiled": str(program.compiled), "shrink": program.shrink}
        return self._ask(do, **sized | arguments)

    def run(self, program: Program, prefix: Sequence[str] = ()) -> Outcome:
        """Outside any cgroup."""
        outcome = Outcome(**self._ask_about(program, "run", prefix=prefix))
        return program.checked(outcome, "of Farseal in a guest" if prefix else "of a guest with no cap")

    def cache_files(self, program: Program) -> None:
        self._ask_about(program, "run", prefix=(), shrink=program.workload.small.shrink)

    def swapped(self, program: Program, share: int, readahead: str) -> Outcome | None:
        """Call cache_files() first. Gives None if Linux's OOM killer ended the program."""
        limits = {"cap_bytes": program.cap_bytes(share), "page_cluster": READAHEADS[readahead]}
        if "out_of_memory" in (answer := self._ask_about(program, "swapped", **limits)):
            return None
        outcome = program.checked(Outcome(**answer), "of Linux's swap")
        if (pages := outcome.counts["file_pages"]) > _FEW_FILE_PAGES + outcome.counts["faults"] // 100:
            raise FarsealError(f"{pages:,} pages of {program.name}'s files counted against Linux's cap")
        return outcome


@contextlib.contextmanager
def started(qemu_options: Sequence[str] = ()) -> Iterator[Guest]:
    """It has no swap yet."""
    with (
        tempfile.TemporaryDirectory() as folder,
        shell_guest.started(Path(folder), _MEMORY_MIB, 1, (), qemu_options, _KERNEL_OPTIONS) as shell,
    ):
        guest = Guest(shell)
        guest.set_up()
        yield guest
