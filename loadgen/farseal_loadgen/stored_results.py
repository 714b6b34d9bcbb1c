"""Reads results.json files back, and checks every field that a plot uses."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from farseal_loadgen.accounting import Fields
from farseal_loadgen.conditions import FIELDS, MINOR_FIELDS, shortened
from farseal_loadgen.curves import Run
from farseal_loadgen.errors import LoadError
from farseal_loadgen.results import DATA_NAME, FORMAT
from farseal_loadgen.samples import PERCENTILE_NAMES

_MOST_BYTES = 64 << 20
_SMALLEST, _LARGEST = 1e-9, 2**64  # of a number other than 0

_NEVER_NULL = ("app", "offered_rps", "scheduled")
_TYPES: dict[str, type] = {
    **{name: field.type for name, field in FIELDS.items()},
    **dict.fromkeys((*MINOR_FIELDS, *PERCENTILE_NAMES), float),
    **dict.fromkeys(("offered_rps", "scheduled", "wrong", "peak_rps", "repeat", "local_share"), float),
    **dict.fromkeys(("curve", "target"), str),
    "fell_behind": bool,
}
_TYPE_NAMES = {str: "text", bool: "true or false", float: f"0, or a number from {_SMALLEST:g} to 2^64"}


def data_file(path: Path) -> Path:
    """`path` is a results.json, under any name, or its folder."""
    return path / DATA_NAME if path.is_dir() else path


def read_runs(files: Sequence[Path]) -> list[Run]:
    """A file that is named twice is read once."""
    by_place: dict[str, Path] = {}
    for file in files:
        by_place.setdefault(os.path.realpath(file), file)
    distinct = list(by_place.values())
    return [_read(file, name) for file, name in zip(distinct, _short_names(distinct), strict=True)]


def _short_names(files: Sequence[Path]) -> list[str]:
    """Each folder's name, or the file's if it has its own, with as much of the path as tells it apart."""
    whole = [Path(os.path.abspath(file)) for file in files]
    parts = [(file.parent if file.name == DATA_NAME else file).parts for file in whole]
    depth = 1
    while len({each[-depth:] for each in parts}) < len(set(parts)):
        depth += 1
    return [str(Path(*each[-depth:])) for each in parts]


def _read(file: Path, name: str) -> Run:
    try:
        with file.open("rb") as stream:
            return _checked_run(_parsed(stream.read(_MOST_BYTES + 1)), name)
    except OSError as error:
        raise LoadError(f"cannot read {file}: {error.strerror}") from error
    except ValueError as error:
        raise LoadError(f"cannot plot {file}: {error}") from error


def _parsed(data: bytes) -> Any:
    if len(data) > _MOST_BYTES:
        raise ValueError(f"it has more than {_MOST_BYTES >> 20} MiB")
    if not data.strip():
        raise ValueError("it is empty")
    try:
        return json.loads(data, object_pairs_hook=_without_duplicates)
    except json.JSONDecodeError as error:
        if not error.doc.lstrip().startswith("{"):
            raise ValueError(f"it is not JSON; give a sweep's folder or its {DATA_NAME}") from error
        raise ValueError(f"its JSON is damaged or cut short: {error}") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not {error.encoding.upper()} text, from byte {error.start} on") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def _without_duplicates(pairs: list[tuple[str, Any]]) -> Fields:
    if len(fields := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"an object has {_quoted(name)} twice")
    return fields


def _checked_run(document: Any, name: str) -> Run:
    if not isinstance(document, dict) or "format" not in document:
        raise ValueError('it has no "format", so it is not the results of a sweep')
    version, points, machine = document["format"], document.get("points"), document.get("machine") or {}
    if not _is_a(version, float) or version < FORMAT:
        raise ValueError(f'its "format" is {_quoted(version)}, and must be the number {FORMAT}')
    if version > FORMAT:
        raise ValueError(f"it has format {version}, and this release reads format {FORMAT}; use a newer one")
    if not isinstance(points, list):
        raise ValueError('it has no list of "points", so it is not the results of a sweep')
    if not points:
        raise ValueError("it has no points")
    if not isinstance(machine, dict) or not isinstance(complete := document.get("complete", True), bool):
        raise ValueError('its "machine" must be an object, and its "complete" true or false')
    for place, point in enumerate(points):
        _check_point(point, f"points[{place}]")
    return Run(points, machine, complete, name)


def _check_point(point: Any, where: str) -> None:
    if not isinstance(point, dict):
        raise ValueError(f"{where} is not an object")
    for name in (*_NEVER_NULL, *PERCENTILE_NAMES):
        if name not in point:
            raise ValueError(f'{where} has no "{name}"')
    for name, kind in _TYPES.items():
        if (point.get(name) is not None or name in _NEVER_NULL) and not _is_a(point[name], kind):
            raise ValueError(f"{where}.{name} is {_quoted(point[name])}, and must be {_TYPE_NAMES[kind]}")
    if not point["offered_rps"]:
        raise ValueError(f"{where}.offered_rps is 0")


def _is_a(value: Any, kind: type) -> bool:
    if kind is float:
        return type(value) in (int, float) and (value == 0 or _SMALLEST <= value <= _LARGEST)
    return isinstance(value, kind)


def _quoted(value: object) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return shortened(json.dumps(value, ensure_ascii=False))
