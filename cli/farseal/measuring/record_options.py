"""--mix and --value-size, for the applications that hold records."""

import functools
from dataclasses import dataclass
from typing import Any

import click

from farseal.command_line.options import Command, with_options
from farseal.units import SIZE, format_size

DEFAULT_VALUE_BYTES = 1024
# The names in farseal_loadgen.ycsb, which is too slow to import for --help.
MIX_NAMES = tuple(f"ycsb-{letter}" for letter in "abcdef")

_MOST_VALUE_BYTES = {"rocksdb": 64 << 10, "redis": 512 << 10, "memcached": 512 << 10}


@dataclass(frozen=True)
class RecordOptions:
    mix: str | None = None
    value_bytes: int | None = None

    @property
    def value_bytes_or_default(self) -> int:
        return self.value_bytes or DEFAULT_VALUE_BYTES

    def check(self, app: str | None) -> None:
        """`app` is None for a program of the user's own."""
        if self == DEFAULT_RECORDS:
            return
        if app not in _MOST_VALUE_BYTES:
            given = "--mix" if self.mix else "--value-size"
            other = f"{app} has no records" if app else "a --workload file makes its own requests"
            raise click.UsageError(f"{given} is for rocksdb, redis and memcached; {other}")
        if app == "memcached" and self.mix == "ycsb-e":
            raise click.UsageError("--mix ycsb-e is not for memcached, which cannot scan")
        if self.value_bytes_or_default > (most := _MOST_VALUE_BYTES[app]):
            raise click.UsageError(f"--value-size is at most {format_size(most)} for {app}")

    def server_flags(self) -> list[str]:
        """For the rocksdb application."""
        size = ["--value-size", str(self.value_bytes)] if self.value_bytes else []
        return [*size, "--writable", "1"] if self.mix else size


DEFAULT_RECORDS = RecordOptions()


def record_options(command: Command) -> Command:
    """Adds the options to a command, which gets them as one `records` argument and must `check` it."""

    @functools.wraps(command)
    def with_records(mix: str | None, value_size: int | None, **arguments: Any) -> Any:
        return command(records=RecordOptions(mix, value_size), **arguments)

    return with_options(
        with_records,
        click.option(
            "--mix",
            type=click.Choice(MIX_NAMES, case_sensitive=False),
            metavar="ycsb-a..ycsb-f",
            help="One of YCSB's workloads. By default ycsb-b, or for rocksdb 99% GET and 1% SCAN.",
        ),
        click.option("--value-size", type=SIZE.within("16", "512K"), help="Of each record.  [default: 1K]"),
    )
