"""The output folder: its settings, and one data file for each panel."""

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
Describe = Callable[[], Record]  # gives the fields of a new run.json that describe machines

_PANELS = [panel for panels in FIGURES.values() for panel in panels]
_OUTPUTS = (
    "README.md",
    *(f"{figure}.{kind}" for figure in FIGURES for kind in ("png", "pdf")),
    *(f"data/{panel}.json" for panel in _PANELS),
)
_MACHINE_IDENTITY = ("cpu", "cores", "cpu_features", "farseal")


def _describe_here() -> Record:
    return {"machine": machine.describe()}


class Store:
    def __init__(
        self, folder: Path, settings: Settings, command: str, describe: Describe = _describe_here
    ) -> None:
        """Adopts a folder that has these settings or no results. Nothing is written until a panel is."""
        self.folder = folder
        wanted = settings.record()
        saved = read_run(folder)
        if saved is None:
            for name in _OUTPUTS:
                if os.path.lexists(folder / name):
                    raise FarsealError(f"{folder / name} would be overwritten; give another --out")
        elif saved["settings"] != wanted:
            differing = ", ".join(name for name in wanted if saved["settings"][name] != wanted[name])
            raise FarsealError(
                f"{folder} was measured with other settings ({differing}), by `{saved['command']}`;"
                " use those, or give another --out"
            )
        self._is_new = saved is None
        self.run = saved or {"command": command, "settings": wanted, **describe()}

    def require_same_machines(self, now: Record) -> None:
        """`now` has the fields of run.json that describe machines."""
        begun = self.run.get("machines", {})
        for role, machine_now in now.get("machines", {"": now["machine"]}).items():
            before = begun.get(role, self.run["machine"])
            if differing := [name for name in _MACHINE_IDENTITY if before.get(name) != machine_now[name]]:
                raise FarsealError(
                    f"{self.folder} was begun on another {role and f'{role} '}machine or release"
                    f" ({', '.join(differing)}), so it cannot be added to here; give another --out"
                )

    def load(self, panel: str) -> Record:
        return _load(self.folder, panel)

    def finished_panels(self) -> Panels:
        return finished_panels(self.folder)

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


def read_run(folder: Path) -> Record | None:
    """The folder's run.json, with the settings that its release did not record filled in."""
    run = _read(folder, "run", shapes.check_run)
    return run and run | {"settings": Settings.from_record(run["settings"]).record()}


def finished_panels(folder: Path) -> Panels:
    return {panel: record for panel in _PANELS if (record := _load(folder, panel))["finished"]}


def _load(folder: Path, panel: str) -> Record:
    saved = _read(folder, panel, functools.partial(shapes.check_panel, panel))
    return saved or {"finished": False, "seconds": 0.0, "repeats": []}


def _read(folder: Path, name: str, check: Callable[[Record], None]) -> Record | None:
    path = folder / "data" / f"{name}.json"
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
def open_store(
    folder: Path, settings: Settings, command: str, describe: Describe = _describe_here
) -> Iterator[Store]:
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
        yield Store(folder, settings, command, describe)
    finally:
        os.close(lock)
