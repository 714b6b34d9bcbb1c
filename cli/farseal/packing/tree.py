"""The guest's file system, while it is put together."""

import os
import stat
from collections.abc import Iterable

from farseal.errors import FarsealError
from farseal.packing import payload
from farseal.packing.payload import Bytes, Entry

PROGRAM_MODE = stat.S_IFREG | 0o755
MOST_LINKS = 40  # on the way to one file, as on Linux


def is_reserved(path: str) -> bool:
    """Whether the kernel fills that place itself."""
    return path.split("/")[1] in ("dev", "proc", "sys")


def unreadable(path: object, error: OSError) -> FarsealError:
    return FarsealError(f"cannot read {path}: {error.strerror}")


def conflict(path: str, other: str) -> FarsealError:
    return FarsealError(f"conflict at {path} in the image: {other}")


class Tree:
    """Paths are the guest's. A host's file is read late, so that too large an image is refused quickly."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = {entry.path: entry for entry in entries}
        self.sources: dict[str, str] = {}  # the host's path of each file that came from there
        self._unread: set[str] = set()
        self._sizes = {path: payload.whole_pages(len(entry.data)) for path, entry in self.entries.items()}
        self._size = sum(self._sizes.values())

    def kind(self, path: str) -> int | None:
        if path == "/":
            return stat.S_IFDIR
        return stat.S_IFMT(self.entries[path].mode) if path in self.entries else None

    def resolve(self, path: str, make_folders: bool = False) -> str | None:
        """Follows links as the guest will. The last name need not exist; None if a folder does not."""
        here, names, links = "/", path.split("/")[::-1], 0
        while names:
            if self.kind(here) != stat.S_IFDIR:
                if not make_folders:
                    return None
                self.add_folder(here)
            name = names.pop()
            if name in ("", ".", ".."):
                here = os.path.dirname(here) if name == ".." else here
            elif self.kind(child := os.path.join(here, name)) != stat.S_IFLNK:
                here = child
            elif (links := links + 1) > MOST_LINKS:
                raise FarsealError(f"{path} leads into a loop of symbolic links in the image")
            else:
                target = self.target(child)
                here = "/" if target.startswith("/") else here
                names += target.split("/")[::-1]
        return here

    def place_for(self, path: str) -> str:
        """Where something at that path belongs, with the folders above it made."""
        return self.resolve(path, make_folders=True) or path

    def file_at(self, path: str) -> str | None:
        found = self.resolve(path)
        return found if found and self.kind(found) == stat.S_IFREG else None

    def target(self, link: str) -> str:
        return os.fsdecode(bytes(self.entries[link].data))

    def add_folder(self, path: str) -> None:
        if self.kind(path) is None:
            self.put(Entry(path, stat.S_IFDIR | (0o1777 if path == "/tmp" else 0o755)))
        elif self.kind(path) != stat.S_IFDIR:
            raise conflict(path, "it would be both a file and a folder")

    def put(self, entry: Entry, source: str | None = None, unread_bytes: int | None = None) -> None:
        """Adds or replaces. With `unread_bytes`, the data is still to be read from `source`."""
        path = entry.path
        if is_reserved(path):
            raise FarsealError(
                f"the guest has its own /{path.split('/')[1]}, so nothing can be packed there;"
                " choose another place with --file PATH:PLACE"
            )
        if not payload.fits_the_guest(os.fsencode(path)):
            raise FarsealError(f"{path} is too long a name for the guest")
        if stat.S_ISREG(entry.mode):
            size = payload.whole_pages(len(entry.data) if unread_bytes is None else unread_bytes)
            self._size += size - self._sizes.get(path, 0)
            self._sizes[path] = size
            payload.check_size(self._size, source or path)
        self.entries[path] = entry
        if source:
            self.sources[path] = source
        (self._unread.discard if unread_bytes is None else self._unread.add)(path)

    def set_flags(self, path: str, flags: int) -> None:
        """/ and /tmp are the guest's own, whatever is put into them. / has an entry only to be scratch."""
        if path == "/" and flags == payload.SCRATCH:
            self.entries[path] = payload.SCRATCH_ROOT
        elif path == "/":
            self.entries.pop(path, None)
        elif path != "/tmp":
            self.entries[path] = self.entries[path]._replace(flags=flags)

    def data(self, path: str) -> Bytes:
        if path in self._unread:
            source = self.sources[path]
            try:
                with open(source, "rb", buffering=0) as file:
                    self.put(self.entries[path]._replace(data=file.readall()), source)
            except OSError as error:
                raise unreadable(source, error) from error
        return self.entries[path].data

    def finish(self) -> list[Entry]:
        for path in sorted(self._unread):
            self.data(path)
        return sorted(self.entries.values())
