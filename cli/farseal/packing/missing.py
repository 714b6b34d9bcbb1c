"""Finds on the host what a guest lacks, and the options that would give it to the guest.

The paths come from the guest, so they may hold anything. They are only looked at, and shown quoted.
"""

import itertools
import os
import re
import shlex
import stat
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from farseal.image import Image
from farseal.packing import missing_modules, payload
from farseal.packing.host_files import Place
from farseal.packing.packer import is_script
from farseal.packing.placing import in_share
from farseal.packing.tree import Tree, is_reserved

_MOST_SHOWN = 10
_FOLDED_FROM = 4  # files of one folder
_MOST_PACKED_ENTRIES = 20_000  # a larger folder is better shared, and is not measured to its end

# What C libraries and runtimes try in every run, and do well without.
_PROBES = re.compile(
    r"""/etc/(ld\.so\..*|localtime|timezone|(host|gai|nsswitch|resolv)\.conf|selinux(/.*)?|mtab|inputrc|gcrypt(/.*)?)
      | /usr/(share|lib)/locale(/.*)? | .*/gconv(/.*)? | .*/glibc-hwcaps(/.*)? | (/var)?/run/nscd(/.*)?
      | /usr/share/zoneinfo(/(UTC0?|Etc/UTC|GMT0?|Universal|posixrules))? | .*/openssl\.cnf
      | /etc/gnutls/config | .*/__pycache__(/.*)? | .*/python[\d.]+t?/config-[^/]* | /tmp/hsperfdata_.*""",
    re.VERBOSE | re.DOTALL,
)
# Programs look at these on their way to something else.
_TOO_WIDE = re.compile(r"/[^/]*|/(usr|usr/local|var)/[^/]*|/home/[^/]*|.*/x86_64-linux-gnu", re.DOTALL)

_NODE_PACKAGE = re.compile(r"(.*?/node_modules/(?:@[^/]+/)?[^/]+)/.*", re.DOTALL)


class _Found(NamedTuple):
    host: str  # as it is to be typed
    guest: str

    @property
    def parent(self) -> "_Found":
        return _Found(os.path.dirname(self.host), os.path.dirname(self.guest))

    def holds(self, other: "_Found") -> bool:
        return other.guest.startswith(self.guest + "/")


def options_for(paths: Iterable[str], image: Image, shares: Sequence[Place] = (), errors: str = "") -> str:
    """Indented lines to paste into a command, or nothing. If there are too many, the last paths count.

    `errors` is the end of the program's standard error."""
    modules = missing_modules.names_in(errors)
    own = (missing_modules.own_paths(name, image.argv, image.working_folder) for name in modules)
    tree, search = Tree(image.entries()), _Search(image.argv, image.working_folder)

    def is_noise(guest: str) -> bool:
        if is_script(image.program) and guest.startswith("/bin/") and tree.file_at(f"/usr{guest}"):
            return True  # env looks there first
        is_packed = tree.kind(guest) is not None  # and the program has removed it
        return bool(is_packed or is_reserved(guest) or _PROBES.fullmatch(guest) or in_share(shares, guest))

    found = {
        each.guest: each
        for guest in dict.fromkeys(map(_absolute, itertools.chain(paths, *own)))
        for each in (() if is_noise(guest) else search.on_host(guest))
        if not missing_modules.is_site_folder(guest) or missing_modules.holds(each.host, modules)
    }
    return _lines(_folded(list(found.values())))


def options_for_named(paths: Iterable[str]) -> str:
    """The same, for paths of the host that are to keep their place. Keys are not folded into a folder."""
    hosts = dict.fromkeys(map(os.path.normpath, paths))
    return _lines([_Found(host, _absolute(host)) for host in hosts if host != "/"])


def _lines(wanted: Sequence[_Found]) -> str:
    lines = " \\\n".join(f"  {_option(each)}" for each in wanted[-_MOST_SHOWN:])
    return lines + (f"  # and {len(wanted) - _MOST_SHOWN} more" if len(wanted) > _MOST_SHOWN else "")


def _absolute(path: str) -> str:
    return os.path.normpath("/" + path.lstrip("/"))


