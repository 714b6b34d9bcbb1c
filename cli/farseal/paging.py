"""The paging options, shared by every command that starts a compute node."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from farseal.command_line.options import EXISTING_FILE, with_options
from farseal.command_line.options import Command as Command
from farseal.errors import FarsealError
from farseal.memnode.daemon import checked_pool, checked_url
from farseal.units import GIB, KIB, LONGEST_TIME, MIB, SIZE, TIME, format_size

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

FETCH_POLICIES = ("busy", "yield")
ENGINES = ("auto", "aesni", "vaes", "gcrypt", "rnic")
CIPHERS = ("xts-crc64", "aes-gcm")
PREFETCHERS = ("auto", "none", "readahead", "trend")
ALLOCATIONS = ("onesided", "rpc", "static")
EMBEDDED = "shm://"
# What bare metal lacks.
HOST_ONLY = ("pool", "replicas", "nic_keys", "backing", "link_delay", "stats", "allocation")
DEFAULT_LOCAL_BYTES = 256 * MIB
DEFAULT_SHED_AFTER_NS = 200 * 10**6
DEFAULT_TIMEOUT_NS = 5 * 10**9
_TIMEOUT_TOO_SHORT = "--timeout must be longer than --link-delay, and than zero"

# The library checks these too. Here they make a usage error, before anything has started.
SMALLEST_LOCAL_BYTES = 256 * KIB
LARGEST_LOCAL_BYTES = 8192 * GIB
MOST_WORKERS = 64
MOST_REPLICAS = 4
SMALLEST_MEMNODE_BYTES = 64 * KIB
LARGEST_MEMNODE_BYTES = 16000 * GIB


@dataclass(frozen=True)
class Paging:
    """How one compute node pages."""

    local_bytes: int
    fetch: str = "yield"
    crypto: str = "auto"
    link_delay_ns: int = 0
    timeout_ns: int = 0  # 0 is the default, under which a node that no other can replace gets a minute
    memnode_bytes: int | None = None  # None is as much as the machine has RAM
    backing: Path | None = None
    stats: Path | None = None
    cipher: str = "xts-crc64"
    prefetch: str = "auto"
    workers: int = 1
    shed_after_ns: int = DEFAULT_SHED_AFTER_NS  # 0 never sheds
    memnodes: tuple[str, ...] = ()  # on the network
    pool: str | None = None
    credential: Path | None = None
    replicas: int = 1
    nic_keys: Path | None = None
    allocation: str | None = None
    freshness: str = "local"
    tree_depth: int | None = None
    tree_cache_bytes: int | None = None

    @property
    def fabric(self) -> str:
        """As results record it. A pool's nodes may have any."""
        schemes = {url.partition("://")[0] for url in (*self.memnodes, self.pool) if url}
        return "+".join(sorted(schemes)) or "shm"


