"""NIST's XTS-AES vectors, through every engine.

XTS encrypts each block on its own, so a page that starts with a vector's plaintext seals to
something that starts with its ciphertext.
"""

import re
import struct
from dataclasses import dataclass

import cryptography_vectors
import pytest

from farseal.errors import FarsealError
from farseal.page import open_sealed, seal

PAGE_BYTES = 4096
BLOCK_BITS = 128
WHOLE_BLOCK_VECTORS_PER_FILE = 600


@dataclass(frozen=True)
class Vector:
    key: bytes
    tweak: bytes
    plaintext: bytes
    ciphertext: bytes


def whole_block_vectors(folder: str, key_bits: int) -> list[Vector]:
    path = f"ciphers/AES/XTS/{folder}/XTSGenAES{key_bits}.rsp"
    with cryptography_vectors.open_vector_file(path, "r") as file:
        records = file.read().split("COUNT = ")[1:]
    vectors = []
    for record in records:
        fields = dict(re.findall(r"^(\w+) = (\w+)", record, re.MULTILINE))
        if int(fields["DataUnitLen"]) % BLOCK_BITS != 0:
            continue
        if "i" in fields:
            tweak = bytes.fromhex(fields["i"])
        else:
            tweak = int(fields["DataUnitSeqNumber"]).to_bytes(16, "little")
        key, plaintext, ciphertext = (bytes.fromhex(fields[name]) for name in ("Key", "PT", "CT"))
        vectors.append(Vector(key, tweak, plaintext, ciphertext))
    return vectors


@pytest.fixture(params=["aesni", "vaes", "gcrypt", "rnic"])
def crypto(request: pytest.FixtureRequest) -> str:
    name: str = request.param
    try:
        seal(bytes(range(32)), 0, 0, bytes(PAGE_BYTES), name)
    except FarsealError as error:
        # A wrong engine refuses itself too, and that is a failure.
        if "this CPU" not in str(error) or "known-answer" in str(error):
            raise
        pytest.skip(str(error))
    return name


@pytest.mark.parametrize("key_bits", [128, 256])
@pytest.mark.parametrize("folder", ["tweak-128hexstr", "tweak-dataunitseqno"])
def test_nist_xts_vectors(crypto: str, folder: str, key_bits: int) -> None:
    vectors = whole_block_vectors(folder, key_bits)
    assert len(vectors) == WHOLE_BLOCK_VECTORS_PER_FILE
    for vector in vectors:
        page_id, version = struct.unpack("<QQ", vector.tweak)
        page = vector.plaintext.ljust(PAGE_BYTES, b"\0")
        sealed = seal(vector.key, page_id, version, page, crypto)
        assert sealed[: len(vector.plaintext)] == vector.ciphertext, vector
        assert open_sealed(vector.key, page_id, version, sealed, crypto) == page, vector
