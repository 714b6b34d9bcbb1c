"""What a Python interpreter needs beside its libraries."""

import glob
import os
import re
import shutil
import stat
from pathlib import Path

from farseal.packing.host_files import Place, bring, copy, reach, start_of
from farseal.packing.tree import Tree

_NAME = re.compile(r"python(\d+(?:\.\d+)?t?)?[dm]?")
_LEFT_OUT = re.compile(
    r"tests?|idle_test|_test\w+\..*so|config-.*|(site|dist)-packages|.*\.opt-\d\.pyc", re.DOTALL
)


def is_python(path: str) -> bool:
    return bool(_NAME.fullmatch(os.path.basename(path)))


def behind_shim(path: str) -> str:
    """What a shim of pyenv would run. It is a script that needs fork, and must not be run here either."""
    folder, name = os.path.split(path)
    root = Path(folder).parent
    if os.path.basename(folder) != "shims" or not (root / "versions").is_dir():
        return path
    here = Path.cwd()
    choices = [*(above / ".python-version" for above in (here, *here.parents)), root / "version"]
    chosen = os.environ.get("PYENV_VERSION", "").replace(":", " ") or next(
        (file.read_text(errors="replace") for file in choices if file.is_file()), ""
    )
    for version in re.sub(r"#.*", "", chosen).split():
        # 3.11 stands for the latest 3.11.x.
        later = [each for each in (root / "versions").iterdir() if each.name.startswith(f"{version}.")]
        later.sort(key=lambda each: [int(number) for number in re.findall(r"[0-9]+", each.name)])
        for installed in (root / "versions" / version, *reversed(later)):
            if (installed / "bin" / name).is_file():
                return str(installed / "bin" / name)
    others = [each for each in os.get_exec_path() if os.path.normpath(each) != os.path.normpath(folder)]
    return shutil.which(name, path=os.pathsep.join(others)) or path


def add_standard_library(tree: Tree, path: str, program: Place) -> list[Place]:
    """For the interpreter that `path` leads to. Returns the extension modules."""
    match = _NAME.fullmatch(os.path.basename(program.host))
    version = match[1] or "" if match else ""
    home = program.parent
    settings = _add_environment(tree, path)
    if os.path.isdir(settings.get("home", "")):
        home = reach(tree, settings["home"])
        tree.add_folder(home.guest)
    if "." not in version:
        version = ".".join(settings.get("version", settings.get("version_info", "*")).split(".")[:2])

    library = _find_library(tree, home, version)
    if library is None:
        return []
    modules = []
    for place in copy(tree, library, _is_left_out, replaces=False):
        if tree.kind(place.guest) == stat.S_IFLNK:
            if os.path.isfile(place.host):  # Debian keeps sitecustomize.py in /etc
                bring(tree, os.path.basename(place.host), place.parent)
        elif tree.kind(place.guest) == stat.S_IFREG and place.guest.endswith(".so"):
            modules.append(place)
    return modules


def _is_left_out(path: str) -> bool:
    return bool(_LEFT_OUT.fullmatch(os.path.basename(path)))


def _add_environment(tree: Tree, path: str) -> dict[str, str]:
    """Packs and reads the pyvenv.cfg of a virtual environment."""
    for name in ("pyvenv.cfg", "../pyvenv.cfg"):
        file = os.path.join(os.path.dirname(path), name)
        if os.path.isfile(file):
            text = os.fsdecode(bytes(tree.data(bring(tree, file, start_of(file)).guest)))
            pairs = (line.partition("=") for line in text.splitlines())
            return {key.strip().lower(): value.strip() for key, _, value in pairs}
    return {}


def _find_library(tree: Tree, home: Place, version: str) -> Place | None:
    """As Python does: the nearest one above the interpreter."""
    while True:
        if found := sorted(glob.glob(f"lib*/python{version}/os.py", root_dir=home.host)):
            return reach(tree, os.path.dirname(found[0]), home)
        if home.host == "/":
            return None
        home = home.parent
