"""The kernel's command line on a machine of its own, where no launcher tells it anything."""

import codecs
import re
from collections.abc import Collection
from pathlib import Path

import click

from farseal.errors import FarsealError
from farseal.guests.network import parse_peer
from farseal.memnode.daemon import tenant_names
from farseal.paging import HOST_ONLY, PagingFlags

_ENGINES = ("auto", "aesni", "vaes", "none")
_SIZE_UNITS = {"g": 1 << 30, "m": 1 << 20, "k": 1 << 10, "": 1}
_TIME_UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_LARGEST_CREDENTIAL_BYTES = 1 << 20


def paging_words(paging: PagingFlags, given: Collection[str]) -> list[str]:
    """For the fields named in `given`. The kernel has its own defaults."""
    _check(paging)
    values = {
        "memnode": paging.memnode[0],
        "credential": _credential(paging.credential) if paging.credential else None,
        "local": _quantity(paging.local or 0, _SIZE_UNITS),
        "memnode_size": _quantity(paging.memnode_size or 0, _SIZE_UNITS),
        "timeout": _quantity(paging.timeout, _TIME_UNITS),
        "shed_after": _quantity(paging.shed_after, _TIME_UNITS),
        "fetch": paging.fetch[0],
        "crypto": paging.crypto[0],
        "cipher": paging.cipher,
        "prefetch": paging.prefetch,
        "workers": paging.workers,
        "freshness": paging.freshness,
        "tree_depth": paging.tree_depth,
        "tree_cache": _quantity(paging.tree_cache or 0, _SIZE_UNITS),
    }
    return [f"{name.replace('_', '-')}={value}" for name, value in values.items() if name in given]


def _check(paging: PagingFlags) -> None:
    for name in HOST_ONLY:
        if paging.replicas > 1 if name == "replicas" else getattr(paging, name):
            raise click.UsageError(f"--{name.replace('_', '-')} cannot be used with --iso: it needs a host")
    if paging.crypto[0] not in _ENGINES:
        raise click.UsageError(
            f"--crypto {paging.crypto[0]} cannot be used with --iso; its engines are {', '.join(_ENGINES)}"
        )
    if len(paging.memnode) != 1:
        raise click.UsageError("--iso needs exactly one --memnode tcp://IPV4:PORT")
    scheme, _, address = paging.memnode[0].partition("://")
    host, _, port = address.rpartition(":")
    if scheme != "tcp" or port == "0":
        raise click.UsageError(f"--iso needs a node at tcp://IPV4:PORT, not {paging.memnode[0]}")
    try:
        parse_peer(host)
    except FarsealError as error:
        raise click.UsageError(f"--iso needs a node at tcp://IPV4:PORT, and {error}") from error


def _quantity(amount: int, units: dict[str, int]) -> str:
    return next(f"{amount // size}{unit}" for unit, size in units.items() if amount % size == 0)


def _credential(path: Path) -> str:
    """NAME:SECRET. The library judges the file, but gives out no secret, so that is picked out here."""
    try:
        with path.open("rb") as file:
            raw = file.read(_LARGEST_CREDENTIAL_BYTES + 1)
    except OSError as error:
        raise FarsealError(f"cannot read the credential file {path}: {error.strerror}") from error
    if len(raw) > _LARGEST_CREDENTIAL_BYTES:
        raise FarsealError(f"{path} is too large to be a credential file")
    try:
        names = tenant_names(path, raw)
    except FarsealError as error:
        raise FarsealError(str(error).replace("tenants file", "credential file", 1)) from error
    if len(names) > 1:
        raise FarsealError(f"credential file {path}: a credential is one tenant's line, and no more")

    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    # Outside comments, all that the library lets through beyond ASCII is some kind of space.
    words = re.sub(r"#[^\r\n]*|[^\0-\x7f]", " ", raw.decode(encoding, errors="replace")).lower().split()
    name, secret, *_ = words[2:] if words[0] == "format" else words
    return f"{name}:{secret}"