class _Search:
    def __init__(self, argv: Sequence[str], working_folder: str) -> None:
        self._working_folder = working_folder
        words = dict.fromkeys(part for word in argv for part in (word, *re.split("[=:,]", word)))
        # / stands for our working folder, and for any folder above it by which the program got a path.
        self._starts = ["", *sorted({match[0] for word in words if (match := re.match(r"(\.\./)+", word))})]
        # realpath() gives up at the first folder that is missing, which says little. An argument says more.
        self._arguments_below: defaultdict[str, list[_Found]] = defaultdict(list)
        for word in filter(None, words):
            place = _absolute(os.path.join(working_folder, word))
            hosts = [os.path.normpath(os.path.join(start, word)) for start in (working_folder[1:], "")]
            for found in _first_of(hosts, place):
                for path in (place, *_folders_above(place)):
                    self._arguments_below[path].append(found)

    def on_host(self, guest: str) -> list[_Found]:
        hosts = [start + guest[1:] for start in self._starts]
        if guest.startswith(self._working_folder + "/"):
            hosts.append(guest.removeprefix(self._working_folder + "/"))
        return self._arguments_below.get(guest) or _first_of([*hosts, guest], guest)


def _first_of(hosts: Sequence[str], guest: str) -> list[_Found]:
    return [_Found(host, guest) for host in hosts if _is_worth_adding(host)][:1]


def _is_worth_adding(host: str) -> bool:
    try:
        if is_reserved(os.path.realpath(host)) or not os.access(host, os.R_OK):
            return False
        if os.path.isdir(host):
            return not _is_too_wide(host) and bool(os.listdir(host))
        return os.path.isfile(host)
    except OSError:
        return False


def _is_too_wide(folder: str) -> bool:
    return os.path.basename(folder) in ("", ".", "..") or bool(_TOO_WIDE.fullmatch(os.path.abspath(folder)))


def _folded(found: list[_Found]) -> list[_Found]:
    """Drops a folder that was only on the way to something else, and takes one for many of its files."""
    on_the_way = {above for each in found for above in _folders_above(each.guest)}
    found = [each for each in found if each.guest not in on_the_way]
    counts = Counter(each.parent for each in found)
    packages = filter(None, map(_node_package_of, found))
    folders = [
        folder
        for folder in {*(folder for folder, count in counts.items() if count >= _FOLDED_FROM), *packages}
        if not _is_too_wide(folder.host) and _can_be_packed(folder.host)
    ]
    folders.sort(key=lambda folder: len(folder.guest))
    return list(dict.fromkeys(next((one for one in folders if one.holds(each)), each) for each in found))


def _node_package_of(found: _Found) -> _Found | None:
    """Its files need one another, and Node stops at the first that is missing."""
    if not (match := _NODE_PACKAGE.fullmatch(found.guest)):
        return None
    rest = found.guest[match.end(1) :]
    return _Found(found.host.removesuffix(rest), match[1]) if found.host.endswith(rest) else None


def _folders_above(path: str) -> Iterator[str]:
    while path != "/":
        yield (path := os.path.dirname(path))


def _can_be_packed(host: str) -> bool:
    waiting, size, entries = [os.path.realpath(host)], 0, 0
    try:
        while waiting:
            status = os.lstat(path := waiting.pop())
            size, entries = size + payload.whole_pages(status.st_size), entries + 1
            if size > payload.LARGEST_BYTES or entries + len(waiting) > _MOST_PACKED_ENTRIES:
                return False
            if stat.S_ISDIR(status.st_mode):
                waiting += (os.path.join(path, name) for name in os.listdir(path))
            elif not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                return False
    except OSError:
        return False
    return True


def _option(found: _Found) -> str:
    name, suffix = ("--file", "") if _can_be_packed(found.host) else ("--share", ":ro")
    if suffix and not os.path.isdir(found.host):
        found = found.parent
    host = found.host or "."
    return f"{name} {_quoted(host + ('' if _absolute(host) == found.guest else f':{found.guest}') + suffix)}"


def _quoted(word: str) -> str:
    """For a shell, and with nothing that a terminal would obey."""
    if word.isprintable():
        return shlex.quote(word)
    plain = range(ord(" "), ord("~") + 1)
    characters = (
        chr(byte) if byte in plain and byte not in b"'\\" else f"\\{byte:03o}" for byte in os.fsencode(word)
    )
    return f"$'{''.join(characters)}'"
