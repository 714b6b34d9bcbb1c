"""What is said to a key-value server apart from the load: who it is, how full it is, and what to remove."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError, UnfitError

PASSWORD_VARIABLE = "REDISCLI_AUTH"  # as redis-cli has it

_GREETING_SECONDS = 4
_PATIENCE_SECONDS = 30
_LONGEST_LINE = 1024
_LONGEST_STATISTICS = 1 << 20


class Usage(NamedTuple):
    free_bytes: int | None  # None if the server has no limit, or does not tell
    evictions: int


class Control(ABC):
    """One connection. Its calls raise if the server does not answer as it should."""

    name: str

    def __init__(self, address: Address, stream: io.BufferedRWPair) -> None:
        self._server = f"the server at {address}"
        self._stream = stream
        self.password: bytes | None = None  # set once the server has asked for it

    @abstractmethod
    def greet(self, password: bytes | None) -> None: ...

    @abstractmethod
    def usage(self) -> Usage: ...

    @abstractmethod
    def remove(self, keys: Sequence[bytes]) -> None: ...

    def _say(self, request: bytes) -> bytes:
        self._stream.write(request)
        self._stream.flush()
        return self._line()

    def _line(self) -> bytes:
        if not (line := self._stream.readline(_LONGEST_LINE)):
            raise ConnectionResetError(0, "it closed the connection")
        return line.rstrip(b"\r\n")

    def _stranger(self, said: bytes, hint: str | None) -> UnfitError:
        why = f"it seems to be {hint}, so check --app" if hint else f"it said {_quoted(said)}"
        return UnfitError(f"{self._server} does not speak {self.name}'s protocol: {why}")


class RedisControl(Control):
    name = "Redis"

    def greet(self, password: bytes | None) -> None:
        said = self._command(b"PING")
        if said.startswith(b"-NOAUTH"):
            if not password:
                raise UnfitError(f"{self._server} wants a password: set {PASSWORD_VARIABLE}")
            if (said := self._command(b"AUTH", password)) != b"+OK":
                raise UnfitError(f"{self._server} refuses {PASSWORD_VARIABLE}: {_quoted(said)}")
            self.password = password
        elif said.startswith(b"-"):
            raise UnfitError(f"{self._server} refuses commands: {_quoted(said)}")
        elif said != b"+PONG":
            raise self._stranger(said, "memcached" if said == b"ERROR" else None)

    def usage(self) -> Usage:
        said = self._command(b"INFO")
        is_text = said.startswith(b"$") and said[1:].isdigit() and int(said[1:]) < _LONGEST_STATISTICS
        text = self._stream.read(int(said[1:]) + 2) if is_text else b""  # a server may have no INFO
        numbers = _numbers(line.split(b":") for line in text.splitlines())
        limit = numbers.get(b"maxmemory")
        return Usage(
            limit - numbers.get(b"used_memory", 0) if limit else None, numbers.get(b"evicted_keys", 0)
        )

    def remove(self, keys: Sequence[bytes]) -> None:
        if not (said := self._command(b"DEL", *keys)).startswith(b":"):
            raise LoadError(f"it said {_quoted(said)}")

    def _command(self, *words: bytes) -> bytes:
        return self._say(b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words))


class MemcachedControl(Control):
    name = "memcached"

    def greet(self, password: bytes | None) -> None:
        said = self._say(b"version\r\n")
        if said.startswith((b"ERROR ", b"CLIENT_ERROR ", b"SERVER_ERROR ")):
            raise UnfitError(f"{self._server} refuses commands: {_quoted(said)}")
        if not said.startswith(b"VERSION "):
            raise self._stranger(said, "Redis" if said.startswith((b"-ERR unknown", b"-NOAUTH")) else None)

    def usage(self) -> Usage:
        lines = [self._say(b"stats\r\n")]
        while lines[-1].startswith(b"STAT ") and len(lines) < _LONGEST_STATISTICS // _LONGEST_LINE:
            lines.append(self._line())
        numbers = _numbers(line.split()[1:] for line in lines)
        limit = numbers.get(b"limit_maxbytes")
        return Usage(limit - numbers.get(b"bytes", 0) if limit else None, numbers.get(b"evictions", 0))

    def remove(self, keys: Sequence[bytes]) -> None:
        first = self._say(b"".join(b"delete %s\r\n" % key for key in keys))
        for said in (first, *(self._line() for _ in keys[1:])):
            if said not in (b"DELETED", b"NOT_FOUND"):
                raise LoadError(f"it said {_quoted(said)}")


CONTROLS: dict[str, type[Control]] = {"redis": RedisControl, "memcached": MemcachedControl}


@contextmanager
def controlling(
    app: str, address: Address, password: bytes | None, is_known: bool = True
) -> Iterator[Control]:
    """`is_known` says that the server speaks the protocol, so that silence only means it is busy."""
    with address.connect() as connected, connected.makefile("rwb") as stream:
        control = CONTROLS[app](address, stream)
        connected.settimeout(_PATIENCE_SECONDS if is_known else _GREETING_SECONDS)
        try:
            control.greet(password)
            yield control
        except OSError as error:
            why = error.strerror or f"it answered nothing in {connected.gettimeout():g} s"
            if is_known:
                raise LoadError(f"the server at {address}: {why}") from error
            raise UnfitError(
                f"the server at {address} does not speak {control.name}'s protocol: {why}"
            ) from error


def _numbers(pairs: Iterator[list[bytes]]) -> dict[bytes, int]:
    return {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and pair[1].isdigit()}


def _quoted(said: bytes) -> str:
    return repr(said[:200])[1:]
