"""A TOML file whose faults are reported with their lines."""

import bisect
import re
import sys
from pathlib import Path
from typing import Any, NoReturn

from farseal.errors import FarsealError
from farseal.typed_file import read_lines

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Place = tuple[str | int, ...]  # the keys and indexes that lead to a value

_LARGEST_FILE_BYTES = 16 << 20


def _masked(cause: str) -> str:
    """A key may have been pasted anywhere."""
    return re.sub(r"[0-9A-Fa-f]{16,}|([0-9A-Fa-f]{2}[ :]){8,}[0-9A-Fa-f]{2}", "...", cause)


def _holds(document: Any, place: Place) -> bool:
    try:
        for step in place:
            document = document[step]
    except LookupError:
        return False
    return True


class TomlFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines = read_lines(path, "gateway file", _LARGEST_FILE_BYTES)
        try:
            self.document = self._parse(len(self._lines))
        except tomllib.TOMLDecodeError as error:
            cause, _, position = str(error).rpartition(" (at ")
            line = found[1] if (found := re.match(r"line (\d+)", position)) else self._last_line()
            raise FarsealError(f"{path}, line {line}: not TOML: {_masked(cause)}") from None
        except (ValueError, RecursionError):
            line = max(range(len(self._lines)), key=lambda index: len(self._lines[index])) + 1
            raise FarsealError(f"{path}, line {line}: a value is too long, or nested too deeply") from None

    def _last_line(self) -> int:
        return "\n".join(self._lines).rstrip().count("\n") + 1

    def _parse(self, lines: int, ending: str = "") -> dict[str, Any]:
        return tomllib.loads("\n".join([*self._lines[:lines], ending]))

    def _start_holds(self, lines: int, place: Place) -> bool:
        for count in range(lines, len(self._lines)):
            for ending in ("", "]", "]}", '"""'):  # the cut may fall inside a value
                try:
                    return _holds(self._parse(count, ending), place)
                except tomllib.TOMLDecodeError:
                    continue
        return True

    def refuse(self, place: Place, cause: str) -> NoReturn:
        """The parser keeps no positions, so the line is where the shortest start that has `place` ends."""
        counts = range(1, len(self._lines) + 1)
        line = 1 + bisect.bisect_left(counts, True, key=lambda count: self._start_holds(count, place))
        raise FarsealError(f"{self._path}, line {line}: {_masked(cause)}")
