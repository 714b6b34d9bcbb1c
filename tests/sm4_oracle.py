"""The gateway's wire format as docs/gateway.md gives it, on libgcrypt's SM4. It shares no code with ours."""

import ctypes
import ctypes.util
import hmac
import struct
from typing import NamedTuple

_SM4, _ECB, _CTR = 318, 1, 6
_gcrypt = ctypes.CDLL(ctypes.util.find_library("gcrypt"))
_gcrypt.gcry_check_version(None)


def sm4(key, text, counter_block=None):
    """ECB, or CTR if there is a counter."""
    handle, size = ctypes.c_void_p(), ctypes.c_size_t
    assert _gcrypt.gcry_cipher_open(ctypes.byref(handle), _SM4, _CTR if counter_block else _ECB, 0) == 0
    assert _gcrypt.gcry_cipher_setkey(handle, key, size(16)) == 0
    if counter_block:
        assert _gcrypt.gcry_cipher_setctr(handle, counter_block, size(16)) == 0
    result = ctypes.create_string_buffer(len(text))
    assert _gcrypt.gcry_cipher_encrypt(handle, result, size(len(text)), text, size(len(text))) == 0
    _gcrypt.gcry_cipher_close(handle)
    return result.raw


class Enc(NamedTuple):
    version: int
    protocol: int
    switch_id: int
    check: bytes
    salt: bytes
    counter: bytes
    text: bytes

    @classmethod
    def parse(cls, udp_payload):
        return cls(*struct.unpack_from("!BBH4s12s8s", udp_payload), udp_payload[28:])

    def start_key(self, secret, sender, receiver):
        extracted = hmac.digest(b"", secret, "sha256")
        info = f"farseal netsm4 1 {sender} {receiver} {self.switch_id}"
        derived = hmac.digest(extracted, info.encode() + b"\x01", "sha256")
        assert self.check == derived[16:20]
        return sm4(derived[:16], self.check + self.salt)

    def decrypt(self, secret, sender, receiver):
        return sm4(self.start_key(secret, sender, receiver), self.text, self.counter + bytes(8))
