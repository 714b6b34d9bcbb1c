"""Decides what goes into an image: the program, what runs it, and the user's files."""

import functools
import os
import shutil
import stat
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from farseal.errors import FarsealError
from farseal.packing import elf, times
from farseal.packing.host_files import Place, bring, copy, reach
from farseal.packing.payload import PROTECTED, SCRATCH, Bytes, Entry
from farseal.packing.placing import Placing
from farseal.packing.tree import PROGRAM_MODE, Tree, is_reserved

if TYPE_CHECKING:
    from farseal.packing.libraries import Libraries

_MOST_SCRIPTS = 4  # that run one another, as on Linux
_LONGEST_FIRST_LINE = 256
_DEFAULT_PATH = ("/bin", "/usr/bin")  # where env looks when there is no PATH
_LOCALE = "/usr/lib/locale/C.utf8"


def find_program(name: str, search_path: str | None = None) -> str | None:
    path = name if "/" in name else shutil.which(name, path=search_path)
    if path and "/shims/" in path:
        from farseal.packing import python

        return python.behind_shim(path)
    return path


def default_path(name: str) -> str:
    """Where a program goes that needs nothing around it."""
    path = os.path.normpath("/" + name.lstrip("/"))
    return "/program" if path in ("/", "/tmp", "/etc") or is_reserved(path) else path


def is_script(data: Bytes) -> bool:
    return data[:2] == b"#!"


