"""The gateway's wire formats as docs/gateway.md gives them, on libgcrypt's SM4. No code is shared."""

import ctypes
import ctypes.util
import hmac
import struct
from typing import NamedTuple

_SM4, _ECB, _CTR, _GCM = 318, 1, 6, 9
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


def sm4_gcm(key, nonce, text, associated, decrypts=False):
    """Returns the other text, and the tag."""
    handle, size = ctypes.c_void_p(), ctypes.c_size_t
    assert _gcrypt.gcry_cipher_open(ctypes.byref(handle), _SM4, _GCM, 0) == 0
    assert _gcrypt.gcry_cipher_setkey(handle, key, size(16)) == 0
    assert _gcrypt.gcry_cipher_setiv(handle, nonce, size(12)) == 0
    assert _gcrypt.gcry_cipher_authenticate(handle, associated, size(len(associated))) == 0
    result, tag = ctypes.create_string_buffer(len(text)), ctypes.create_string_buffer(16)
    crypt = _gcrypt.gcry_cipher_decrypt if decrypts else _gcrypt.gcry_cipher_encrypt
    assert crypt(handle, result, size(len(text)), text, size(len(text))) == 0
    assert _gcrypt.gcry_cipher_gettag(handle, tag, size(16)) == 0
    _gcrypt.gcry_cipher_close(handle)
    return result.raw, tag.raw


def _direction_key_and_check(secret, version, sender, receiver, switch_id):
    info = f"farseal netsm4 {version} {sender} {receiver} {switch_id}"
    derived = hmac.digest(hmac.digest(b"", secret, "sha256"), info.encode() + b"\x01", "sha256")
    return derived[:16], derived[16:20]


def _associated(ip, added):
    start = added[:6] + bytes(2) + added[8:44]
    if ip[0] >> 4 == 4:
        return start + ip[:1] + bytes(3) + ip[4:8] + bytes(4) + ip[12:]
    return start + b"\x60" + bytes(7) + ip[8:]


class Enc(NamedTuple):
    version: int
    protocol: int
    switch_id: int
    check: bytes
    salt: bytes
    counter: bytes
    text: bytes
    tag: bytes = b""
    associated: bytes = b""

    @classmethod
    def parse(cls, frame):
        """An Ethernet frame with no VLAN tag."""
        udp = 14 + (4 * (frame[14] & 15) if frame[14] >> 4 == 4 else 40)
        ip, added = frame[14:udp], frame[udp:]
        fields = struct.unpack_from("!BBH4s12s8s", added, 8)
        if fields[0] == 1:
            return cls(*fields, added[36:])
        return cls(*fields, added[60:], added[44:60], _associated(ip, added))

    def start_key(self, secret, sender, receiver):
        key, check = _direction_key_and_check(secret, self.version, sender, receiver, self.switch_id)
        assert self.check == check
        return sm4(key, check + self.salt)

    def decrypt(self, secret, sender, receiver):
        key = self.start_key(secret, sender, receiver)
        if self.version == 1:
            return sm4(key, self.text, self.counter + bytes(8))
        text, tag = sm4_gcm(key, bytes(4) + self.counter, self.text, self.associated, decrypts=True)
        assert tag == self.tag
        return text


def sealed(frame, secret, sender, receiver, salt, number, proof):
    """An IPv4 frame with no options in wire format 2, under key 1. Its checksums are left to the caller."""
    key, check = _direction_key_and_check(secret, 2, sender, receiver, 1)
    text = frame[34:]
    ip = frame[14:16] + struct.pack("!H", 80 + len(text)) + frame[18:23] + b"\x11" + frame[24:34]
    added = struct.pack("!4HBBH", 50000, 4794, 60 + len(text), 0, 2, frame[23], 1)
    added += check + salt + struct.pack("!QQ", number, proof)
    text, tag = sm4_gcm(sm4(key, check + salt), struct.pack("!4xQ", number), text, _associated(ip, added))
    return frame[:14] + ip + added + tag + text
