"""Small files that people type, read the same whatever editor saved them."""

import re
from pathlib import Path

import webencodings

from farseal.errors import FarsealError
from farseal.units import format_size

# Pasting brings the first, and joining files the second.
_UNSEEN = re.compile("[\N{NO-BREAK SPACE}\N{ZERO WIDTH NO-BREAK SPACE}]")


def decode(raw: bytes) -> tuple[str, str]:
    """The text, and the name of its encoding: UTF-8, unless a byte-order mark says otherwise."""
    text, encoding = webencodings.decode(raw, webencodings.UTF8)
    return text, encoding.name


def read_lines(path: Path, kind: str, largest_bytes: int) -> list[str]:
    """`kind` is what messages call the file."""
    try:
        with path.open("rb") as file:
            raw = file.read(largest_bytes + 1)
    except OSError as error:
        raise FarsealError(f"cannot read the {kind} {path}: {error.strerror}") from error
    if len(raw) > largest_bytes:
        raise FarsealError(f"{path} is too large: a {kind} can have {format_size(largest_bytes)}")
    text, _ = decode(raw)
    return re.split(r"\r\n|\r|\n", _UNSEEN.sub(" ", text))
