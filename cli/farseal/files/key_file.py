"""A key file: the key in hex, however an editor or a shell saved it."""

import string
from pathlib import Path

from farseal.errors import FarsealError
from farseal.files.text_file import read_lines

_LARGEST_FILE_BYTES = 4096
_DIGITS_FOR_AES_128 = {"xts-crc64": 64, "aes-gcm": 32}


def read_key(path: Path, cipher: str = "xts-crc64") -> bytes:
    """Error messages never quote the file's contents, which are secret."""
    digits = ""
    for number, line in enumerate(read_lines(path, "key file", _LARGEST_FILE_BYTES), start=1):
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
