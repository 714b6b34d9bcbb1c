"""Small files that people type, read the same whatever editor saved them."""

import codecs
import re
from pathlib import Path

from farseal.errors import FarsealError
from farseal.units import format_size


def encoding_of(raw: bytes) -> str:
    """It leaves the byte-order mark in the text."""
    return {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(raw[:2], "utf-8")


def read_lines(path: Path, kind: str, largest_bytes: int) -> list[str]:
    """`kind` is what messages call the file."""
    try:
        with path.open("rb") as file:
            raw = file.read(largest_bytes + 1)
    except OSError as error:
        raise FarsealError(f"cannot read the {kind} {path}: {error.strerror}") from error
    if len(raw) > largest_bytes:
        raise FarsealError(f"{path} is too large: a {kind} can have {format_size(largest_bytes)}")
    text = raw.decode(encoding_of(raw), errors="replace").replace("\N{NO-BREAK SPACE}", " ")
    return re.split(r"\r\n|\r|\n", text.lstrip("\N{BYTE ORDER MARK}"))
