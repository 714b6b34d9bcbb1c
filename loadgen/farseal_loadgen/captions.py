"""Names each curve by what tells it from the others, and says once what they all share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from farseal_loadgen.accounting import Fields
from farseal_loadgen.conditions import MINOR_FIELDS, Condition, Kind, conditions_of, shortened
from farseal_loadgen.curves import Curve

Conditions = dict[str, Condition]

_HOST_PHRASES = {
    "unikernel": "in the unikernel",
    "linux": "in a Linux process",
    "run": "under farseal run",
    "linux-swap": "on Linux swap",
}


class Captions(NamedTuple):
    experiment: str  # the settings that all the curves share
    caveats: str  # the same for what a reader must know before taking these for a testbed's figures
    names: list[str]  # no two are equal
    labels: list[
        str
    ]  # each name, with whatever else holds for its curve and not for all; empty for a lone curve


def names_for(settings: Sequence[Fields]) -> list[str]:
    """For servers that have not been measured yet. `settings` are fields that their points will have."""
    conditions = [conditions_of(each) for each in settings]
    if len(settings) == 1:
        return [conditions[0]["host"].words]
    differing = _differing(conditions)
    names = [_name(point, its, differing) for point, its in zip(settings, conditions, strict=True)]
    return _made_unique(names, _minor_differences(settings))


def captions_for(curves: Sequence[Curve]) -> Captions:
    conditions = [_conditions(curve) for curve in curves]
    shared = {
        name: it for name, it in conditions[0].items() if all(each.get(name) == it for each in conditions)
    }
    differing = _differing(conditions)
    names = _names(curves, conditions, differing)

    labels = []
    for name, curve, its in zip(names, curves, conditions, strict=True):
        own = [
            key
            for key, it in its.items()
            if key in differing or (key not in shared and it.kind != Kind.USUAL)
        ]
        words = (_words(curve.first, its, key) for key in own)
        note = ", ".join(each for each in words if f", {each}, " not in f", {name}, ")
        labels.append(": ".join(filter(None, (name, note))) if len(curves) > 1 else "")

    caveats = ", ".join(it.words for it in shared.values() if it.kind == Kind.CAVEAT)
    return Captions(_experiment(curves, shared), caveats[:1].upper() + caveats[1:], names, labels)


def _conditions(curve: Curve) -> Conditions:
    conditions = conditions_of(curve.first)
    if cpu := curve.run.machine.get("cpu"):
        conditions["cpu"] = Condition(shortened(str(cpu)), Kind.USUAL)
    if any(point.get("wrong") for point in curve.points):
        conditions["wrong"] = Condition("some replies were wrong", Kind.CAVEAT)
    if not curve.run.complete:
        conditions["complete"] = Condition("an unfinished run", Kind.CAVEAT)
    return conditions


def _differing(conditions: Sequence[Conditions]) -> set[str]:
    """The fields with more than one value among the curves that have them."""
    values = defaultdict(set)
    for its in conditions:
        for name, condition in its.items():
            values[name].add(condition.words)
    return {name for name, words in values.items() if len(words) > 1}


def _words(point: Fields, conditions: Conditions, name: str) -> str:
    share = point.get("local_share") if name == "local_bytes" else None
    return conditions[name].words + (f" ({100 * share:g}%)" if share else "")


def _name(point: Fields, conditions: Conditions, differing: set[str]) -> str:
    return ", ".join(_words(point, conditions, name) for name in conditions if name in differing)


def _names(curves: Sequence[Curve], conditions: Sequence[Conditions], differing: set[str]) -> list[str]:
    given = [shortened(curve.first.get("curve") or "") for curve in curves]
    if len({curve.run for curve in curves}) == 1 and all(given) and len(set(given)) == len(given):
        return given  # as in the sweep's progress lines and warnings

    names = [_name(curve.first, its, differing) for curve, its in zip(curves, conditions, strict=True)]
    places = [(curve.run, name) for curve, name in zip(curves, names, strict=True)]
    within_run = [name if places.count(place) > 1 else "" for name, place in zip(given, places, strict=True)]
    machines = [curve.run.machine for curve in curves]
    runs = [shortened(curve.run.name) for curve in curves]
    differences = [
        within_run,
        *_minor_differences([curve.first for curve in curves]),
        _recorded(machines, "cores", "{} cores".format),
        _recorded(machines, "kernel", "Linux {}".format),
        _recorded(machines, "farseal", "farseal {}".format),
        runs,
    ]
    return _made_unique(
        [name or ("" if not any(names) else run) for name, run in zip(names, runs, strict=True)], differences
    )


def _minor_differences(points: Sequence[Fields]) -> Iterator[list[str]]:
    return (_recorded(points, name, words) for name, words in MINOR_FIELDS.items())


def _recorded(records: Sequence[Mapping[str, Any]], name: str, words: Callable[[Any], str]) -> list[str]:
    """Each record's value in words. That a record lacks the field is no difference."""
    said = ["" if each.get(name) is None else shortened(words(each[name])) for each in records]
    return said if len(set(said) - {""}) > 1 else [""] * len(said)


def _made_unique(names: Sequence[str], differences: Iterable[Sequence[str]]) -> list[str]:
    """Adds to equal names the first differences that tell them apart, and at last their places."""
    numbers = [f"curve {place + 1}" for place in range(len(names))]
    for words in (*differences, numbers, numbers):
        among_equals = defaultdict(set)
        for name, word in zip(names, words, strict=True):
            among_equals[name].add(word)
        names = [
            ", ".join(filter(None, (name, word))) if len(among_equals[name]) > 1 else name
            for name, word in zip(names, words, strict=True)
        ]
    return list(names)


def _experiment(curves: Sequence[Curve], shared: Conditions) -> str:
    point = curves[0].first
    if any(curve.first.get("local_share") != point.get("local_share") for curve in curves):
        point = point | {"local_share": None}
    said = {name: _words(point, shared, name) for name, it in shared.items() if it.kind == Kind.SETTING}
    subject = said.pop("app", "Servers")
    if host := said.pop("host", None):
        subject += " " + _HOST_PHRASES.get(host, f"{'on' if point.get('host') else 'at'} {host}")
    return f"{subject}: {', '.join(said.values())}" if said else subject
