"""Sizes and times as people type them."""

import re
from decimal import Decimal

import click

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

_QUANTITY = re.compile(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*(\S*)\s*")


class Quantity(click.ParamType):  # type: ignore[type-arg]
    """A number and a unit, in any case, as a whole number of the smallest unit."""

    def __init__(
        self, name: str, units: dict[str, int], examples: str, limits: tuple[str, str] | None = None
    ) -> None:
        self.name = name
        self._units = units
        self._examples = examples
        self._limits = limits

    def within(self, least: str, most: str) -> "Quantity":
        return Quantity(self.name, self._units, self._examples, (least, most))

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if isinstance(value, int):
            return value
        amount = self._parse(str(value), param, ctx)
        if self._limits:
            least, most = (self._parse(limit, param, ctx) for limit in self._limits)
            if not least <= amount <= most:
                is_bare = amount and "" in self._units and str(value).strip().isdigit()
                unit = "; a bare number is in bytes" if is_bare else ""
                self.fail("must be from {} to {}".format(*self._limits) + unit, param, ctx)
        if amount >= 1 << 63:
            self.fail(f"{value!r} is too large", param, ctx)
        return amount

    def _parse(self, text: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        match = _QUANTITY.fullmatch(text.lower())
        if match and Decimal(match[1]) == 0 and not match[2]:
            return 0
        if not match or match[2] not in self._units:
            self.fail(f"{text!r} is not a {self.name} such as {self._examples}", param, ctx)
        return round(Decimal(match[1]) * self._units[match[2]])


SIZE = Quantity(
    "size",
    {"": 1, "b": 1}
    | {
        prefix + suffix: 1 << (10 * power)
        for power, prefix in enumerate("kmgt", start=1)
        for suffix in ("", "b", "ib")
    },
    "64M, 64MiB or 1.5G",
)

LONGEST_TIME = "100000h"  # as good as never, and sums of such times still fit in 64 bits of nanoseconds
TIME = Quantity(
    "time",
    {"ns": 1, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
    | dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), 10**3),
    "3.3us, 20ms or 5s",
)


def format_size(size: int) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 1 << power:
            return f"{size / (1 << power):.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} bytes"
