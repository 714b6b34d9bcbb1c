"""`farseal page`"""

import functools
import hashlib

import pytest

from farseal.commands.page import ENGINES
from farseal.errors import FarsealError
from farseal.files.key_file import read_key
from helpers import require_engine, run_farseal

KEY = bytes(range(32))
PAGE = bytes(range(256)) * 16
# For page id 0x1000, from OpenSSL and libgcrypt.
SEALED_SHA256 = {
    0: "0218e5f6ac3fcdf28a47bb113a44fb76c15e4bf71ec25f82e91ba2fbf268c3cf",
    1: "d4009a2cb6e60894d5eb940362cfd94751fe547742e0d71666d481800799467c",
}


@pytest.fixture
def page(tmp_path):
    (tmp_path / "key").write_text(KEY.hex() + "\n")

    def run(action, data, page_id="4096", version=1, crypto="auto", cipher="xts-crc64"):
        options = (
            "--key-file",
            tmp_path / "key",
            "--page-id",
            page_id,
            "--version",
            version,
            "--crypto",
            crypto,
        )
        return run_farseal("page", action, *options, "--cipher", cipher, input=data)

    return run


@pytest.mark.parametrize("crypto", ENGINES)
def test_each_engine_makes_the_known_bytes_and_checks_them(page, crypto):
    require_engine(crypto)
    for version, digest in SEALED_SHA256.items():
        sealed = page("seal", PAGE, version=version, crypto=crypto).stdout
        assert hashlib.sha256(sealed).hexdigest() == digest
    assert page("open", sealed, page_id="0x1000", crypto=crypto).stdout == PAGE
    stale = page("open", sealed, version=2, crypto=crypto)
    assert (stale.returncode, stale.stdout) == (1, b"")
    assert stale.stderr.startswith(b"farseal: integrity")


@pytest.mark.parametrize(
    ("action", "size"), [("seal", 0), ("seal", 4095), ("seal", 4112), ("open", 4096), ("open", 9000)]
)
def test_input_of_the_wrong_size_is_refused(page, action, size):
    result = page(action, bytes(size))
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"but the input has" in result.stderr


@pytest.mark.parametrize("page_id", ["-1", str(1 << 64), "seven"])
def test_a_bad_number_is_a_usage_error(page, page_id):
    assert page("seal", PAGE, page_id=page_id).returncode == 2


@pytest.mark.parametrize("crypto", ENGINES)
def test_aes_gcm_makes_its_known_bytes(page, crypto, tmp_path):
    require_engine(crypto)
    (tmp_path / "key").write_text(KEY[:16].hex())
    gcm = functools.partial(page, crypto=crypto, cipher="aes-gcm")
    sealed = gcm("seal", PAGE).stdout
    # From libgcrypt and OpenSSL.
    assert (
        hashlib.sha256(sealed).hexdigest()
        == "4e182d7296163f86bf001318504865103f387770d06bf5c2a8b05968a2809e84"
    )
    assert gcm("open", sealed).stdout == PAGE
    assert b"integrity" in gcm("open", sealed, version=2).stderr
    assert b"nonce" in gcm("seal", PAGE, page_id=1 << 40).stderr


def test_a_key_with_equal_halves_is_refused(page, tmp_path):
    (tmp_path / "key").write_text("00" * 32)
    assert b"halves" in page("seal", PAGE).stderr


@pytest.mark.parametrize(
    "saved",
    [
        KEY.hex().upper().encode(),
        f"  0x{KEY.hex()} \r\n\r\n".encode("utf-8-sig"),
        f"{KEY.hex()}\r\n".encode("utf-16"),
        f"\ufeff{KEY.hex()}".encode("utf-8-sig"),
        f"{KEY[:30].hex()}\n{KEY[30:].hex()}\n".encode(),
        KEY.hex(" ").encode(),
        KEY.hex(":").encode(),
    ],
)
def test_a_key_file_may_be_saved_in_many_ways(saved, tmp_path):
    (tmp_path / "key").write_bytes(saved)
    assert read_key(tmp_path / "key") == KEY


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"", "0 hex digits"),
        (KEY.hex()[:-1].encode(), "63 hex digits"),
        (b"00\nkey\n", "line 2"),
        (b"0" * 5000, "too large"),
    ],
)
def test_a_bad_key_file_names_the_cause(saved, cause, tmp_path):
    (tmp_path / "key").write_bytes(saved)
    with pytest.raises(FarsealError, match=cause):
        read_key(tmp_path / "key")