class Packer:
    """Modules that few programs need are imported late, since every boot would wait for them."""

    def __init__(
        self, environment: Sequence[str], entries: Sequence[Entry] = (), working_folder: str = ""
    ) -> None:
        """`working_folder` is as --cwd takes it."""
        self.tree = Tree(entries)
        self.environment = list(environment)
        self.arguments: list[str] = []  # the program's, which a runtime may add to
        self.unpacked: list[str] = []  # what the program's configuration names, and only the host has
        self._working_folder = working_folder
        self._variables = dict(variable.partition("=")[::2] for variable in environment)
        self._dynamic: list[Place] = []
        self._pythons: list[tuple[str, Place]] = []
        self._javas: list[Place] = []
        self._nodes: list[Place] = []
        self._nginxes: list[tuple[Place, bool]] = []  # and whether it is the program itself
        self._shares: list[Place] = []
        self._named: list[Place] = []
        self._in_folders: list[Place] = []
        self._tops: list[str] = []

    @property
    def sources(self) -> frozenset[str]:
        """The host's files that were packed, and the folders that --file named."""
        return frozenset((*self.tree.sources.values(), *self._tops))

    def add_program(self, path: str, program: bytes, arguments: Sequence[str]) -> str:
        """Returns the path by which the guest starts it."""
        self.arguments = list(arguments)
        is_static = not is_script(program) and not elf.check_program(program, path).interpreter
        source = os.path.realpath(path)
        is_special = not os.path.isfile(source) or any(map(is_reserved, (source, os.path.abspath(path))))
        if is_special or (is_static and not path.startswith("/")):
            place = Place(source, self.tree.place_for(default_path(path)))
        else:
            place = reach(self.tree, path)
        self.tree.put(Entry(place.guest, PROGRAM_MODE, program), place.host)
        self._add_runner(path, place, depth=0)
        self._add_locale()
        # A script sees the path that it was started by. Others find their $ORIGIN by the real one.
        named = default_path(path)
        return named if is_script(program) and self.tree.resolve(named) == place.guest else place.guest

    def add_files(self, options: Sequence[str]) -> None:
        """Of two options that cover one file, the one that names it more closely says if it is scratch."""
        copies = []
        for option in options:
            placing = Placing.parse(option, "--file", "scratch")
            top = placing.place_in(self.tree)
            self._tops.append(top.host)
            copied = copy(self.tree, top)
            copies.append((top, copied, SCRATCH if placing.has_word else PROTECTED))
            files = [place for place in copied if self.tree.kind(place.guest) == stat.S_IFREG]
            if files != [top]:
                self._in_folders += files
                continue
            self._named.append(top)
            if top.host == top.guest:
                self._note_runtime(top.host if placing.guest else placing.host, top)
        for _, copied, flags in sorted(copies, key=lambda each: len(each[0].guest)):
            for place in copied:
                self.tree.set_flags(place.guest, flags)

    def expect_shares(self, placings: Sequence[Placing]) -> None:
        """A runtime's configuration may lie in one."""
        self._shares += (placing.place_in(self.tree) for placing in placings)

    def finish(self) -> list[Entry]:
        """Libraries come last, so that the user's own are found before the host's."""
        modules = self._add_runtimes()
        for place in self._dynamic:
            self._libraries.add_for_program(place)
        for place in self._named:
            if self._is_elf(place) and (missing := self._libraries.add_for_file(place)):
                raise FarsealError(str(missing[0]))
        # A folder often has plug-ins that cannot be loaded on the host either.
        lacking = {
            each.library: each
            for place in filter(self._is_elf, self._in_folders)
            for each in self._libraries.add_for_file(place)
        }
        for each in lacking.values():
            print(f"farseal: warning: {each}", file=sys.stderr)
        for place in modules:
            self._libraries.add_for_file(place)
        for place in self._nodes:
            from farseal.packing import node

            node.add_built_in_modules(self.tree, place)
        if "_libraries" in vars(self):
            self._libraries.finish()
        return times.clamped(self.tree.finish())

    @functools.cached_property
    def _libraries(self) -> "Libraries":
        from farseal.packing.libraries import Libraries

        return Libraries(self.tree, self._variables, self._working_folder)

    def _add_runtimes(self) -> list[Place]:
        """Returns the libraries that they may open as they run."""
        modules = []
        for path, place in self._pythons:
            from farseal.packing import python

            modules += python.add_standard_library(self.tree, path, place)
        for place in self._javas:
            from farseal.packing import java

            modules += java.add_runtime(self.tree, place)
            self._libraries.add_for_program(place, java.OPENED_BY_NAME)
        for place, is_program in self._nginxes:
            modules += self._add_nginx(place, is_program)
        return modules

    def _add_nginx(self, place: Place, is_program: bool) -> list[Place]:
        from farseal.packing import nginx_syntax
        from farseal.packing.guest_view import GuestView
        from farseal.packing.nginx import Nginx

        if (built := nginx_syntax.build_options(self.tree.data(place.guest))) is None:
            return []
        view = GuestView(self.tree, self._working_folder, self._shares)
        nginx = Nginx(view, built, self.arguments if is_program else ())
        if is_program:
            self.unpacked += nginx.unpacked
            self.arguments, change = nginx.arguments_for_one_process()
            if change:
                print(f"farseal: {change}", file=sys.stderr)
        return nginx.modules

    def _is_elf(self, place: Place) -> bool:
        return elf.is_x86_64(self.tree.data(place.guest))

    def _add_runner(self, path: str, place: Place, depth: int) -> None:
        data = self.tree.data(place.guest)
        if is_script(data):
            if depth == _MOST_SCRIPTS:
                raise FarsealError(f"{path}: more than {_MOST_SCRIPTS} scripts name one another after #!")
            self._add_script_runner(path, data, depth + 1)
            return
        self._note_runtime(path, place, is_program=depth == 0)
        if interpreter := elf.check_program(data, path).interpreter:
            self._dynamic.append(place)
            if os.path.isfile(interpreter):
                reach(self.tree, interpreter)  # makes /lib a link, before a --file can make it a folder

    def _add_script_runner(self, script: str, data: Bytes, depth: int) -> None:
        line = os.fsdecode(bytes(data[2:_LONGEST_FIRST_LINE]).partition(b"\n")[0].partition(b"\0")[0])
        if line.endswith("\r"):
            raise FarsealError(f"{script} has DOS line ends, which spoil its #! line")
        words = line.split()
        if not words:
            raise FarsealError(f"{script} names no interpreter after #!")
        paths = [words[0]]
        if os.path.basename(words[0]) == "env" and (command := _command_of_env(words[1:])):
            paths.append(self._find_for_env(script, command))
        for path in paths:
            if not os.path.isfile(path):
                raise FarsealError(f"{script} needs the interpreter {path}, which was not found")
            self._add_runner(path, bring(self.tree, path), depth)

    def _find_for_env(self, script: str, command: str) -> str:
        """In the guest's PATH. If it has none, in ours, and then it gets one that leads there."""
        given = self._variables.get("PATH")
        path = find_program(command) if given is None or "/" in command else shutil.which(command, path=given)
        if path is None:
            raise FarsealError(f"{script} needs the interpreter {command}, which is not in PATH")
        folder = os.path.dirname(path)
        if given is None and "/" not in command and folder not in _DEFAULT_PATH:
            self._variables["PATH"] = ":".join((folder, *_DEFAULT_PATH))
            self.environment.append(f"PATH={self._variables['PATH']}")
        return path

    def _note_runtime(self, path: str, place: Place, is_program: bool = False) -> None:
        folder, name = os.path.split(place.host)
        if name in ("node", "nodejs"):
            self._nodes.append(place)
        elif name in ("nginx", "nginx-debug"):
            self._nginxes.append((place, is_program))
        elif name.startswith("python"):
            from farseal.packing import python

            if python.is_python(place.host):
                self._pythons.append((path, place))
        elif os.path.basename(folder) == "bin" and self._needs(place, "libjli.so"):
            self._javas.append(place)

    def _needs(self, place: Place, library: str) -> bool:
        try:
            return (
                self._is_elf(place) and library in elf.linking(self.tree.data(place.guest), place.host).needed
            )
        except FarsealError:
            return False

    def _add_locale(self) -> None:
        locales = (value for name, value in self._variables.items() if name == "LANG" or name[:3] == "LC_")
        if any(value.lower() in ("c.utf-8", "c.utf8") for value in locales) and os.path.isdir(_LOCALE):
            copy(self.tree, reach(self.tree, _LOCALE), replaces=False)


def _command_of_env(words: list[str]) -> str | None:
    rest = iter(words)
    for word in rest:
        if word in ("-u", "--unset", "-C", "--chdir"):
            next(rest, None)
            continue
        word = word.removeprefix("-S").removeprefix("--split-string=")
        if word and not word.startswith("-") and "=" not in word:
            return word
    return None
