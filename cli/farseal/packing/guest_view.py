"""Paths as a program's configuration gives them, found first in the guest, and else on the host."""

import fnmatch
import glob
import os
import stat
from collections.abc import Sequence

from farseal.packing.host_files import Place, bring, reach
from farseal.packing.payload import Bytes
from farseal.packing.placing import in_share
from farseal.packing.tree import Tree, is_reserved, unreadable

_LARGEST_SEARCHED_BYTES = 16 << 20


class GuestView:
    def __init__(self, tree: Tree, working_folder: str, shares: Sequence[Place]) -> None:
        """`working_folder` is as --cwd takes it. The user's files must be in the tree."""
        self.tree = tree
        self._working_folder = working_folder
        self._shares = shares

    def from_root(self, path: str) -> str:
        """The same path for a program that starts in /. On the host it leads from our working folder."""
        return os.path.join(self._working_folder, path)

    def bring(self, path: str) -> Place | None:
        """Packs a file unless the guest has it. None if neither side has."""
        path = self.from_root(path)
        if shared := self._in_share(path):
            return shared if os.path.isfile(shared.host) else None
        if guest := self.tree.file_at(path):
            return Place(self.tree.sources.get(guest, guest), guest)
        return bring(self.tree, path) if os.path.isfile(path) and not _is_special(path) else None

    def data(self, place: Place) -> Bytes:
        if not self._in_share(place.guest):
            return self.tree.data(place.guest)
        try:
            with open(place.host, "rb") as file:
                return file.read()
        except OSError as error:
            raise unreadable(place.host, error) from error

    def make_folder(self, path: str) -> None:
        """An empty one, if the host has a folder there."""
        if self.lacks(path) and os.path.isdir(path := self.from_root(path) or "."):
            self.tree.add_folder(reach(self.tree, path).guest)

    def lacks(self, path: str) -> bool:
        """Whether the host has something there, and the user has given the guest nothing of it."""
        path = self.from_root(path) or "."
        if not os.path.exists(path) or _is_special(path) or self._in_share(path):
            return False
        guest = self.tree.resolve(path)
        if guest is None or self.tree.kind(guest) is None:
            return True
        inside = guest.rstrip("/") + "/"
        return self.tree.kind(guest) == stat.S_IFDIR and not any(
            entry.flags and f"{entry.path}/".startswith(inside) for entry in self.tree.entries.values()
        )

    def host_file_has(self, path: str, text: bytes) -> bool:
        """True also for a file that cannot be searched."""
        try:
            if os.path.isfile(path := self.from_root(path)):
                with open(path, "rb") as file:
                    return text in file.read(_LARGEST_SEARCHED_BYTES) or bool(file.read(1))
        except OSError:
            return True
        return False

    def matches(self, pattern: str) -> list[str]:
        """As glob(3) would in the guest. A folder that the user has given hides the host's."""
        if not glob.has_magic(pattern):
            return [pattern]
        above, name = os.path.split(pattern)
        return [
            os.path.join(folder, each)
            for folder in self.matches(above)
            for each in sorted(fnmatch.filter(self._names_in(self.from_root(folder) or "."), name))
            if name.startswith(".") or not each.startswith(".")
        ]

    def _names_in(self, path: str) -> set[str]:
        if shared := self._in_share(path):
            return _listed(shared.host)
        guest = self.tree.resolve(path)
        names = {os.path.basename(each) for each in self.tree.entries if os.path.dirname(each) == guest}
        return names if self._is_users(path) else names | _listed(path)

    def _is_users(self, path: str) -> bool:
        guest = os.path.normpath(os.path.join("/", path))
        while guest != "/":
            if (entry := self.tree.entries.get(self.tree.resolve(guest) or "")) and entry.flags:
                return True
            guest = os.path.dirname(guest)
        return False

    def _in_share(self, path: str) -> Place | None:
        guest = self.tree.resolve(path) or os.path.normpath(os.path.join("/", path))
        host = in_share(self._shares, guest)
        return Place(host, guest) if host else None


def _is_special(path: str) -> bool:
    return is_reserved(os.path.normpath(os.path.join("/", path))) or is_reserved(os.path.realpath(path))


def _listed(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return set()
    except OSError as error:  # to go on would drop a part of the configuration in silence
        raise unreadable(folder, error) from error