@dataclass(frozen=True)
class PagingFlags:
    """The options as given, where --fetch and --crypto may be lists."""

    local: int | None
    fetch: tuple[str, ...]
    crypto: tuple[str, ...]
    link_delay: int
    timeout: int  # 0 if it was not given
    memnode_size: int | None
    backing: Path | None
    stats: Path | None
    cipher: str
    prefetch: str
    workers: int
    shed_after: int
    memnode: tuple[str, ...] = ()
    pool: str | None = None
    credential: Path | None = None
    replicas: int = 1
    nic_keys: Path | None = None
    allocation: str | None = None
    freshness: str = "local"
    tree_depth: int | None = None
    tree_cache: int | None = None

    def combinations(self, default_local_bytes: int) -> list[Paging]:
        local = self.local or max(default_local_bytes, SMALLEST_LOCAL_BYTES)
        return [
            Paging(
                local_bytes=local,
                fetch=fetch,
                crypto=crypto,
                link_delay_ns=self.link_delay,
                timeout_ns=self.timeout,
                memnode_bytes=self.memnode_size,
                backing=self.backing,
                stats=self.stats,
                cipher=self.cipher,
                prefetch=self.prefetch,
                workers=self.workers,
                shed_after_ns=self.shed_after,
                memnodes=network_nodes(self.memnode),
                pool=self.pool,
                credential=self.credential,
                replicas=self.replicas,
                nic_keys=self.nic_keys,
                allocation=self.allocation,
                freshness=self.freshness,
                tree_depth=self.tree_depth,
                tree_cache_bytes=self.tree_cache,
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
        if self.link_delay >= (self.timeout or DEFAULT_TIMEOUT_NS):
            raise click.UsageError(_TIMEOUT_TOO_SHORT)
        if self.freshness != "tree" and (self.tree_depth or self.tree_cache is not None):
            raise click.UsageError("--tree-depth and --tree-cache need --freshness tree")
        if self.tree_cache is not None and not 4 * KIB <= self.tree_cache <= 16 * GIB:
            raise click.UsageError("--tree-cache must be between 4K and 16G")
        self._check_nodes()
        if self.backing and size is None:
            raise click.UsageError("--backing needs --memnode-size")
        if (self.backing or self.stats) and len(self.fetch) * len(self.crypto) > 1:
            raise click.UsageError(
                "--backing and --stats are for one compute node: give one --fetch and one --crypto"
            )

    def _check_nodes(self) -> None:
        nodes = network_nodes(self.memnode)
        if self.pool and EMBEDDED in self.memnode:
            raise click.UsageError(f"--memnode {EMBEDDED} cannot be used with --pool")
        if not self.pool and self.replicas > max(len(nodes), 1):
            raise click.UsageError(f"--replicas {self.replicas} needs as many --memnode addresses, or --pool")
        if (nodes or self.pool) and self.backing:
            raise click.UsageError("--backing is for the embedded node; `farseal memnode` has its own")
        if not (nodes or self.pool) and self.allocation:
            raise click.UsageError("--allocation needs --memnode with an address, or --pool")
        if not (nodes or self.pool) and (self.credential or self.nic_keys):
            raise click.UsageError("--credential and --nic-keys need --memnode with an address, or --pool")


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

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        return [CompletionItem(name) for name in self._names if name.startswith(incomplete)]


class Url(click.ParamType):  # type: ignore[type-arg]
    """One that the library accepts, or one of some words."""

    name = "URL"

    def __init__(self, check: Callable[[str], str], *words: str) -> None:
        self._check = check
        self._words = words

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> str:
        text = str(value).strip()
        try:
            return text.lower() if text.lower() in self._words else self._check(text)
        except FarsealError as error:
            self.fail("".join([str(error), *(f", or {word}" for word in self._words)]), param, ctx)


_WAIT = TIME.within("0", LONGEST_TIME)
NODE_URL = Url(checked_url)
POOL_URL = Url(checked_pool)

memnode_option = click.option(
    "--memnode",
    type=Url(checked_url, EMBEDDED),
    multiple=True,
    help="A memory node: tcp://HOST:PORT or rdma://HOST:PORT. Repeatable.  [default: shm://, embedded]",
)
nic_keys_option = click.option(
    "--nic-keys", type=EXISTING_FILE, help="For a NIC that takes only wrapped keys."
)
credential_option = click.option(
    "--credential",
    type=EXISTING_FILE,
    help="The tenant's name and secret, for nodes that have a tenants file.",
)


def network_nodes(memnodes: tuple[str, ...]) -> tuple[str, ...]:
    if EMBEDDED in memnodes and len(memnodes) > 1:
        raise click.UsageError(f"--memnode {EMBEDDED} is the one embedded node, and cannot be one of several")
    if twice := next((url for url in memnodes if memnodes.count(url) > 1), None):
        raise click.UsageError(f"--memnode {twice} is given twice")
    return () if EMBEDDED in memnodes else memnodes


def _timeout_or_zero(_context: click.Context, _option: click.Parameter, value: int | None) -> int:
    if value == 0:
        raise click.UsageError(_TIMEOUT_TOO_SHORT)
    return value or 0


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
            "--freshness",
            type=click.Choice(("local", "tree"), case_sensitive=False),
            default="local",
            help="Keep pages' versions here, or in counter trees on the memory nodes.",
        ),
        option(
            "--tree-depth", type=click.IntRange(1, 4), help="Levels of nodes under each root.  [default: 2]"
        ),
        option("--tree-cache", type=SIZE, help="The trees' cache.  [default: 1/128 of --local]"),
        option(
            "--workers",
            type=click.IntRange(1, MOST_WORKERS),
            default=1,
            help="Threads that serve requests. The unikernel gets a core for each.",
        ),
        option(
            "--shed-after",
            type=_WAIT,
            default="200ms",
            help="Shed requests once their queue has been long for this time; 0 never does.",
        ),
        memnode_option,
        option("--pool", type=POOL_URL, help="Also use the memory nodes in this pool: etcd://HOST:PORT."),
        credential_option,
        option("--replicas", type=click.IntRange(1, MOST_REPLICAS), default=1, help="Copies of each page."),
        option(
            "--allocation",
            type=click.Choice(ALLOCATIONS, case_sensitive=False),
            help="How memory nodes hand out memory.  [default: onesided]",
        ),
        nic_keys_option,
        option("--memnode-size", type=SIZE, help="Size of the embedded memory node; with others, a cap."),
        option("--backing", type=file, help="Keep the memory node's pool in this new file."),
        option("--link-delay", type=_WAIT, default="0", help="Added wire delay, for experiments."),
        option(
            "--timeout",
            type=_WAIT,
            callback=_timeout_or_zero,
            help="How long a silent memory node is waited for.  [default: 5s; 60s for an only copy]",
        ),
        option("--stats", type=file, help="Write the counters to this file as JSON at exit."),
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_paging(**arguments: Any) -> Any:
            paging = PagingFlags(**{field.name: arguments.pop(field.name) for field in fields(PagingFlags)})
            paging.check()
            return command(paging=paging, **arguments)

        return with_options(with_paging, *options)

    return decorate
