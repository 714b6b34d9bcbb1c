"""A TOML file whose faults are reported with a line, or with the path of a key."""

import json
import re
import sys
from pathlib import Path
from typing import NoReturn

from farseal.errors import FarsealError
from farseal.files.text_file import read_lines

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Place = tuple[str | int, ...]  # the keys and indexes that lead to a value

_LARGEST_FILE_BYTES = 16 << 20
_LONGEST_MESSAGE = 400
_MOST_DOTS = 16  # in one key. The parser's time and memory grow with their square

# Each closing quote is optional, so that an open string is scanned only once.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]+|\\.|"(?!""))*"{0,5}'
    r"|'''(?:[^']+|'(?!''))*'{0,5}"
    r'|"(?:[^"\\\n]+|\\.)*"?'
    r"|'[^'\n]*'?"
    r"|#[^\n]*",
    re.DOTALL,
)


def _masked(message: str) -> str:
    """A key may have been pasted anywhere, and a value may be of any length."""
    message = re.sub(r"[0-9A-Fa-f]{16,}|([0-9A-Fa-f]{2}[ :]){8,}[0-9A-Fa-f]{2}", "...", message)
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]}...{message[-half:]}"


def _line_of_deep_key(text: str) -> int | None:
    bare = _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)
    found = re.search(rf"\.(?:[^.,=\n]*\.){{{_MOST_DOTS}}}", bare)
    return bare.count("\n", 0, found.start()) + 1 if found else None


def _step(step: str | int) -> str:
    if isinstance(step, int):
        return f", item {step + 1}"
    return "." + (step if re.fullmatch(r"[A-Za-z0-9_-]+", step) else json.dumps(step))


class TomlFile:
    def __init__(self, path: Path, kind: str, largest_bytes: int = _LARGEST_FILE_BYTES) -> None:
        """`kind` is what messages call the file."""
        self._path = path
        lines = read_lines(path, kind, largest_bytes)
        text = "\n".join(lines)
        if line := _line_of_deep_key(text):
            raise FarsealError(f"{path}, line {line}: too many dots outside quotes")
        try:
            self.document = tomllib.loads(text + "\n")
        except tomllib.TOMLDecodeError as error:
            cause, _, position = str(error).rpartition(" (at ")
            line = (
                int(found[1])
                if (found := re.match(r"line (\d+)", position))
                else text.rstrip().count("\n") + 1
            )
            raise FarsealError(f"{path}, line {line}: not TOML: {_masked(cause)}") from None
        except (ValueError, RecursionError):
            line = max(range(len(lines)), key=lambda index: len(lines[index])) + 1
            raise FarsealError(f"{path}, line {line}: a value is too long, or nested too deeply") from None

    def refuse(self, place: Place, cause: str) -> NoReturn:
        """The parser keeps no positions, so the message has the path of the key."""
        key = "".join(map(_step, place)).removeprefix(".")
        raise FarsealError(f"{self._path}: {_masked(f'{key}: {cause}' if key else cause)}")
