"""The output folder: results.json, results.csv and the plot."""

import contextlib
import csv
import io
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from farseal_loadgen.accounting import Fields
from farseal_loadgen.conditions import printable
from farseal_loadgen.curves import Run
from farseal_loadgen.errors import LoadError
from farseal_loadgen.plot import render_plot
from farseal_loadgen.whole_file import replacing

FORMAT = 1
DATA_NAME = "results.json"
PLOT_NAMES = ("latency.png", "latency.svg")
FILE_NAMES = (DATA_NAME, "results.csv", *PLOT_NAMES)


def prepare_folder(folder: Path) -> None:
    """Fails before a long run, not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise LoadError(f"cannot write results in {folder}: {error.strerror}") from error
    for name in FILE_NAMES:
        if (folder / name).is_dir():
            raise LoadError(f"cannot write results in {folder}: {name} is a folder")


def write_data(
    folder: Path, machine: Mapping[str, object], points: Sequence[Fields], *, complete: bool
) -> None:
    document = {"format": FORMAT, "complete": complete, "machine": machine, "points": points}
    _replace(folder / DATA_NAME, (json.dumps(document, indent=2, allow_nan=False) + "\n").encode())

    rows = [_flatten(point) for point in points]
    text = io.StringIO()
    table = csv.DictWriter(
        text, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n"
    )
    table.writeheader()
    table.writerows(rows)
    _replace(folder / "results.csv", text.getvalue().encode())


def write_plot(folder: Path, run: Run) -> None:
    for image_format in ("png", "svg"):
        _replace(folder / f"latency.{image_format}", render_plot([run], image_format))


def blank_plots(folder: Path) -> None:
    """Empties an earlier run's plots. They keep their names, so that the new ones get their access rights."""
    for name in PLOT_NAMES:
        if (folder / name).is_file():
            _replace(folder / name, b"")


def remove_plots(folder: Path) -> None:
    for name in PLOT_NAMES:
        if (folder / name).is_file():
            with contextlib.suppress(OSError):  # it is blank already
                (folder / name).unlink()


def _flatten(fields: Fields, prefix: str = "") -> Fields:
    """classes.get.p50_us becomes the column get_p50_us."""
    flat: Fields = {}
    for name, value in fields.items():
        if name == "classes" and not prefix:
            for kind, counts in value.items():
                # A workload file may give a class the name of one of the point's own groups.
                flat |= _flatten(
                    counts, f"class_{kind}_" if isinstance(fields.get(kind), dict) else f"{kind}_"
                )
        elif isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{name}_")
        else:
            flat[_as_text(prefix + name)] = _as_text(value) if isinstance(value, str) else value
    return flat


def _as_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _replace(path: Path, content: bytes) -> None:
    try:
        with replacing(path) as file:
            file.write(content)
    except OSError as error:
        raise LoadError(f"cannot write {path}: {error.strerror}") from error
