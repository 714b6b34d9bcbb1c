"""The kernel's command line on a machine of its own, where no launcher tells it anything."""

import click

from farseal.errors import FarsealError
from farseal.guests.network import parse_peer
from farseal.memnode.daemon import credential_word
from farseal.paging import Paging

_ENGINES = ("auto", "aesni", "vaes", "none")
_FORMS = "tcp://IPV4:PORT or rdma://IPV4:PORT"


def paging_words(paging: Paging) -> list[str]:
    """For the options that were given. The kernel can read no credential file, so it gets the secret."""
    _check(paging)
    words = paging.replaced(credential=None).words("iso")
    return [*words, f"credential={credential_word(paging.credential)}"] if paging.credential else words


def _check(paging: Paging) -> None:
    if paging.crypto not in _ENGINES:
        raise click.UsageError(
            f"--crypto {paging.crypto} cannot be used with --iso; its engines are {', '.join(_ENGINES)}"
        )
    if not paging.memnodes:
        raise click.UsageError(f"--iso needs a --memnode at {_FORMS}")
    for url in paging.memnodes:
        _check_node(url)


def _check_node(url: str) -> None:
    scheme, _, address = url.partition("://")
    host, _, port = address.rpartition(":")
    if scheme not in ("tcp", "rdma") or port == "0":
        raise click.UsageError(f"--iso needs each node at {_FORMS}, not {url}")
    try:
        parse_peer(host)
    except FarsealError as error:
        raise click.UsageError(f"--iso needs each node at {_FORMS}, and {error}") from error
