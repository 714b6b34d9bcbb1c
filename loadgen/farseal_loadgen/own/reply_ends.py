"""The ways in which a workload file can say where a reply ends in a TCP stream."""

import ctypes
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

# loadgen/native/own/reply_end.h has the same limit and layout.
MOST_REPLY_BYTES = 16 << 20
_LONGEST_ENDING = 32
RULE = struct.Struct(f"<BBxxIq{_LONGEST_ENDING}s")


class _Kind(IntEnum):
    ENDING = 0
    COUNT = 1
    BIG_LENGTH = 2
    LITTLE_LENGTH = 3
    HTTP = 4
    HTTP_HEAD = 5
    CLOSE = 6
    FUNCTION = 7


@dataclass(frozen=True)
class Length:
    """A reply has an unsigned integer of `size` bytes at offset `at`, and is that plus `plus` bytes long.

    By default the integer counts the bytes that follow it."""

    size: int
    at: int = 0
    order: Literal["big", "little"] = "big"
    plus: int | None = None

    def __post_init__(self) -> None:
        ranges = (
            ("size", self.size, 1, 8),
            ("at", self.at, 0, MOST_REPLY_BYTES),
            ("plus", self.plus or 0, -MOST_REPLY_BYTES, MOST_REPLY_BYTES),
        )
        for name, value, least, most in ranges:
            if not isinstance(value, int) or not least <= value <= most:
                raise ValueError(
                    f"a Length's {name} must be an int from {least:,} to {most:,}, not {value!r}"
                )
        if self.order not in ("big", "little"):
            raise ValueError(f"a Length's order must be 'big' or 'little', not {self.order!r}")


def is_c_function(value: object) -> bool:
    return isinstance(value, ctypes._CFuncPtr)  # type: ignore[attr-defined]


def encode(end: object, request: bytes) -> bytes:
    """The native rule for the reply to that request. Raises ValueError with what `end` should have been."""
    match end:
        case bytes() if 0 < len(end) <= _LONGEST_ENDING:
            return RULE.pack(_Kind.ENDING, len(end), 0, 0, end)
        case int() if 0 < end <= MOST_REPLY_BYTES and end is not True:
            return RULE.pack(_Kind.COUNT, 0, 0, end, b"")
        case Length(size, at, order, plus):
            kind = _Kind.BIG_LENGTH if order == "big" else _Kind.LITTLE_LENGTH
            return RULE.pack(kind, size, at, at + size if plus is None else plus, b"")
        case "http":
            return RULE.pack(_Kind.HTTP_HEAD if request.startswith(b"HEAD ") else _Kind.HTTP, 0, 0, 0, b"")
        case "close":
            return RULE.pack(_Kind.CLOSE, 0, 0, 0, b"")
        case _ if is_c_function(end):
            return RULE.pack(_Kind.FUNCTION, 0, 0, ctypes.cast(end, ctypes.c_void_p).value, b"")  # type: ignore[arg-type]
    raise ValueError(
        f"1 to {_LONGEST_ENDING} bytes that end a reply, its length up to {MOST_REPLY_BYTES >> 20} MiB,"
        " a Length, 'http', 'close' or a C function"
    )
