"""`farseal page`"""

import sys
from pathlib import Path

import click

from farseal.key_file import read_key
from farseal.page import SEALED_BYTES, open_sealed, seal
from farseal.paging import CIPHERS, ENGINES


def _number(text: str) -> int:
    value = int(text, 16 if text.strip().lower().startswith("0x") else 10)
    if not 0 <= value < 1 << 64:
        raise ValueError(f"{text} is not an unsigned 64-bit number")
    return value


@click.command()
@click.argument("action", type=click.Choice(["seal", "open"]))
@click.option("--key-file", type=click.Path(path_type=Path), required=True, help="The key in hex.")
@click.option("--page-id", type=_number, metavar="N", required=True, help="Decimal, or hex after 0x.")
@click.option("--version", type=_number, metavar="N", required=True, help="The write version.")
@click.option("--crypto", type=click.Choice(ENGINES, case_sensitive=False), default="auto", show_default=True)
@click.option(
    "--cipher", type=click.Choice(CIPHERS, case_sensitive=False), default=CIPHERS[0], show_default=True
)
def page(action: str, key_file: Path, page_id: int, version: int, crypto: str, cipher: str) -> None:
    """Seal or open one page, from standard input to standard output.

    \b
    Example:
      farseal page seal --key-file key.hex --page-id 7 --version 1 <page >sealed
    """
    convert = seal if action == "seal" else open_sealed
    key = read_key(key_file, cipher)
    sys.stdout.buffer.write(
        convert(key, page_id, version, sys.stdin.buffer.read(SEALED_BYTES + 1), crypto, cipher)
    )
    sys.stdout.buffer.flush()
