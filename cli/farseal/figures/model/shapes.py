"""What the data files of the model's own panels must hold. See docs/model.md."""

from typing import Any

from farseal.figures.model.limits import (
    CLOCKS,
    COMPARED,
    MARKED_ENGINES,
    RESOURCES,
    SWEPT,
    SYSTEMS,
    scale_lines,
)
from farseal.figures.shapes import ShapeError

_LARGEST = 1e12

# In a shape, a list stands for one or more of its item, and a number for one that is at least as large.
_POSITIVE, _AMOUNT = 1e-3, 0
_MAP_AT_ONE_CLOCK = {
    "megahertz": _POSITIVE,
    "engine_ns": dict.fromkeys(MARKED_ENGINES, _POSITIVE),
    "systems": {
        system: {
            "cpu_rps": [_POSITIVE],
            "rnic_rps": [_POSITIVE],
            "marked_gains": dict.fromkeys(MARKED_ENGINES, _AMOUNT),
        }
        for system in SYSTEMS
    },
}
_SCALE_ROW = dict.fromkeys(("gigabits", "workers", "peak_rps"), _POSITIVE) | {
    "serial": bool,
    "curve": str,
    "busy": dict.fromkeys(RESOURCES, _AMOUNT),
}
_SWEEP_ROW = {"inputs": str, "cipher_ns": _AMOUNT, "offload_ns": _AMOUNT} | {
    program: dict.fromkeys(curves, _POSITIVE) for program, curves in SWEPT.items()
}
_SHAPES = {
    "map": {"cipher_ns": [_POSITIVE], "offload_ns": [_POSITIVE], "own_offload_ns": _AMOUNT}
    | dict.fromkeys(CLOCKS, _MAP_AT_ONE_CLOCK),
    "scale": {"rows": [_SCALE_ROW]},
    "sweep": {"rows": [_SWEEP_ROW]},
}


def check_panel(name: str, panel: dict[str, Any]) -> None:
    _check(panel["repeats"], [_SHAPES[name]], "repeats")
    found = panel["repeats"][0]
    if name == "map":
        for peaks in (peaks for clock in CLOCKS for peaks in found[clock]["systems"].values()):
            for axis, row in (("cipher_ns", "cpu_rps"), ("offload_ns", "rnic_rps")):
                if not 2 <= len(peaks[row]) == len(set(found[axis])) == len(found[axis]):
                    raise ShapeError(f"its {row!r} does not match its {axis!r}")
    if name == "scale" and any(set(curves) != set(COMPARED) for curves in scale_lines(panel).values()):
        raise ShapeError("its rows do not have every curve at every line rate")


def _check(value: Any, shape: Any, name: str) -> None:
    if isinstance(shape, dict) and isinstance(value, dict) and value.keys() == shape.keys():
        for key in shape:
            _check(value[key], shape[key], key)
    elif isinstance(shape, list) and isinstance(value, list) and value:
        for item in value:
            _check(item, shape[0], name)
    elif not (isinstance(value, shape) if isinstance(shape, type) else _is_at_least(value, shape)):
        raise ShapeError(f"its {name!r} has a value that it cannot have")


def _is_at_least(value: Any, least: Any) -> bool:
    return type(value) in (int, float) and type(least) in (int, float) and least <= value <= _LARGEST
