"""The loaded eBPF program's SM4, in every setting, against the standard's vectors and libgcrypt."""

import itertools
import random
import re

import cryptography_vectors
import pytest

from farseal.gateway import config, data_plane
from gateway_sites import require_gateway
from sm4_oracle import sm4

SETTINGS = list(itertools.product(config.BLOCKS, config.ROUNDS))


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
        keystream = b"".join(plane.apply_keystream(vector["KEY"], block, bytes(16)) for block in blocks)
        assert keystream == vector["CIPHERTEXT"]
    for vector in counted:
        assert plane.apply_keystream(vector["KEY"], vector["IV"], vector["PLAINTEXT"]) == vector["CIPHERTEXT"]


def test_it_agrees_with_libgcrypt(plane):
    generator = random.Random(1)
    for length in [*range(1, 260), 1023, 1024, 1025, 3072]:
        key, text = generator.randbytes(16), generator.randbytes(length)
        counter = generator.randbytes(12) + generator.randrange(1 << 31).to_bytes(4, "big")
        assert plane.apply_keystream(key, counter, text) == sm4(key, text, counter), length
