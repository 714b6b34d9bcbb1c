"""The paging options, shared by every command that starts a compute node."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from farseal.units import GIB, KIB, SIZE, TIME, format_size

FETCH_POLICIES = ("busy", "yield")
ENGINES = ("auto", "aesni", "vaes", "gcrypt", "rnic")
CIPHERS = ("xts-crc64", "aes-gcm")
PREFETCHERS = ("auto", "none", "readahead", "trend")
DEFAULT_SHED_AFTER_NS = 200 * 10**6
DEFAULT_TIMEOUT_NS = 5 * 10**9

# The library checks these too. Here they make a usage error, before anything has started.
SMALLEST_LOCAL_BYTES = 256 * KIB
LARGEST_LOCAL_BYTES = 8192 * GIB
MOST_WORKERS = 64
SMALLEST_MEMNODE_BYTES = 64 * KIB
LARGEST_MEMNODE_BYTES = 16000 * GIB


@dataclass(frozen=True)
class Paging:
    """How one compute node pages."""

    local_bytes: int
    fetch: str = "yield"
    crypto: str = "auto"
    link_delay_ns: int = 0
    timeout_ns: int = DEFAULT_TIMEOUT_NS
    memnode_bytes: int | None = None  # None is as much as the machine has RAM
    backing: Path | None = None
    stats: Path | None = None
    cipher: str = "xts-crc64"
    prefetch: str = "auto"
    workers: int = 1
    shed_after_ns: int = DEFAULT_SHED_AFTER_NS  # 0 never sheds


@dataclass(frozen=True)
class PagingFlags:
    """The options as given, where --fetch and --crypto may be lists."""

    local: int | None
    fetch: tuple[str, ...]
    crypto: tuple[str, ...]
    link_delay: int
    timeout: int
    memnode_size: int | None
    backing: Path | None
    stats: Path | None
    cipher: str
    prefetch: str
    workers: int
    shed_after: int

    def combinations(self, default_local_bytes: int) -> list[Paging]:
        local = self.local or max(default_local_bytes, SMALLEST_LOCAL_BYTES)
        return [
            Paging(
                local,
                fetch,
                crypto,
                self.link_delay,
                self.timeout,
                self.memnode_size,
                self.backing,
                self.stats,
                self.cipher,
                self.prefetch,
                self.workers,
                self.shed_after,
            )
            for fetch, crypto in itertools.product(self.fetch, self.crypto)
        ]

    def check(self) -> None:
        if self.local is not None and self.local < SMALLEST_LOCAL_BYTES:
            raise click.UsageError(
                f"--local {format_size(self.local)} is too small to make progress; "
                f"the least is {format_size(SMALLEST_LOCAL_BYTES)}"
            )
        if self.local is not None and self.local > LARGEST_LOCAL_BYTES:
            raise click.UsageError(f"--local can be at most {format_size(LARGEST_LOCAL_BYTES)}")
        size = self.memnode_size
        if size is not None and not SMALLEST_MEMNODE_BYTES <= size <= LARGEST_MEMNODE_BYTES:
            raise click.UsageError(
                f"--memnode-size must be between {format_size(SMALLEST_MEMNODE_BYTES)} "
                f"and {format_size(LARGEST_MEMNODE_BYTES)}"
            )
        if self.link_delay >= self.timeout:
            raise click.UsageError("--timeout must be longer than --link-delay, and than zero")
        if self.backing and size is None:
            raise click.UsageError("--backing needs --memnode-size")
        if (self.backing or self.stats) and len(self.fetch) * len(self.crypto) > 1:
            raise click.UsageError(
                "--backing and --stats are for one compute node: give one --fetch and one --crypto"
            )


class Names(click.ParamType):  # type: ignore[type-arg]
    """One of some names or, with `lists`, several with commas."""

    def __init__(self, names: tuple[str, ...], lists: bool) -> None:
        self.name = "|".join(names) + (",..." if lists else "")
        self._names = names
        self._lists = lists

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, ...]:
        if isinstance(value, tuple):
            return value
        given = [name.strip() for name in (str(value).split(",") if self._lists else [str(value)])]
        for name in given:
            if name.lower() not in self._names:
                self.fail(f"{name!r} is not one of {', '.join(self._names)}", param, ctx)
        return tuple(dict.fromkeys(name.lower() for name in given))


def _check_memnodes(_ctx: click.Context, _param: click.Parameter, urls: tuple[str, ...]) -> None:
    if len(urls) > 1 or any(url.strip().lower() != "shm://" for url in urls):
        raise click.BadParameter("this release has one fabric, shm://, with one embedded memory node")


Command = Callable[..., Any]


def paging_options(lists: bool = False) -> Callable[[Command], Command]:
    """Adds the options to a command, which gets them as one `paging: PagingFlags` argument."""
    file = click.Path(dir_okay=False, writable=True, path_type=Path)
    fetch, crypto = Names(FETCH_POLICIES, lists), Names((*ENGINES, "none"), lists)
    option = functools.partial(click.option, show_default=True)
    options = [
        option("--local", type=SIZE, help="Hard cap on local memory for far data."),
        option(
            "--fetch", type=fetch, metavar=fetch.name, default="yield", help="How a fault waits for its page."
        ),
        option(
            "--crypto", type=crypto, metavar=crypto.name, default="auto", help="What seals and opens pages."
        ),
        option(
            "--cipher",
            type=click.Choice(CIPHERS, case_sensitive=False),
            default=CIPHERS[0],
            help="How pages are sealed.",
        ),
        option(
            "--prefetch",
            type=click.Choice(PREFETCHERS, case_sensitive=False),
            default="auto",
            help="What is fetched ahead of need.",
        ),
        option(
            "--workers",
            type=click.IntRange(1, MOST_WORKERS),
            default=1,
            help="Threads that serve requests, on the Linux host.",
        ),
        option(
            "--shed-after",
            type=TIME,
            default="200ms",
            help="Shed requests once their queue has been long for this time; 0 never does.",
        ),
        option(
            "--memnode",
            metavar="URL",
            multiple=True,
            callback=_check_memnodes,
            expose_value=False,
            help="The memory node: shm://, the embedded one.",
        ),
        option("--memnode-size", type=SIZE, help="Size of the embedded memory node."),
        option("--backing", type=file, help="Keep the memory node's pool in this new file."),
        option("--link-delay", type=TIME, default="0", help="Added wire delay, for experiments."),
        option("--timeout", type=TIME, default="5s", help="How long a silent memory node is waited for."),
        option("--stats", type=file, help="Write the counters to this file as JSON at exit."),
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_paging(**arguments: Any) -> Any:
            paging = PagingFlags(**{field.name: arguments.pop(field.name) for field in fields(PagingFlags)})
            paging.check()
            return command(paging=paging, **arguments)

        return functools.reduce(lambda decorated, add: add(decorated), reversed(options), with_paging)

    return decorate
