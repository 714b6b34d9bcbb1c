"""A workload file's settings and functions, checked. docs/own-application.md describes them."""

import random
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from farseal_loadgen.errors import UnfitError
from farseal_loadgen.own import reply_ends
from farseal_loadgen.own.user_code import FAILURES, failure, run_file, shown

QUEUE = "farseal_serve"

_MOST_REQUEST_BYTES = {QUEUE: 2032, "udp": 65507, "tcp": 16 << 20}
_MOST_CLASSES = 16
# It starts the names of columns in results.csv, as do "wire" and "sender_lag".
_CLASS_NAME = re.compile(r"(?!wire$|sender_lag$)[a-z][a-z0-9_]{0,23}")
_ONLY_CLASS = "request"
_FUNCTIONS = {"request": "request(random)", "check": "check(request, reply)"}


@dataclass(frozen=True)
class Requests:
    payloads: list[bytes]
    classes: list[int]  # places in WorkloadFile.classes


class WorkloadFile:
    """Any call raises UnfitError if the file raises, or gives what it should not."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._names = vars(run_file(path))
        for name, signature in _FUNCTIONS.items():
            if not callable(self._names.get(name)):
                raise UnfitError(f"{path} has no function {signature}")
        self._setting("load", None, "a function", callable)
        transports = f"{QUEUE!r}, 'udp' or 'tcp'"
        self.transport: str = self._setting(
            "TRANSPORT",
            None,
            transports,
            lambda value: isinstance(value, str) and value in _MOST_REQUEST_BYTES,
        )
        if not self.transport:
            raise UnfitError(f"{path} does not set TRANSPORT, to {transports}")
        self.port: int | None = self._whole_number("PORT", None, 1, 65535)
        self.data_bytes: int | None = self._whole_number("DATA_BYTES", None, 1, 1 << 40)
        self.start_seconds: int = self._whole_number("START_SECONDS", 60, 1, 86400)
        self.pipeline: bool = self._setting(
            "PIPELINE", False, "True or False", lambda value: isinstance(value, bool)
        )
        self.hello: bytes | None = self._setting(
            "HELLO", None, "bytes", lambda value: isinstance(value, bytes)
        )
        wanted = (
            f"a list of 1 to {_MOST_CLASSES} different names in lower case, such as ['get', 'set']"
            " ('wire' and 'sender_lag' are taken)"
        )
        self.classes: tuple[str, ...] = tuple(self._setting("CLASSES", [_ONLY_CLASS], wanted, _are_classes))
        self._places = {name: place for place, name in enumerate(self.classes)}
        self._reply_end = self._names.get("REPLY_END")
        if self.transport == "tcp" and self._reply_end is None:
            raise UnfitError(f"{path} does not set REPLY_END, which TCP needs: b'\\n' or 'http', for example")
        if self.pipeline and self._reply_end == "close":
            raise UnfitError(f"{path}: PIPELINE cannot be True if each reply ends its connection")

    @property
    def has_load(self) -> bool:
        return self._names.get("load") is not None

    def requests(self, count: int, source: random.Random) -> Requests:
        request = self._names["request"]
        try:
            made = [request(source) for _ in range(count)]
        except FAILURES as error:
            raise self._raised("request", error) from error
        if len(self.classes) == 1 and set(map(type, made)) <= {bytes}:
            requests = Requests(made, [0] * count)
        else:
            pairs = [self._classed(each) for each in made]
            requests = Requests([payload for _, payload in pairs], [place for place, _ in pairs])
        for pick in (min, max) if count else ():
            self._check_size("request", pick(requests.payloads, key=len))
        return requests

    def loading(self) -> Iterator[bytes]:
        """The requests that fill the server."""
        for made in self._loaded():
            payload = made[1] if isinstance(made, tuple) and len(made) == 2 else made
            if not isinstance(payload, bytes | bytearray):
                raise self._gave("load", made, "bytes")
            self._check_size("load", payload)
            yield bytes(payload)

    def is_right(self, request: bytes, reply: bytes) -> bool:
        try:
            verdict = self._names["check"](request, reply)
        except FAILURES as error:
            raise UnfitError(f"{self._raised('check', error)}; {exchange(request, reply)}") from error
        if verdict is True or verdict is False:
            return verdict
        if isinstance(verdict, np.bool_):
            return bool(verdict)
        raise self._gave("check", verdict, "True or False")

    def end_rule(self, request: bytes) -> bytes:
        """The native rule for the end of that request's reply."""
        end = self._reply_end
        is_chosen = callable(end) and not reply_ends.is_c_function(end) and not isinstance(end, type)
        if is_chosen:
            try:
                end = self._names["REPLY_END"](request)
            except FAILURES as error:
                raise self._raised("REPLY_END", error) from error
        try:
            return reply_ends.encode(end, request)
        except ValueError as error:
            if is_chosen:
                raise self._gave("REPLY_END", end, str(error)) from error
            raise UnfitError(f"{self.path}: REPLY_END must be {error}, not {shown(end)}") from error

    def _loaded(self) -> Iterator[object]:
        try:
            made = self._names["load"]()
            if isinstance(made, Iterable) and not isinstance(made, bytes | str):
                for each in made:  # noqa: UP028, as closing this generator must not run the file's code
                    yield each
                return
        except FAILURES as error:
            raise self._raised("load", error) from error
        raise self._gave("load", made, "requests, by `yield` or in a list")

    def _classed(self, made: object) -> tuple[int, bytes]:
        match made:
            case bytes() | bytearray() if len(self.classes) == 1:
                return 0, bytes(made)
            case (str() as name, bytes() | bytearray() as payload):
                if name in self._places:
                    return self._places[name], bytes(payload)
                raise UnfitError(
                    f"{self._where('request')}: request() gave the class {name!r}, which is not in CLASSES"
                )
        raise self._gave("request", made, "(class, bytes)" if len(self.classes) > 1 else "bytes")

    def _check_size(self, function: str, payload: bytes | bytearray) -> None:
        most = _MOST_REQUEST_BYTES[self.transport]
        if not 0 < len(payload) <= most:
            raise UnfitError(
                f"{self._where(function)}: {function}() gave a request of {len(payload):,} bytes,"
                f" and {self.transport} takes from 1 to {most:,}"
            )

    def _setting(self, name: str, default: object, wanted: str, is_sound: Callable[[Any], bool]) -> Any:
        if (value := self._names.get(name)) is None:
            return default
        if not is_sound(value):
            raise UnfitError(f"{self.path}: {name} must be {wanted}, not {shown(value)}")
        return value

    def _whole_number(self, name: str, default: int | None, least: int, most: int) -> Any:
        def is_sound(value: Any) -> bool:
            return isinstance(value, int | np.integer) and value is not True and bool(least <= value <= most)

        value = self._setting(name, default, f"an int from {least:,} to {most:,}", is_sound)
        return value and int(value)

    def _line(self, function: str) -> int | None:
        code = getattr(self._names[function], "__code__", None)
        return code.co_firstlineno if code and code.co_filename == self._names["__file__"] else None

    def _where(self, function: str) -> str:
        return f"{self.path}:{line}" if (line := self._line(function)) else str(self.path)

    def _raised(self, function: str, error: BaseException) -> UnfitError:
        return failure(self.path, error, f"{function}()", self._line(function))

    def _gave(self, function: str, value: object, wanted: str) -> UnfitError:
        return UnfitError(f"{self._where(function)}: {function}() must give {wanted}, not {shown(value)}")


def exchange(request: bytes, reply: bytes) -> str:
    return f"the reply to {shown(request)} was {shown(reply)}"


def _are_classes(value: object) -> bool:
    return (
        isinstance(value, list | tuple)
        and all(isinstance(name, str) and _CLASS_NAME.fullmatch(name) for name in value)
        and 0 < len(set(value)) == len(value) <= _MOST_CLASSES
    )
