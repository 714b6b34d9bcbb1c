"""What the data files must hold for the plots and the claims to be made from them. See docs/figures.md."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from typing import Any

from farseal.errors import FarsealError
from farseal.figures.profiles import (
    CURVES,
    ENGINES,
    MAP_PANELS,
    MODEL,
    PATH_PANELS,
    PROFILES,
    TARGET,
    VARIANTS,
    Experiment,
    Profile,
    Settings,
    program_of,
)
from farseal.measuring.faiss_options import METRICS
from farseal.paging import parse_nic_model

_LARGEST = 1e18
_SMALLEST = 1e-9  # but for zero, so that no ratio overflows


class ShapeError(ValueError):
    """Its text completes "FILE is damaged: "."""


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and (value == 0 or _SMALLEST <= value <= _LARGEST)


def _is_positive(value: Any) -> bool:
    return _is_amount(value) and value > 0


def _is_amount_or_null(value: Any) -> bool:
    return value is None or _is_amount(value)


def _is_whole(value: Any) -> bool:
    return type(value) is int and _is_amount(value)


def _is_count(value: Any) -> bool:
    return _is_whole(value) and value > 0


def _is_text_or_null(value: Any) -> bool:
    return value is None or _is_text(value)


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_nic_model(value: Any) -> bool:
    try:
        return _is_text_or_null(value) and parse_nic_model(value) is not None
    except (FarsealError, UnicodeError):
        return False


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool)


def _is_object(value: Any) -> bool:
    return isinstance(value, dict)


def _is_filled_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value)


def _field(record: Any, name: str, is_valid: Callable[[Any], bool]) -> Any:
    if not isinstance(record, dict) or name not in record:
        raise ShapeError(f"it has no {name!r} where one belongs")
    if not is_valid(record[name]):
        raise ShapeError(f"its {name!r} has a value that it cannot have")
    return record[name]


def _fields(record: Any, names: Iterable[str], is_valid: Callable[[Any], bool]) -> None:
    for name in names:
        _field(record, name, is_valid)


def _names(record: Any, kind: str, known: Collection[str]) -> list[str]:
    if not isinstance(record, dict) or not record:
        raise ShapeError(f"a repeat has no {kind}")
    if unknown := [name for name in record if name not in known]:
        raise ShapeError(f"it has the unknown {kind} {unknown[0]!r}")
    return list(record)


def check_run(run: dict[str, Any]) -> None:
    _field(run, "command", _is_text)
    _settings(_field(run, "settings", _is_object))
    others = _field(run, "machines", _is_object) if "machines" in run else {}
    for machine in (_field(run, "machine", _is_object), *others.values()):
        _fields(machine, ("cpu", "kernel", "farseal"), _is_text)
        _fields(machine, ("cores", "ram_bytes"), _is_positive)
        _field(machine, "virtual_machine", _is_flag)


def _exactly(record: Any, kind: type, checks: dict[str, Callable[[Any], bool]]) -> None:
    """Checks a record from which that dataclass is to be made. Fields with a default may be absent."""
    for field in dataclasses.fields(kind):
        is_required = field.default is field.default_factory is dataclasses.MISSING
        if field.name in checks and (is_required or field.name in record):
            _field(record, field.name, checks[field.name])
    if unknown := record.keys() - checks.keys():
        raise ShapeError(f"it has the unknown setting {min(unknown)!r}")


def _each(is_valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: _is_object(value) and all(map(is_valid, value.values()))


def _settings(settings: dict[str, Any]) -> None:
    """They stand in for the options that a command leaves out."""
    checks = {
        "profile": _is_object,
        "link_delay_ns": _is_whole,
        "memnode": _is_text,
        "targets": _each(_each(_is_text)),
        "seed": _is_whole,
        "host": lambda host: host in ("unikernel", "linux", MODEL),
        "workers": _is_count,
        "nic_model": _is_nic_model,
        "testbed": lambda testbed: testbed is None or _each(_is_text)(testbed),
        "accelerator": lambda accelerator: accelerator in ("kvm", "tcg", None),
        "metric": lambda metric: metric in (*METRICS, None),
    }
    _exactly(
        settings,
        Settings,
        checks | dict.fromkeys(("vectors", "queries", "ground_truth"), _is_text_or_null),
    )
    profile = settings["profile"]
    checks = {
        "name": lambda name: name in list(PROFILES) and (name == MODEL) == (settings.get("host") == MODEL),
        "experiments": _each(_is_object),
        "local_shares": lambda shares: _is_filled_list(shares) and all(map(_is_positive, shares)),
        "allowance_seconds": _each(_is_amount),
        "link_delay_ns": _is_whole,
    }
    _exactly(
        profile, Profile, checks | dict.fromkeys(("fewest_repeats", "most_repeats", "workers"), _is_count)
    )
    checks = dict.fromkeys(("data_bytes", "local_bytes", "point_ns", "peak_ns", "peak_turns"), _is_count)
    checks |= {"rate_step": _is_positive, "faiss_lists": lambda lists: lists is None or _is_count(lists)}
    checks |= {"lowest_share": _is_positive, "always_lengthen": _is_flag, "one_cpu_engine": _is_flag}
    for program in CURVES if settings.get("host") != MODEL else ():
        _field(profile["experiments"], program, _is_object)
    for experiment in profile["experiments"].values():
        _exactly(experiment, Experiment, checks)


def check_panel(name: str, panel: dict[str, Any]) -> None:
    """A panel is saved only once it has a repeat."""
    _field(panel, "finished", _is_flag)
    _field(panel, "seconds", _is_amount)
    repeats = _field(panel, "repeats", _is_filled_list)
    if name in MAP_PANELS:
        from farseal.figures.model import shapes as model_shapes

        model_shapes.check_panel(name, panel)
        return
    if name in PATH_PANELS:
        outlines = [(_latency if name == "latency" else _ablation)(repeat) for repeat in repeats]
    else:
        _fields(_field(panel, "experiment", _is_object), ("data_bytes", "local_bytes"), _is_positive)
        outline_of = _loads if name == program_of(name) else _achievable
        known = (*CURVES[program_of(name)], TARGET)
        outlines = [outline_of(panel, repeat, _names(repeat, "curve", known)) for repeat in repeats]
    if any(outline != outlines[0] for outline in outlines):
        raise ShapeError("its repeats did not measure the same things")


# Each of these checks one repeat, and returns what all repeats must have in common.


def _latency(repeat: Any) -> object:
    engines = {}
    for operation in ("read", "write"):
        engines[operation] = set(_names(_field(repeat, operation, _is_object), "engine", ENGINES))
        for measured in repeat[operation].values():
            _fields(measured, ("mean_ns", "p99_ns", "p999_ns", "samples"), _is_positive)
            _field(measured, "crypto_ns", _is_amount)
    return engines


def _ablation(repeat: Any) -> object:
    cases = _field(repeat, "cases", _is_object)
    for regime in ("idle", "yield"):
        for variant in VARIANTS:
            _field(_field(cases, f"{regime}.{variant}", _is_object), "value", _is_positive)
    return None


def _loads(panel: dict[str, Any], repeat: Any, curves: list[str]) -> object:
    _field(panel, "rates_rps", lambda rates: _is_filled_list(rates) and all(map(_is_positive, rates)))
    _fields(_field(panel, "highest_rps", _is_object), curves, _is_amount)
    loads = {}
    for curve in curves:
        _field(repeat[curve], "peak_rps", _is_amount)
        points = _field(repeat[curve], "points", _is_filled_list)
        loads[curve] = [_field(point, "offered_rps", _is_positive) for point in points]
        for point in points:
            _field(point, "samples", _is_amount)
            _fields(point, ("p50_us", "p999_us"), _is_amount_or_null)
            _fields(point, point.keys() & {"recall", "fetches_per_request"}, _is_amount)
            _fields(point, point.keys() & {"fell_behind"}, _is_flag)
    return loads


def _achievable(panel: dict[str, Any], repeat: Any, curves: list[str]) -> object:
    _field(panel, "bound_us", _is_positive)
    _fields(panel, panel.keys() & {"floor_us"}, _is_amount)
    shares = {}
    for curve in curves:
        searches = _field(repeat, curve, _is_filled_list)
        shares[curve] = [_field(found, "local_share", _is_amount) for found in searches]
        for found in searches:
            _field(found, "achievable_rps", _is_amount_or_null)
            _field(found, "samples", _is_amount)
    return shares
