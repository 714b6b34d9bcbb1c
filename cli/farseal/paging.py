"""The paging options. launch/option_table.h declares them, and this module reads that table."""

import ctypes
import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from farseal import native
from farseal.errors import FarsealError

EMBEDDED = "shm://"

_UNITS = {
    "size": {"t": 1 << 40, "g": 1 << 30, "m": 1 << 20, "k": 1 << 10, "": 1},
    "time": {"h": 3600 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1},
}


class Option(NamedTuple):
    """One row of the table."""

    name: str  # as in --name
    type: str
    hosts: list[str]
    choices: list[str]
    default: int | str | None  # None if there is none, or if it depends on other things
    default_text: str
    least: int
    most: int
    values: str  # describes the choices or the limits
    needs: str  # without which it has no effect: "nothing", "network" or "tree"
    help: str

    @property
    def keyword(self) -> str:
        """Its name as an argument of FarMemory."""
        return self.name.replace("-", "_") + ("s" if self.type == "nodes" else "")

    @property
    def field(self) -> str:
        """Its name in a Paging, which ends with the unit of a size or a time."""
        return self.keyword.removesuffix("_size") + {"size": "_bytes", "time": "_ns"}.get(self.type, "")

    def text_of(self, value: Any) -> str:
        if self.type == "nodes" and not isinstance(value, str):
            return ",".join(value)
        if value and (units := _UNITS.get(self.type)):
            return next(
                f"{int(value) // worth}{unit}" for unit, worth in units.items() if int(value) % worth == 0
            )
        return os.fsdecode(value) if self.type.endswith("_file") else str(value)


@functools.cache
def _library() -> ctypes.CDLL:
    loaded = native.load("libfarseal_options.so")
    loaded.farseal_options_table.restype = loaded.farseal_options_fault.restype = ctypes.c_char_p
    loaded.farseal_options_nic_model.restype = ctypes.c_char_p
    return loaded


@functools.cache
def option_table() -> dict[str, Option]:
    return {row["name"]: Option(**row) for row in json.loads(_library().farseal_options_table())}


@functools.cache
def _options_by_field() -> dict[str, Option]:
    return {option.field: option for option in option_table().values()}


def c_words(words: Sequence[str]) -> "ctypes.Array[ctypes.c_char_p]":
    """The words as an array of C strings that ends with NULL."""
    if any("\0" in word for word in words):
        raise FarsealError("a paging option cannot hold a NUL character")
    return (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))


class NicModel(NamedTuple):
    """The timing that --nic-model adds to the software RNIC. A zero adds nothing."""

    offload_ns: int
    pcie_ns: int
    megabits_per_second: int

    def on_line_ns(self, size_bytes: int) -> int:
        """Rounded up, as the RNIC does."""
        return -(-size_bytes * 8000 // self.megabits_per_second) if self.megabits_per_second else 0

    def describe(self) -> str:
        """The label for anything measured with it."""
        parts = (
            f"{self.offload_ns / 1000:g} µs offload delay",
            f"{self.pcie_ns / 1000:g} µs PCIe round trip",
            f"{self.megabits_per_second / 1000:g} Gbit/s line",
        )
        given = [part for part, number in zip(parts, self, strict=True) if number]
        return f"NIC model with {', '.join(given)} (an input)" if given else "no NIC model"


def parse_nic_model(text: str | None) -> NicModel:
    """Raises FarsealError unless --nic-model takes the text. None is no model."""
    numbers = (ctypes.c_uint64 * 3)()
    if fault := _library().farseal_options_nic_model(c_words([text or ""])[0], numbers):
        raise FarsealError(fault.decode(errors="replace"))
    return NicModel(*numbers)


class Paging:
    """How one compute node pages. It has a read-only attribute for each option, named as Option.field is.

    None selects an option's default, and so does 0 where that is below its limit."""

    # These are only the attributes that Python code reads.
    local_bytes: int
    fetch: str
    crypto: str
    cipher: str
    prefetch: str
    eviction: str
    freshness: str
    tree_depth: int
    tree_cache_bytes: int | None
    allocation: str
    workers: int
    rnic_threads: int | None
    shed_after_ns: int
    memnodes: Sequence[str]
    pool: str | None
    credential: Path | None
    replicas: int
    nic_keys: Path | None
    memnode_bytes: int | None
    backing: Path | None
    link_delay_ns: int
    nic_model: str | None
    stats: Path | None
    trace: Path | None

    _given: dict[str, Any]

    def __init__(
        self, local_bytes: int | None = None, fetch: str | None = None, crypto: str | None = None, **more: Any
    ) -> None:
        values = {"local_bytes": local_bytes, "fetch": fetch, "crypto": crypto, **more}
        options = _options_by_field()
        if unknown := values.keys() - options.keys():
            raise FarsealError(f"there is no paging option {min(unknown)}")
        given = {
            field: value
            for field, option in options.items()
            if (value := values.get(field)) or (value == 0 and option.least == 0)
        }
        unset = {"nodes": (), "time": 0}
        defaults = {field: each.default or unset.get(each.type) for field, each in options.items()}
        vars(self).update(defaults, **given, _given=given)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Paging cannot be changed; make another")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Paging) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        return f"Paging({', '.join(f'{field}={value!r}' for field, value in self._given.items())})"

    def _values(self) -> tuple[str, ...]:
        return tuple(each.text_of(getattr(self, field) or "") for field, each in _options_by_field().items())

    def replaced(self, **values: Any) -> "Paging":
        return Paging(**self._given | values)

    def with_default_local(self, local_bytes: int) -> "Paging":
        """For a command whose default cap depends on the size of its data."""
        local_bytes = max(local_bytes, option_table()["local"].least)
        return self if "local_bytes" in self._given else self.replaced(local_bytes=local_bytes)

    def words(self, host: str | None = None) -> list[str]:
        """NAME=VALUE for each option that was given. With `host`, only for those that it takes."""
        return [
            f"{option.name}={option.text_of(self._given[field])}"
            for field, option in _options_by_field().items()
            if field in self._given and host in (None, *option.hosts)
        ]

    def describe_inputs(self) -> list[str]:
        """A label for each delay that is added for an experiment."""
        delay = (
            [f"{self.link_delay_ns / 1000:g} µs of added link delay (an input)"] if self.link_delay_ns else []
        )
        model = parse_nic_model(self.nic_model)
        return [*delay, model.describe()] if any(model) else delay

    @property
    def fabric(self) -> str:
        """As results record it. A pool's nodes may have any."""
        schemes = {
            url.partition("://")[0].replace("etcds", "etcd") for url in (*self.memnodes, self.pool) if url
        }
        return "+".join(sorted(schemes)) or "shm"


def check_command(host: str, words: Sequence[str]) -> None:
    """Raises FarsealError unless a command may give those options to that host."""
    if fault := _library().farseal_options_fault(host.encode(), c_words(words)):
        raise FarsealError(fault.decode(errors="replace"))
