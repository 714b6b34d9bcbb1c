"""PATH[:PLACE][:WORD], which says where something of the host's appears in the guest."""

import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from farseal.errors import FarsealError
from farseal.packing.host_files import Place, reach, status_of
from farseal.packing.tree import Tree


class Placing(NamedTuple):
    host: str  # as it was typed
    guest: str | None  # None for the same path as on the host, with / for the working folder
    has_word: bool

    @classmethod
    def parse(cls, text: str, option: str, word: str) -> "Placing":
        """A name that exists is taken whole, whatever colons it has. A place called `word` is /`word`."""
        has_word = text.endswith(f":{word}") and not os.path.lexists(text)
        rest = text.removesuffix(f":{word}") if has_word else text
        host, colon, guest = rest.rpartition(":")
        if rest and (not colon or os.path.lexists(rest)):
            return cls(rest, None, has_word)
        if not (host and guest):
            raise FarsealError(f"{option} {text!r} is not PATH[:PLACE][:{word}]")
        if not os.path.lexists(host) and os.path.lexists(host.rpartition(":")[0]):
            raise FarsealError(f"{option} {text!r} ends in :{guest}, where only :{word} can follow the place")
        return cls(host, guest, has_word)

    def place_in(self, tree: Tree) -> Place:
        """Adds the folders and links that lead there, and nothing at the place itself."""
        if self.guest is None:
            return reach(tree, self.host)
        is_into_folder = not stat.S_ISDIR(status_of(self.host).st_mode) and self.guest.endswith("/")
        guest = self.guest + os.path.basename(self.host) if is_into_folder else self.guest
        return Place(os.path.realpath(self.host), tree.place_for(guest))


def in_share(shares: Sequence[Place], guest: str) -> str | None:
    """The host's path, existing or not, of an absolute path of the guest that lies in one of its shares."""
    for share in sorted(shares, key=lambda share: -len(share.guest)):
        rest = os.path.relpath(guest, share.guest)
        first = rest.split("/")[0]
        # A share at / adds its names to the guest's own.
        if first != ".." and (share.guest != "/" or os.path.lexists(os.path.join(share.host, first))):
            return os.path.join(share.host, rest)
    return None
