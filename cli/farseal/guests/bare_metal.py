"""The kernel's command line on a machine of its own, where no launcher tells it anything."""

import click

from farseal.errors import FarsealError
from farseal.guests.network import parse_peer
from farseal.memnode.daemon import credential_word
from farseal.paging import Paging

_ENGINES = ("auto", "aesni", "vaes", "none")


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
    if len(paging.memnodes) != 1:
        raise click.UsageError("--iso needs exactly one --memnode tcp://IPV4:PORT")
    scheme, _, address = paging.memnodes[0].partition("://")
    host, _, port = address.rpartition(":")
    if scheme != "tcp" or port == "0":
        raise click.UsageError(f"--iso needs a node at tcp://IPV4:PORT, not {paging.memnodes[0]}")
    try:
        parse_peer(host)
    except FarsealError as error:
        raise click.UsageError(f"--iso needs a node at tcp://IPV4:PORT, and {error}") from error
