"""The loaded eBPF program's SM4 and GCM, in every setting, against the standards' vectors and libgcrypt."""

import itertools
import random
import re

import cryptography_vectors
import pytest

from farseal.gateway import config, data_plane
from gateway_sites import require_gateway
from sm4_oracle import sm4, sm4_gcm

SETTINGS = list(itertools.product(config.BLOCKS, config.ROUNDS))
FIRST_TEXT_BLOCK = (2).to_bytes(4, "big")


def vectors(mode):
    with cryptography_vectors.open_vector_file(
        f"ciphers/SM4/draft-ribose-cfrg-sm4-10-{mode}.txt", "r"
    ) as file:
        records = file.read().split("COUNT = ")[1:]
    return [
        {name: bytes.fromhex(value) for name, value in re.findall(r"^(\w+) = (\w+)", record, re.MULTILINE)}
        for record in records
    ]


@pytest.fixture(scope="module")
def machine():
    require_gateway()


@pytest.fixture(scope="module", params=SETTINGS, ids=lambda setting: "{}x{}".format(*setting))
def plane(request, machine):
    blocks, rounds = request.param
    settings = config.Config("test", "none", [], blocks=blocks, rounds=rounds)
    with data_plane.loaded(settings, data_plane.Wiring()) as loaded:
        yield loaded


def test_the_standards_vectors(plane):
    single, counted = vectors("ecb"), vectors("ctr")
    assert (len(single), len(counted)) == (4, 2)
    for vector in single:
        blocks = [vector["PLAINTEXT"][at : at + 16] for at in range(0, len(vector["PLAINTEXT"]), 16)]
        keystream = b"".join(plane.apply_cipher(vector["KEY"], block, bytes(16))[0] for block in blocks)
        assert keystream == vector["CIPHERTEXT"]
    for vector in counted:
        assert plane.apply_cipher(vector["KEY"], vector["IV"], vector["PLAINTEXT"])[0] == vector["CIPHERTEXT"]


def test_it_agrees_with_libgcrypt(plane):
    generator = random.Random(1)
    for length in [*range(1, 260), 1023, 1024, 1025, 3072]:
        key, text = generator.randbytes(16), generator.randbytes(length)
        counter = generator.randbytes(12) + generator.randrange(1 << 31).to_bytes(4, "big")
        assert plane.apply_cipher(key, counter, text)[0] == sm4(key, text, counter), length
        nonce, associated = counter[:12], generator.randbytes(length % 113)
        expected = sm4_gcm(key, nonce, text, associated)
        assert plane.apply_cipher(key, nonce + FIRST_TEXT_BLOCK, text, associated) == expected, length


def test_rfc_8998s_example(plane):
    key = bytes.fromhex("0123456789ABCDEFFEDCBA9876543210")
    nonce = bytes.fromhex("00001234567800000000ABCD")
    associated = bytes.fromhex("FEEDFACEDEADBEEFFEEDFACEDEADBEEFABADDAD2")
    text = bytes.fromhex("".join(16 * digit for digit in "ABCDEFEA"))
    ciphertext = bytes.fromhex(
        "17F399F08C67D5EE19D0DC9969C4BB7D5FD46FD3756489069157B282BB200735"
        "D82710CA5C22F0CCFA7CBF93D496AC15A56834CBCF98C397B4024A2691233B8D"
    )
    expected = ciphertext, bytes.fromhex("83DE3541E4C2B58177E065A9BF7B62EC")
    assert plane.apply_cipher(key, nonce + FIRST_TEXT_BLOCK, text, associated) == expected
    assert sm4_gcm(key, nonce, text, associated) == expected
