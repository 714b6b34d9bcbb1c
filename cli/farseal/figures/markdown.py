"""The Markdown of a folder's page."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote


def escaped(text: str) -> str:
    """For a name that a user chose."""
    return re.sub(r"([\\`*_\[\]<>|])", r"\\\1", " ".join(text.split()))


def address(folder: str, file: str) -> str:
    return quote(f"{folder}/{file}", errors="surrogateescape")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
