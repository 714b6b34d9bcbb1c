"""The conditions under which a point was measured, in words."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from farseal_loadgen.accounting import Fields

_LONGEST_TEXT = 200
_APP_NAMES = {
    "rocksdb": "RocksDB",
    "array": "Array",
    "faiss": "FAISS",
    "echo": "An echo server",
    "redis": "Redis",
}
_FETCH_NAMES = {"busy": "busy-wait (DiLOS)", "yield": "yield (Adios)"}
_CRYPTO_NAMES = {"none": "no crypto", "dm-crypt": "dm-crypt"}
_ACCELERATOR_NAMES = {"tcg": "emulated CPU (QEMU TCG)", "kvm": "KVM", "native": ""}


class Kind(enum.Enum):
    SETTING = enum.auto()  # says what was measured
    CAVEAT = enum.auto()  # a reader must know it before taking the figures for a testbed's
    USUAL = enum.auto()  # worth saying only beside a curve that differs in it


class Condition(NamedTuple):
    words: str
    kind: Kind


class _Field(NamedTuple):
    type: type  # float stands for any number
    kind: Kind
    words: Callable[[Any], str]
    usual: object = None


def printable(text: str) -> str:
    """Users' names may hold control characters, or bytes that are not UTF-8. Those become escapes."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shortened(text: str) -> str:
    text, half = printable(text), _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}…{text[-half:]}"


def _size(size_bytes: float) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size_bytes >= scale:
            return f"{round(size_bytes / scale, 1):g} {unit}"
    return f"{size_bytes:g} B"


def _count(noun: str) -> Callable[[float], str]:
    return lambda count: f"{count:,.10g} {noun}{'' if count == 1 else 's'}"


def _delay(delay_us: float) -> str:
    return f"{delay_us:g} µs of added link delay (an input)" if delay_us else "no added link delay"


def _shedding(after_ms: float) -> str:
    return f"shedding after {after_ms:g} ms" if after_ms else "no shedding"


def _dataset(name: str) -> str:
    return "synthetic vectors" if name == "synthetic" else f"vectors of {name}"


# Fields of a point, in the order in which they are said.
FIELDS: dict[str, _Field] = {
    "app": _Field(str, Kind.SETTING, lambda app: _APP_NAMES.get(app, app)),
    "host": _Field(str, Kind.SETTING, str),
    "workload": _Field(str, Kind.SETTING, "workload {}".format),
    "mix": _Field(str, Kind.SETTING, str),
    "data_bytes": _Field(float, Kind.SETTING, lambda size: f"{_size(size)} of data"),
    "local_bytes": _Field(float, Kind.SETTING, lambda size: f"{_size(size)} local"),
    "value_bytes": _Field(float, Kind.SETTING, lambda size: f"{size:,.10g}-byte values"),
    "connections": _Field(float, Kind.SETTING, _count("connection")),
    "fetch": _Field(str, Kind.SETTING, lambda way: _FETCH_NAMES.get(way, way)),
    "crypto": _Field(str, Kind.SETTING, lambda name: _CRYPTO_NAMES.get(name, f"{name} crypto")),
    "cipher": _Field(str, Kind.SETTING, str, "xts-crc64"),
    "prefetch": _Field(str, Kind.SETTING, lambda way: f"{'no' if way == 'none' else way} prefetch", "auto"),
    "eviction": _Field(str, Kind.SETTING, "{} eviction".format, "refault"),
    "freshness": _Field(str, Kind.SETTING, "{} freshness".format, "local"),
    "tree_depth": _Field(float, Kind.SETTING, "trees of depth {:g}".format, 2),
    "tree_cache_bytes": _Field(float, Kind.SETTING, lambda size: f"{_size(size)} of tree cache"),
    "allocation": _Field(str, Kind.SETTING, "{} allocation".format, "onesided"),
    "shed_after_ms": _Field(float, Kind.SETTING, _shedding, 200),
    "workers": _Field(float, Kind.SETTING, _count("worker"), 1),
    "replicas": _Field(float, Kind.SETTING, _count("replica"), 1),
    "dataset": _Field(str, Kind.CAVEAT, _dataset),
    "dimension": _Field(float, Kind.USUAL, _count("dimension")),
    "metric": _Field(str, Kind.CAVEAT, "{} metric".format, "l2"),
    "lists": _Field(float, Kind.USUAL, _count("list")),
    "nprobe": _Field(float, Kind.USUAL, "nprobe {:g}".format),
    "recall": _Field(float, Kind.CAVEAT, "recall@10 {:.3f}".format),
    "accelerator": _Field(str, Kind.CAVEAT, lambda name: _ACCELERATOR_NAMES.get(name, name), "kvm"),
    "rnic": _Field(str, Kind.CAVEAT, "{} RNIC".format),
    "fabric": _Field(str, Kind.CAVEAT, "memory over {}".format, "shm"),
    "link_delay_us": _Field(float, Kind.CAVEAT, _delay, 0),
    "nic_model": _Field(str, Kind.CAVEAT, str, "no NIC model"),
    "keys": _Field(str, Kind.CAVEAT, "{} keys".format, "uniform"),
    "timestamps": _Field(str, Kind.CAVEAT, "{} timestamps".format),
}

# Numbers that are said only where two curves differ in nothing above.
MINOR_FIELDS: dict[str, Callable[[float], str]] = {
    "local_bytes": "{:,.0f} bytes local".format,
    "rnic_threads": _count("RNIC thread"),
    "generator_threads": _count("generator thread"),
    "duration_s": "{:g} s a point".format,
    "warm_up_s": "{:g} s of warm-up".format,
    "seed": "seed {}".format,
}


def conditions_of(point: Fields) -> dict[str, Condition]:
    """By field. One that is null or absent does not apply, or was not recorded, and is left out."""
    implied = {
        "host": point.get("target"),
        "nic_model": "no NIC model" if point.get("rnic") else None,
        "mix": "the paper's mix" if point.get("app") == "rocksdb" and not point.get("workload") else None,
    }
    conditions = {}
    for name, field in FIELDS.items():
        value = implied.get(name) if point.get(name) is None else point[name]
        if value is not None and (words := shortened(field.words(value))):
            is_usual = value == field.usual or (name == "mix" and not point.get(name))
            conditions[name] = Condition(words, Kind.USUAL if is_usual else field.kind)
    return conditions
