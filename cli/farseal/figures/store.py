"""The output folder: its settings, and one data file for each panel."""

import dataclasses
import fcntl
import functools
import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from farseal import machine
from farseal.errors import FarsealError
from farseal.figures import shapes
from farseal.figures.profiles import FIGURES, Settings
from farseal.files.output_file import replacing
from farseal.files.overwrites import File, refuse_overwrites

FORMAT = 1
LARGEST_FILE_BYTES = 64 << 20

Record = dict[str, Any]
Panels = dict[str, Record]

_PANELS = [panel for panels in FIGURES.values() for panel in panels]
_OUTPUTS = (
    "README.md",
    *(f"{figure}.{kind}" for figure in FIGURES for kind in ("png", "pdf")),
    *(f"data/{panel}.json" for panel in _PANELS),
)
_MACHINE_IDENTITY = ("cpu", "cores", "cpu_features", "farseal")


class Store:
    def __init__(self, folder: Path, settings: Settings, command: str) -> None:
        """Adopts a folder that has these settings or no results. Nothing is written until a panel is."""
        self.folder = folder
        recorded = {
            name: value for name, value in dataclasses.asdict(settings).items() if name != "credential"
        }
        wanted = json.loads(json.dumps(recorded))
        saved = self._read("run", shapes.check_run)
        if saved is None:
            for name in _OUTPUTS:
                if os.path.lexists(folder / name):
                    raise FarsealError(f"{folder / name} would be overwritten; give another --out")
        elif saved["settings"] != wanted:
            names = wanted | saved["settings"]
            differing = ", ".join(name for name in names if saved["settings"].get(name) != wanted.get(name))
            raise FarsealError(
                f"{folder} was measured with other settings ({differing}), by `{saved['command']}`;"
                " use those, or give another --out"
            )
        self._is_new = saved is None
        self.run = saved or {"command": command, "settings": wanted, "machine": machine.describe()}

    def require_same_machine(self) -> None:
        here = machine.describe()
        if differing := [name for name in _MACHINE_IDENTITY if self.run["machine"].get(name) != here[name]]:
            raise FarsealError(
                f"{self.folder} was begun on another machine or release ({', '.join(differing)}),"
                " so it cannot be added to here; give another --out"
            )

    def load(self, panel: str) -> Record:
        saved = self._read(panel, functools.partial(shapes.check_panel, panel))
        return saved or {"finished": False, "seconds": 0.0, "repeats": []}

    def finished_panels(self) -> Panels:
        return {panel: record for panel in _PANELS if (record := self.load(panel))["finished"]}

    def save(self, panel: str, record: Record) -> None:
        if self._is_new:
            self._write_json("run", self.run)
            self._is_new = False
        self._write_json(panel, record)

    def write(self, name: str, content: bytes) -> None:
        """A reader sees the old file or the new one, even after a crash."""
        path = self.folder / name
        refuse_overwrites([File(f"the result {path}", path)])
        try:
            path.parent.mkdir(exist_ok=True)
        except OSError as error:
            raise FarsealError(f"cannot write {path}: {error.strerror}") from error
        with replacing(path) as file:
            file.write(content)

    def _write_json(self, name: str, record: Record) -> None:
        text = json.dumps({"format": FORMAT, **record}, separators=(",", ":"), allow_nan=False)
        self.write(f"data/{name}.json", text.encode() + b"\n")

    def _read(self, name: str, check: Callable[[Record], None]) -> Record | None:
        path = self.folder / "data" / f"{name}.json"
        try:
            if not path.exists():
                return None
            if not path.is_file() or path.stat().st_size > LARGEST_FILE_BYTES:
                raise FarsealError(f"{path} is not a file of at most {LARGEST_FILE_BYTES >> 20} MiB")
            record = json.loads(path.read_bytes(), parse_float=_finite, parse_constant=_finite)
            if not isinstance(record, dict) or record.get("format") != FORMAT:
                raise FarsealError(f"{path} is not in format {FORMAT}, which is the one this release reads")
            check(record)
        except OSError as error:
            raise FarsealError(f"cannot read {path}: {error.strerror}") from error
        except (ValueError, RecursionError) as error:
            raise FarsealError(f"{path} is damaged: {error}") from error
        return record


def _finite(text: str) -> float:
    """Any other number could not be saved again."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


@contextmanager
def open_store(folder: Path, settings: Settings, command: str) -> Iterator[Store]:
    """Keeps other runs out of the folder meanwhile."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise FarsealError(f"cannot write results in {folder}: {error.strerror}") from error
    try:
        if not os.access(folder, os.W_OK):
            raise FarsealError(f"cannot write results in {folder}: it is read-only")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise FarsealError(f"another `farseal figures` is writing to {folder}") from error
        yield Store(folder, settings, command)
    finally:
        os.close(lock)
