"""What a server prints, kept out of sight in case it fails."""

import fcntl
import mmap
import os
from types import TracebackType

_KEPT_BYTES = 1 << 20
_TAIL_LINES = 12
_LONGEST_LINE = 400


class Output:
    """A file in memory with no name, so nothing is left however this process ends."""

    def __init__(self) -> None:
        self.descriptor = os.memfd_create("farseal-output")
        fcntl.fcntl(self.descriptor, fcntl.F_SETFL, os.O_APPEND)

    def __enter__(self) -> "Output":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        os.close(self.descriptor)

    def text(self) -> str:
        """The latest part."""
        start = max(os.fstat(self.descriptor).st_size - _KEPT_BYTES, 0)
        return os.pread(self.descriptor, _KEPT_BYTES, start).decode(errors="replace")

    def trim(self) -> None:
        """Frees all but the latest part, since a server may log every request."""
        if (old := os.fstat(self.descriptor).st_size - _KEPT_BYTES) > 0:
            with mmap.mmap(self.descriptor, old) as mapped:
                mapped.madvise(mmap.MADV_REMOVE, 0, old - old % mmap.PAGESIZE)


def tail(text: str) -> str:
    """The last lines, indented for a message, with nothing that a terminal would obey."""
    lines = [line.expandtabs()[:_LONGEST_LINE].rstrip() for line in text.splitlines() if line.strip()]
    return "\n".join(
        "  " + "".join(each if each.isprintable() else "?" for each in line) for line in lines[-_TAIL_LINES:]
    )
