"""Checks that every #include points down the layers of docs/architecture.md."""

import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path

# From the bottom: each layer's files, and the layers that it may include, with all that those may. A file is
# in the first layer that has it.
LAYERS: dict[str, tuple[str, str]] = {
    "base": ("base/* base/posix/raw_syscall.h", ""),
    "public headers": ("include/*", ""),
    "page format": ("crypto/page_format.h", "base"),
    "fabric's interface": (
        "fabric/queue_pair.h fabric/packets/packet_port.h fabric/packets/packet_ring.h fabric/extent_size.h "
        "fabric/node_counters.h fabric/rnic/device_memory.h fabric/rnic/driver.*",
        "page format",
    ),
    "posix": ("base/posix/*", "base"),
    "libgcrypt's engine": ("crypto/gcrypt/engine.*", "secure_path, posix"),
    "secure_path": ("secure_path/*", "fabric's interface"),
    "wire": ("fabric/wire/*", "secure_path"),
    "dilos": ("dilos/*", "secure_path"),
    "adios": ("adios/*", "dilos"),
    "forest": ("dilos/freshness/forest.* dilos/freshness/tree.*", "dilos, wire"),
    "shared block": ("launch/shared_block.h", "adios, forest"),
    "providers": ("fabric/*", "wire, libgcrypt's engine"),
    "memnode": ("memnode/*", "providers, public headers"),
    "launch": ("launch/*", "shared block, memnode"),
    "guest library": ("unikernel/library/*", "unikernel, posix"),  # it is linked into programs
    "unikernel": ("unikernel/*", "shared block, public headers"),
    "pki": ("extensions/pki/*", "posix"),
    "hand-off calls": ("extensions/handoff/api.cc", "hand-offs"),
    "supervisor": ("linux/run/*", "linux"),
    "linux": ("linux/*", "launch"),
    "hand-offs": ("extensions/handoff/*", "linux, pki"),
    "smt": ("extensions/smt/*", "providers, pki, public headers"),
    "netsm4": ("extensions/gateway/*", "posix"),
    "apps": ("apps/*", "smt"),
    "loadgen": ("loadgen/*", "apps"),
    "cli": ("cli/*", "hand-offs, loadgen"),
    "bench": ("bench/*", "hand-offs, apps, netsm4"),
    "probes": ("cmake/probes/*", ""),
    "examples": ("examples/*", "public headers"),
}

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def layer_of(path: str) -> str | None:
    layers = (
        name for name, (files, _) in LAYERS.items() if any(fnmatch(path, each) for each in files.split())
    )
    return next(layers, None)


def below(layer: str) -> set[str]:
    """A cycle in the table would never end here."""
    direct = [name for name in LAYERS[layer][1].split(", ") if name]
    return {layer}.union(*map(below, direct))


def violations(sources: Mapping[str, str]) -> Iterator[str]:
    """`sources` has the text of each file. Tests may include anything."""
    for path, text in sources.items():
        if path.startswith("tests/"):
            continue
        if (layer := layer_of(path)) is None:
            yield f"{path}: it is in no layer"
            continue
        for found in _INCLUDE.finditer(text):
            places = (found[1], f"include/{found[1]}", str((Path("/", path).parent / found[1]).resolve())[1:])
            header = next((place for place in places if place in sources), None)
            if header is not None and layer_of(header) not in below(layer):
                line = text.count("\n", 0, found.start(1)) + 1
                yield f"{path}:{line}: {layer} may not include {header}, of {layer_of(header) or 'no layer'}"


def main() -> None:
    root = Path(__file__).resolve().parents[1]
    paths = subprocess.check_output(["git", "ls-files", "*.cc", "*.c", "*.h", "*.S"], cwd=root, text=True)
    found = list(violations({path: (root / path).read_text() for path in paths.splitlines()}))
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
