"""`farseal page`"""

import contextlib
from pathlib import Path

import click

from farseal.command_line.options import Parsed
from farseal.errors import FarsealError
from farseal.files.key_file import read_key
from farseal.files.overwrites import refuse_output_onto_input
from farseal.page import SEALED_BYTES, open_sealed, seal
from farseal.paging import option_table

CIPHERS = option_table()["cipher"].choices
ENGINES = [name for name in option_table()["crypto"].choices if name != "none"]


def _parse_number(text: str) -> int:
    with contextlib.suppress(ValueError):
        if 0 <= (value := int(text, 16 if text.strip().lower().startswith("0x") else 10)) < 1 << 64:
            return value
    raise FarsealError(f"{text!r} is not an unsigned 64-bit number")


_NUMBER = Parsed("N", _parse_number)


@click.command()
@click.argument("action", type=click.Choice(["seal", "open"]))
@click.option("--key-file", type=click.Path(path_type=Path), required=True, help="The key in hex.")
@click.option("--page-id", type=_NUMBER, required=True, help="Decimal, or hex after 0x.")
@click.option("--version", type=_NUMBER, required=True, help="The write version.")
@click.option(
    "--crypto",
    type=click.Choice(ENGINES, case_sensitive=False),
    default="auto",
    show_default=True,
    help="The engine.",
)
@click.option(
    "--cipher",
    type=click.Choice(CIPHERS, case_sensitive=False),
    default=CIPHERS[0],
    show_default=True,
    help="The format.",
)
def page(action: str, key_file: Path, page_id: int, version: int, crypto: str, cipher: str) -> None:
    """Seal or open one page.

    It goes from standard input to standard output. A page has 4,096 bytes, and a sealed one 4,112.

    \b
    Example:
      openssl rand -hex 32 >key.hex; head -c 4096 /dev/urandom >page
      farseal page seal --key-file key.hex --page-id 7 --version 1 <page >sealed
      farseal page open --key-file key.hex --page-id 7 --version 1 <sealed | cmp - page
    """
    refuse_output_onto_input()
    convert = seal if action == "seal" else open_sealed
    key = read_key(key_file, cipher)
    with open(0, "rb", closefd=False) as source:  # sys.stdin is None if we were started without one
        data = source.read(SEALED_BYTES + 1)
    click.echo(convert(key, page_id, version, data, crypto, cipher), nl=False)
