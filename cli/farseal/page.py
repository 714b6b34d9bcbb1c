"""Page format 1, one page at a time."""

import ctypes
from ctypes import c_bool, c_size_t, c_uint64

from farseal import native
from farseal.errors import FarsealError, IntegrityError

PAGE_BYTES = 4096
SEALED_BYTES = 4112


def seal(
    key: bytes, page_id: int, version: int, page: bytes, crypto: str = "auto", cipher: str = "xts-crc64"
) -> bytes:
    return _convert(key, page_id, version, page, crypto, cipher, sealing=True)


def open_sealed(
    key: bytes, page_id: int, version: int, sealed: bytes, crypto: str = "auto", cipher: str = "xts-crc64"
) -> bytes:
    return _convert(key, page_id, version, sealed, crypto, cipher, sealing=False)


def _convert(
    key: bytes, page_id: int, version: int, data: bytes, crypto: str, cipher: str, sealing: bool
) -> bytes:
    size, output_size = (PAGE_BYTES, SEALED_BYTES) if sealing else (SEALED_BYTES, PAGE_BYTES)
    if len(data) != size:
        given = len(data) if len(data) < size else "more"
        raise FarsealError(
            f"a {'page' if sealing else 'sealed page'} has {size} bytes, but the input has {given}"
        )
    if not (0 <= page_id < 1 << 64 and 0 <= version < 1 << 64):
        raise FarsealError("a page id and a version are unsigned 64-bit numbers")
    output = ctypes.create_string_buffer(output_size)
    result = native.library().farseal_page_convert(
        crypto.encode(),
        cipher.encode(),
        c_bool(sealing),
        key,
        c_size_t(len(key)),
        c_uint64(page_id),
        c_uint64(version),
        data,
        output,
    )
    if result < 0:
        raise native.last_error()
    if result == 0:
        raise IntegrityError(
            f"integrity check failed for page {page_id}, version {version}: "
            "it was altered, or sealed under another key, page id or version"
        )
    return output.raw
