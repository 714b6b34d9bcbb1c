"""Finds shared libraries as ld.so does, by reading files and running nothing."""

import os
import re
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from farseal.errors import FarsealError
from farseal.packing import elf, linker_cache
from farseal.packing.host_files import ROOT, Place, bring, start_of
from farseal.packing.tree import Tree

_ORIGIN = re.compile(r"\$(ORIGIN\b|\{ORIGIN\})")
_TOKENS = {"LIB": "lib/x86_64-linux-gnu", "PLATFORM": "x86_64"}
_UNWINDER = "libgcc_s.so.1"  # glibc opens it to cancel or end a thread
_MUSL_FOLDERS = "/etc/ld-musl-x86_64.path"


class _Path(NamedTuple):
    start: Place
    rest: str

    def child(self, name: str) -> "_Path":
        return _Path(self.start, os.path.join(self.rest, name))


class _Object(NamedTuple):
    place: Place
    origin: _Path
    inherited: tuple[_Path, ...]  # the RPATH of those that load it


class Missing(NamedTuple):
    library: str
    user: str

    def __str__(self) -> str:
        return (
            f"{self.user} needs the library {self.library}, which was not found;"
            " install it, or name its folder with --env LD_LIBRARY_PATH=FOLDER"
        )


class Libraries:
    def __init__(self, tree: Tree, variables: Mapping[str, str], working_folder: str) -> None:
        self._tree = tree
        self._variables = variables
        self._working_folder = working_folder
        self._system = linker_cache.system_folders()
        self._program_origin = _Path(ROOT, "")
        self._program_rpath: tuple[_Path, ...] = ()
        self._provided: set[str] = set()
        self._is_used = False

    def add_for_program(self, place: Place, optional: Sequence[str] = ()) -> None:
        """Raises FarsealError for one that is missing, unless it is among those that it may open by name."""
        linking = elf.linking(self._tree.data(place.guest), place.host)
        if not linking.interpreter:
            return
        self._program_origin = _Path(place.parent, "")
        if linking.runpath is None:
            self._program_rpath = self._folders(linking.rpath, self._program_origin)
        preloaded = self._variables.get("LD_PRELOAD", "").replace(":", " ").split()
        if missing := self._add_all(_Object(place, self._program_origin, ()), preloaded, optional):
            raise FarsealError(str(missing[0]))

    def add_for_file(self, place: Place) -> list[Missing]:
        """For one that the program may open or run. Anything but an x86-64 ELF file needs none."""
        data = self._tree.data(place.guest)
        try:
            if not (elf.is_x86_64(data) and elf.linking(data, place.host).needed):
                return []
        except FarsealError:
            return []  # such as a file of debugging symbols
        missing = self._add_all(_Object(place, _Path(place.parent, ""), self._program_rpath))
        # One that is packed elsewhere may have been opened by the time that it is needed.
        packed = {os.path.basename(path) for path in self._tree.entries} if missing else set()
        return [each for each in missing if each.library not in packed]

    def finish(self) -> None:
        if self._is_used:
            linker_cache.add_cache(self._tree, self._system)

    def _add_all(
        self, first: _Object, preloaded: Sequence[str] = (), optional: Sequence[str] = ()
    ) -> list[Missing]:
        self._is_used = True
        missing, loaded, waiting = [], set(self._provided), deque([first])
        while waiting:
            user = waiting.popleft()
            linking = elf.linking(self._tree.data(user.place.guest), user.place.host)
            needed = list(linking.needed)
            if user is first:
                needed = [*preloaded, *needed, *optional]
                if linking.interpreter and not self._add_interpreter(linking.interpreter):
                    missing.append(Missing(linking.interpreter, user.place.host))
                loaded |= self._provided
            if (linking.soname or "").startswith("libc.so.6"):
                needed.append(_UNWINDER)

            rpath = user.inherited
            if linking.runpath is None:
                rpath = self._folders(linking.rpath, user.origin) + rpath
            folders = (
                *(rpath if linking.runpath is None else ()),
                *self._folders(
                    self._variables.get("LD_LIBRARY_PATH", "").replace(";", ":"), self._program_origin
                ),
                *self._folders(linking.runpath, user.origin),
            )
            for name in needed:
                if name in loaded:
                    continue
                loaded.add(name)
                if found := self._find(name, folders, user.origin):
                    waiting.append(_Object(*found, rpath))
                elif name in linking.needed or name in preloaded:
                    missing.append(Missing(name, user.place.host))
        return missing

    def _add_interpreter(self, path: str) -> bool:
        found = self._first([_Path(start_of(path), path.lstrip("/"))])
        if not found:
            return False
        place, _ = found
        self._provided.add(elf.linking(self._tree.data(place.guest), path).soname or path)
        if "ld-musl" in path:
            self._provided.add("libc.so")
            if os.path.isfile(_MUSL_FOLDERS):
                listed = os.fsdecode(bytes(self._tree.data(bring(self._tree, _MUSL_FOLDERS).guest)))
                self._system = [folder for folder in re.split(r"[:\n]", listed) if folder.startswith("/")]
        elif not path.startswith("/lib"):
            self._system.insert(0, place.parent.guest)  # a toolchain's own C library lies beside it
        return True

    def _find(self, name: str, folders: Sequence[_Path], origin: _Path) -> tuple[Place, _Path] | None:
        if "/" in name:
            return self._first([self._expand(name, origin)])
        for folder in folders:
            if found := self._first([folder.child(name)]):
                return found
        return self._first([_Path(ROOT, folder.lstrip("/")).child(name) for folder in self._system])

    def _first(self, paths: Sequence[_Path]) -> tuple[Place, _Path] | None:
        """The library, and its $ORIGIN. What the user has packed goes before what the host has."""
        for start, rest in paths:
            guest = self._tree.file_at(os.path.join(start.guest, rest))
            if guest and elf.is_x86_64(self._tree.data(guest)):
                return Place(self._tree.sources.get(guest, guest), guest), _Path(start, os.path.dirname(rest))
        for start, rest in paths:
            if _is_library(os.path.join(start.host, rest)):
                place = bring(self._tree, rest, start)
                if elf.is_x86_64(self._tree.data(place.guest)):
                    return place, _Path(start, os.path.dirname(rest))
        return None

    def _folders(self, search_path: str | None, origin: _Path) -> tuple[_Path, ...]:
        return tuple(self._expand(folder, origin) for folder in search_path.split(":")) if search_path else ()

    def _expand(self, path: str, origin: _Path) -> _Path:
        for token, value in _TOKENS.items():
            path = path.replace(f"${{{token}}}", value).replace(f"${token}", value)
        if match := _ORIGIN.match(path):
            return origin.child(path[match.end() :].lstrip("/"))
        path = os.path.join(self._working_folder, path)
        return _Path(start_of(path), path.lstrip("/"))


def _is_library(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return elf.is_x86_64(file.read(64))
