"""A key file: the key in hex, however an editor or a shell saved it."""

import codecs
import string
from pathlib import Path

from farseal.errors import FarsealError

_LARGEST_FILE_BYTES = 4096
_DIGITS_FOR_AES_128 = {"xts-crc64": 64, "aes-gcm": 32}


def read_key(path: Path, cipher: str = "xts-crc64") -> bytes:
    """No message quotes the file, since it holds a secret."""
    try:
        with path.open("rb") as file:
            raw = file.read(_LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise FarsealError(f"cannot read the key file {path}: {error.strerror}") from error
    if len(raw) > _LARGEST_FILE_BYTES:
        raise FarsealError(f"{path} is too large to be a key file")

    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    digits = ""
    for number, line in enumerate(raw.decode(encoding, errors="replace").splitlines(), start=1):
        for word in line.lower().replace(":", " ").split():
            if not set(word.removeprefix("0x")) <= set(string.hexdigits):
                raise FarsealError(f"{path}, line {number}: a key file holds only hex digits")
            digits += word.removeprefix("0x")
    short = _DIGITS_FOR_AES_128[cipher]
    if len(digits) not in (short, 2 * short):
        raise FarsealError(
            f"{path} has {len(digits)} hex digits; {cipher} takes {short}, or {2 * short} for AES-256"
        )
    return bytes.fromhex(digits)
