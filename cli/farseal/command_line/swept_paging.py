"""The paging options of a command that knows how much data there is, and may start several servers."""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import click

from farseal.command_line.options import Command
from farseal.command_line.paging_options import Condition, Names, checked_paging, with_paging_options
from farseal.paging import Paging, option_table
from farseal.units import SIZE, format_size

# These take lists. The curves are every combination, with the last option changing fastest.
_CHOICES = ("fetch", "crypto", "prefetch", "eviction")
_SHARE = re.compile(r"\s*([0-9]{1,9}\.?[0-9]{0,9}|\.[0-9]{1,9})\s*%\s*")
_LARGEST_PERCENT = 1000
_MOST_COMBINATIONS = 1000

repeats_option = click.option(
    "--repeats",
    type=click.IntRange(1, 100),
    default=1,
    metavar="N",
    help="Measure every curve this many times, in turns, and give the median and the range.  [default: 1]",
)


class _Amounts(click.ParamType):  # type: ignore[type-arg]
    """Sizes as bytes, and shares of the data as Fractions."""

    def __init__(self, lists: bool) -> None:
        self.name = "SIZE|N%" + (",..." if lists else "")
        self._lists = lists

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int | Fraction, ...]:
        if isinstance(value, tuple):
            return value
        words = str(value).split(",") if self._lists else [str(value)]
        return tuple(self._amount(word, param, ctx) for word in words)

    def _amount(self, word: str, param: click.Parameter | None, ctx: click.Context | None) -> int | Fraction:
        if "%" not in word:
            return SIZE.convert(word, param, ctx)
        match = _SHARE.fullmatch(word)
        if not match or not 0 < Fraction(match[1]) <= _LARGEST_PERCENT:
            example = "10%,20%,50%" if self._lists else "20%"
            self.fail(
                f"{word!r} is not a share above 0% and up to {_LARGEST_PERCENT}%, as in {example}", param, ctx
            )
        return Fraction(match[1]) / 100


@dataclasses.dataclass(frozen=True)
class Pagings:
    """What was typed, with --local not yet in bytes."""

    host: str
    local: tuple[int | Fraction, ...]  # empty if it was not given
    others: list[dict[str, Any]]  # each combination of the other options' values, by name

    def for_data(self, size_bytes: int | None) -> list[Paging]:
        """One for each different combination. By default a fifth of the data is local.

        If the size is not known, shares are refused and --local keeps the default of its table."""
        caps = [self._bytes(amount, size_bytes) for amount in self.local]
        typed = [each | {"local": cap} for cap in caps for each in self.others] or self.others
        pagings = [checked_paging(self.host, each) for each in typed]
        return list(
            dict.fromkeys(
                each.with_default_local(size_bytes // 5) if size_bytes else each for each in pagings
            )
        )

    def shares_of(self, size_bytes: int | None) -> dict[int, float]:
        """For each cap that was typed as a share of the data, that share."""
        return {
            self._bytes(each, size_bytes): float(each) for each in self.local if isinstance(each, Fraction)
        }

    @staticmethod
    def _bytes(amount: int | Fraction, size_bytes: int | None) -> int:
        if not isinstance(amount, Fraction):
            return amount
        typed, local = f"--local {float(100 * amount):g}%", option_table()["local"]
        if not size_bytes:
            raise click.UsageError(f"{typed} is a share of the data, whose size is not known: give a size")
        if not local.least <= (cap := int(amount * size_bytes)) <= local.most:
            raise click.UsageError(
                f"{typed} of {format_size(size_bytes)} is {format_size(cap)}, and must be {local.values}"
            )
        return cap


def swept_paging_options(
    host: str, lists: bool = True, records_if: Condition | None = None
) -> Callable[[Command], Command]:
    """Adds the paging options to a command, which gets them as one `pagings: Pagings` argument.

    Without `lists` each option takes one value, so there is one combination."""
    table = option_table()
    types: dict[str, click.ParamType[Any]] = {"local": _Amounts(lists)}
    types |= {name: Names(table[name].choices, lists=True) for name in _CHOICES if lists}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_pagings(typed_paging: dict[str, Any], **arguments: Any) -> Any:
            local = typed_paging.pop("local", ())
            swept = [
                [(name, each) for each in typed_paging[name]]
                for name in _CHOICES
                if lists and name in typed_paging
            ]
            if len(local) * math.prod(map(len, swept)) > _MOST_COMBINATIONS:
                raise click.UsageError(
                    f"--local and the other lists make over {_MOST_COMBINATIONS:,} combinations"
                )
            others = [typed_paging | dict(each) for each in itertools.product(*swept)]
            # What does not depend on the data is refused now, before the data is read.
            Pagings(host, tuple(each for each in local if isinstance(each, int)), others).for_data(None)
            return command(pagings=Pagings(host, local, others), **arguments)

        return with_paging_options(with_pagings, host, "a fifth of the data", types, records_if)

    return decorate
