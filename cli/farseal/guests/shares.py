"""Decides where the folders of --share go in the guest, and refuses those that would clash."""

import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from farseal.errors import FarsealError
from farseal.image import Image
from farseal.packing.payload import PROTECTED, SCRATCH, Entry
from farseal.packing.placing import Placing
from farseal.packing.tree import is_reserved
from farseal.units import MIB

MOST_SHARES = 64

_KERNELS_TOP_NAMES = ("dev", "etc", "proc", "root", "sys", "tmp", "var")


class Share(NamedTuple):
    """Both paths are absolute, and have no link in them."""

    host: str
    guest: str
    read_only: bool

    def host_path(self, guest: str) -> str:
        return os.path.normpath(os.path.join(self.host, os.path.relpath(guest, self.guest)))


def cache_bytes(local_bytes: int) -> int:
    """The guest's RAM for the mapped pages of shared files."""
    return max(local_bytes // 4, 4 * MIB)


def parse_share(text: str) -> Placing:
    placing = Placing.parse(text, "--share", "ro")
    if placing.guest == "rw":
        raise FarsealError(f"--share {text}: a share is writable unless it ends in :ro, so leave out :rw")
    try:
        mode = os.stat(placing.host).st_mode
    except OSError as error:
        raise FarsealError(f"cannot share {placing.host}: {error.strerror}") from error
    if not stat.S_ISDIR(mode):
        raise FarsealError(
            f"--share takes a folder, and {placing.host} is not one: share the folder it is in"
        )
    if not os.access(placing.host, os.X_OK):
        raise FarsealError(f"cannot share {placing.host}: you may not enter it")
    if placing.guest and is_reserved(place := os.path.normpath("/" + placing.guest.lstrip("/"))):
        raise FarsealError(f"the guest has its own /{place.split('/')[1]}, so no share can go at {place}")
    return placing


def place_shares(image: Image, placings: Sequence[Placing]) -> tuple[Image, list[Share]]:
    """Gives the image a folder for each share to cover. A share comes after any that it lies in."""
    if not placings:
        return image, []
    if len(placings) > MOST_SHARES:
        raise FarsealError(f"a guest can have {MOST_SHARES} shares at most")
    image, places = image.with_folders_for(placings)
    shares = [Share(*place, each.has_word) for place, each in zip(places, placings, strict=True)]
    shares.sort(key=lambda share: len(share.guest))
    for index, share in enumerate(shares):
        if outer := _innermost(shares[:index], share.guest):
            _check_nested(share, outer)
        _check_overlaps(share, shares)
    if shares[0].guest == "/":
        _check_root(shares[0], shares[1:])
    sources: dict[int, list[str]] = {}
    for source in filter(os.path.isfile, image.sources):
        sources.setdefault(os.path.getsize(source), []).append(source)
    for entry in image.entries():
        if cover := _innermost(shares, entry.path):
            _check_covered(entry, cover, sources)
    return image, shares


def _lies_in(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _innermost(shares: Sequence[Share], guest: str) -> Share | None:
    return next((share for share in reversed(shares) if _lies_in(guest, share.guest)), None)


def _is_covered(guest: str, share: Share) -> bool:
    """At /, the image keeps each name that the shared folder lacks."""
    return share.guest != "/" or os.path.lexists(os.path.join(share.host, guest.split("/")[1]))


def _check_nested(inner: Share, outer: Share) -> None:
    if inner.guest == outer.guest:
        raise FarsealError(f"--share {outer.host} and --share {inner.host} would both go at {inner.guest}")
    beneath = outer.host_path(inner.guest)
    if _is_covered(inner.guest, outer) and not (
        os.path.isdir(beneath) and os.path.realpath(beneath) == beneath
    ):
        raise FarsealError(
            f"--share {inner.host} goes at {inner.guest}, inside the share at {outer.guest},"
            f" so {beneath} must be a folder"
        )


def _check_overlaps(share: Share, shares: Sequence[Share]) -> None:
    """The guest would take a file that it met in two shares for two files."""
    for other in shares:
        if other is share or not _lies_in(share.host, other.host) or (share.read_only and other.read_only):
            continue
        if share.read_only:
            raise FarsealError(
                f"{share.host} cannot be read-only, since --share {other.host} lets the guest write it"
            )
        if not _lies_in(share.guest, other.guest) or other.host_path(share.guest) != share.host:
            raise FarsealError(
                f"{share.host} would be at two places in the guest, since {other.host} is shared too"
            )


def _check_root(root: Share, others: Sequence[Share]) -> None:
    covered = {share.guest for share in others}
    for name in _KERNELS_TOP_NAMES:
        if _is_covered(f"/{name}", root) and f"/{name}" not in covered:
            raise FarsealError(
                f"--share {root.host} goes at /, where its {name} would hide the guest's own;"
                f" give it a place, as in --share {root.host}:/work --cwd /work"
            )


def _check_covered(entry: Entry, share: Share, sources: dict[int, list[str]]) -> None:
    """A share may cover the image's copy of one of its own files, and a stored image's data.

    `sources` are the files that this command has packed, by their sizes."""
    if stat.S_ISDIR(entry.mode) or not _is_covered(entry.path, share):
        return
    host = share.host_path(entry.path)
    is_new = any(_is_same(entry, source) for source in sources.get(len(entry.data), ()))
    if is_new and entry.flags == SCRATCH:
        raise FarsealError(
            f"{entry.path} cannot be :scratch, since it lies in --share {share.host}, where changes last"
        )
    is_stored_data = not is_new and (
        entry.flags in (PROTECTED, SCRATCH) or (stat.S_ISREG(entry.mode) and os.path.isfile(host))
    )
    if not is_stored_data and not _is_same(entry, host):
        raise FarsealError(
            f"--share {share.host} goes at {share.guest}, where it would hide the image's {entry.path};"
            " choose another place with --share DIR:PLACE"
        )


def _is_same(entry: Entry, host: str) -> bool:
    try:
        if stat.S_ISLNK(entry.mode):
            return os.fsencode(os.readlink(host)) == entry.data
        if not os.path.isfile(host) or os.path.getsize(host) != len(entry.data):
            return False
        with open(host, "rb") as file:
            return file.read() == entry.data
    except OSError:
        return False
