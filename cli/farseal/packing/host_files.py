"""Copies the host's files into a tree, with the links and folders that lead to them."""

import errno
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from farseal.errors import FarsealError
from farseal.packing.payload import Entry
from farseal.packing.tree import MOST_LINKS, Tree, conflict, unreadable

_SPECIAL = {stat.S_IFSOCK: "a socket", stat.S_IFIFO: "a pipe"}


class Place(NamedTuple):
    """One file or folder on each side, with no link in either path."""

    host: str
    guest: str

    @property
    def parent(self) -> "Place":
        return Place(os.path.dirname(self.host), os.path.dirname(self.guest))

    def child(self, name: str) -> "Place":
        return Place(os.path.join(self.host, name), os.path.join(self.guest, name))


ROOT = Place("/", "/")


def start_of(path: str) -> Place:
    """The guest starts in /, which so stands for the working folder."""
    return ROOT if path.startswith("/") else Place(os.getcwd(), "/")


def status_of(path: str) -> os.stat_result:
    try:
        status = os.stat(path)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise FarsealError(f"{path} leads into a loop of symbolic links") from error
        raise unreadable(path, error) from error
    _check_kind(path, status)
    return status


def _check_kind(path: str, status: os.stat_result) -> None:
    kind = stat.S_IFMT(status.st_mode)
    if kind not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
        raise FarsealError(
            f"{path} is {_SPECIAL.get(kind, 'a device')}; an image holds only files, folders and links"
        )


def reach(tree: Tree, path: str, start: Place | None = None) -> Place:
    """Makes `path` lead somewhere in the guest as it does on the host, and says where. Adds nothing there."""
    here = start or start_of(path)
    status_of(os.path.join(start.host, path) if start else path)
    names, links = path.split("/")[::-1], 0
    while names:
        tree.add_folder(here.guest)
        name = names.pop()
        if name in ("", ".", ".."):
            here = here.parent if name == ".." else here
            continue
        child = here.child(name)
        target = os.readlink(child.host) if os.path.islink(child.host) else None
        if target and links < MOST_LINKS and _keeps_link(tree, child, target):
            tree.put(Entry(child.guest, stat.S_IFLNK | 0o777, os.fsencode(target)))
            here, links = ROOT if target.startswith("/") else here, links + 1
            names += target.split("/")[::-1]
        else:
            here = Place(os.path.realpath(child.host) if target else child.host, tree.place_for(child.guest))
    return here


def _keeps_link(tree: Tree, link: Place, target: str) -> bool:
    """If not, what it points at takes its place."""
    if tree.kind(link.guest) is not None:
        return tree.kind(link.guest) == stat.S_IFLNK and tree.target(link.guest) == target
    # One that has moved, and leads up and out, might point at itself in the guest.
    climbs_out = os.path.normpath(os.path.join(os.path.dirname(link.guest)[1:], target)).startswith("..")
    return link.host == link.guest or not (climbs_out or target == link.guest)


def bring(tree: Tree, path: str, start: Place | None = None) -> Place:
    """Adds a file that the program needs, unless the guest has one there already."""
    place = reach(tree, path, start)
    status = status_of(place.host)
    if not stat.S_ISREG(status.st_mode):
        raise FarsealError(f"{place.host} is a folder, where a file is needed")
    if tree.kind(place.guest) is None:
        tree.put(Entry(place.guest, status.st_mode), place.host, status.st_size)
    elif tree.kind(place.guest) != stat.S_IFREG:
        raise conflict(place.guest, f"it would be both a folder and the file {place.host}")
    return Place(tree.sources.get(place.guest, place.host), place.guest)


def copy(
    tree: Tree, top: Place, leaves_out: Callable[[str], bool] | None = None, replaces: bool = True
) -> list[Place]:
    """Adds a file, or a folder with all in it, and lists all that. Links inside stay links.

    `leaves_out` is asked about the host's path of each thing inside.
    With `replaces`, a file takes the place of one from an earlier image. Without, what is there stays.
    """
    copied, waiting = [], [top]
    while waiting:
        place = waiting.pop()
        try:
            status = os.lstat(place.host)
            _check_kind(place.host, status)
            if stat.S_ISDIR(status.st_mode):
                folder = _copy_folder(tree, place, status)
                names = sorted(os.listdir(place.host), reverse=True)
                children = map(folder.child, names)
                waiting += [child for child in children if not (leaves_out and leaves_out(child.host))]
                place = folder
            elif replaces or tree.kind(place.guest) is None:
                (_copy_link if stat.S_ISLNK(status.st_mode) else _copy_file)(tree, place, status)
        except OSError as error:
            raise unreadable(place.host, error) from error
        copied.append(place)
    return copied


def _copy_folder(tree: Tree, place: Place, status: os.stat_result) -> Place:
    guest = tree.place_for(place.guest)
    tree.add_folder(guest)
    if guest not in ("/", "/tmp"):
        flags = tree.entries[guest].flags
        tree.put(Entry(guest, status.st_mode, modified=status.st_mtime_ns // 10**9, flags=flags))
    return Place(place.host, guest)


def _copy_link(tree: Tree, place: Place, status: os.stat_result) -> None:
    target, kind = os.readlink(place.host), tree.kind(place.guest)
    if kind is None:
        tree.put(Entry(place.guest, status.st_mode, os.fsencode(target), status.st_mtime_ns // 10**9))
    elif kind == stat.S_IFLNK and tree.target(place.guest) == target:
        return
    elif tree.sources.get(place.guest) != os.path.realpath(place.host):
        raise conflict(place.guest, f"the link {place.host} would replace something else")


def _copy_file(tree: Tree, place: Place, status: os.stat_result) -> None:
    if tree.kind(place.guest) not in (None, stat.S_IFREG):
        raise conflict(place.guest, f"the file {place.host} would replace a folder or a link")
    earlier = tree.sources.get(place.guest)
    if earlier is None:
        entry = Entry(place.guest, status.st_mode, modified=status.st_mtime_ns // 10**9)
        tree.put(entry, place.host, status.st_size)
    elif not os.path.samefile(earlier, place.host):
        raise conflict(place.guest, f"both {earlier} and {place.host} would go there")
