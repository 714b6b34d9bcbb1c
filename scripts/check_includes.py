"""Checks that every #include points down the layers of docs/architecture.md."""

import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

_CORE = "base crypto fabric secure_path dilos adios"

# From the bottom: each top-level folder, and the others that it may include.
LAYERS = {
    "base": "",
    "include": "",
    "crypto": "base",
    "fabric": "base crypto",
    "memnode": "base include crypto fabric",
    "secure_path": "base crypto fabric",
    "dilos": "base crypto fabric secure_path",
    "adios": "base crypto fabric secure_path dilos",
    "launch": f"{_CORE} include memnode",
    "linux": f"{_CORE} include launch",
    "disk": f"{_CORE} include launch linux",
    "unikernel": f"{_CORE} include launch",
    "extensions": f"{_CORE} include launch linux",
    "apps": "base include crypto fabric extensions",
    "model": f"{_CORE} apps",
    "loadgen": "base include fabric extensions apps",
    "cli": f"{_CORE} include memnode launch linux extensions",
    "bench": f"{_CORE} include memnode launch linux extensions apps model",
    "cmake": "",
    "examples": "include",
}

# The kernel is made of these, so they must not reach base/posix/, even through another header. The folders of
# _FOR_LINUX are the exceptions within them.
FREESTANDING = ("base/", "crypto/", "secure_path/", "dilos/", "adios/", "unikernel/")
_FOR_LINUX = ("base/posix/", "crypto/gcrypt/", "unikernel/library/")

# The kernel builds these as hosted C++. Of the headers for Linux they may reach only those of _PROVIDED,
# whose calls unikernel/hosted/ implements.
HOSTED = ("unikernel/hosted/", "unikernel/roce/", "fabric/cluster/", "fabric/tcp/", "base/posix/deadline.cc")
_PROVIDED = {"crypto/gcrypt/engine.h"} | {
    f"base/posix/{name}.h"
    for name in (
        *("clock", "descriptor", "error", "flag", "log", "mapping", "random", "signal_safe", "socket"),
        *("threads", "uninherited_descriptor", "word_file"),
    )
}

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def _includes(path: str, sources: Mapping[str, str]) -> Iterator[tuple[int, str]]:
    """The project's own headers that the file includes, each with its line."""
    text = sources[path]
    for found in _INCLUDE.finditer(text):
        places = (found[1], f"include/{found[1]}", str((Path("/", path).parent / found[1]).resolve())[1:])
        if header := next((place for place in places if place in sources), None):
            yield text.count("\n", 0, found.start(1)) + 1, header


def _reaching(roots: set[str], includes: Mapping[str, list[tuple[int, str]]]) -> set[str]:
    """Those files, and all that include one of them, however indirectly."""
    found: set[str] = set()
    new = roots
    while new:
        found |= new
        new = {path for path, own in includes.items() if any(header in new for _, header in own)} - found
    return found


def violations(sources: Mapping[str, str]) -> Iterator[str]:
    """`sources` has the text of each file. Tests may include anything."""
    includes = {path: list(_includes(path, sources)) for path in sources}
    for_linux = {path for path in sources if path.startswith(_FOR_LINUX)}
    linux_only = _reaching(for_linux, includes)
    not_provided = _reaching(for_linux - _PROVIDED, includes)
    for path, own in includes.items():
        layer = path.partition("/")[0]
        if layer not in LAYERS:
            if layer != "tests":
                yield f"{path}: it is in no layer"
            continue
        is_freestanding = path.startswith(FREESTANDING) and not path.startswith(_FOR_LINUX + HOSTED)
        for line, header in own:
            if header.partition("/")[0] not in (layer, *LAYERS[layer].split()):
                yield f"{path}:{line}: {layer}/ may not include {header}"
            elif is_freestanding and header in linux_only:
                yield f"{path}:{line}: it must be freestanding, and {header} needs Linux"
            elif path.startswith(HOSTED) and header in not_provided:
                yield f"{path}:{line}: the kernel builds it, and does not provide all that {header} needs"


def main() -> None:
    root = Path(__file__).resolve().parents[1]
    paths = subprocess.check_output(["git", "ls-files", "*.cc", "*.c", "*.h", "*.S"], cwd=root, text=True)
    found = list(violations({path: (root / path).read_text() for path in paths.splitlines()}))
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
