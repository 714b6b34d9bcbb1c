"""A second implementation of a tenant, written from docs/protocol.md, with libgcrypt's AES-CMAC."""

import contextlib
import ctypes
import os
import socket
import struct

HELLO, CHALLENGE, PROOF, WELCOME, REFUSAL, ASK, GRANT, PING, STATUS, LEAVE, ATTACH = range(1, 12)
FROM_TENANT, FROM_NODE, TICKET, ANSWER = range(1, 5)
READ, WRITE, SEND = 1, 2, 3
DONE, BAD_REQUEST, ACCESS_ERROR = range(3)
NO_TAG = bytes(16)

_GCRYPT = ctypes.CDLL("libgcrypt.so.20")
_GCRYPT.gcry_check_version(None)
_CMAC_AES = 201


def cmac(key, data):
    handle, tag, size = ctypes.c_void_p(), ctypes.create_string_buffer(16), ctypes.c_size_t
    assert _GCRYPT.gcry_mac_open(ctypes.byref(handle), _CMAC_AES, 0, None) == 0
    assert _GCRYPT.gcry_mac_setkey(handle, key, size(len(key))) == 0
    _GCRYPT.gcry_mac_write(handle, data, size(len(data)))
    _GCRYPT.gcry_mac_read(handle, tag, ctypes.byref(size(16)))
    _GCRYPT.gcry_mac_close(handle)
    return tag.raw


def frame(kind, body, version=1):
    return b"FSMN" + struct.pack("<HBB", version, kind, len(body)) + body


def hello_body(name="", session=0, transfer_bytes=4112, channels=4, fabric=1):
    fields = (os.urandom(16), session, 10**9, transfer_bytes, channels, fabric, name.encode())
    return struct.pack("<16sQQIHH64s", *fields)


class RefusedError(Exception):
    pass


class Connection:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def receive(self, count):
        data = b""
        while len(data) < count:
            piece = self.socket.recv(count - len(data))
            if not piece:
                raise ConnectionResetError
            data += piece
        return data

    def receive_message(self):
        """Its type, body and tag."""
        header = self.receive(8)
        return header[6], self.receive(header[7]), self.receive(16)

    def until_closed(self):
        data = b""
        with contextlib.suppress(ConnectionResetError):
            while piece := self.socket.recv(65536):
                data += piece
        return data


class Channel(Connection):
    serial = 0

    def request(self, operation, key, address, length, data=b""):
        self.socket.sendall(struct.pack("<IIIIQ", operation, self.serial, key, length, address) + data)
        serial, outcome = struct.unpack("<II", self.receive(8))
        assert serial == self.serial
        self.serial += 1
        return outcome

    def read(self, key, address, length):
        assert self.request(READ, key, address, length) == DONE
        return self.receive(length)

    def write(self, key, address, data):
        assert self.request(WRITE, key, address, len(data), data) == DONE


class Session(Connection):
    def __init__(self, port, name="", secret=NO_TAG, before_proof=lambda: None, **hello):
        super().__init__(port)
        self.port = port
        self._sent = self._heard = self._tickets = 0
        try:
            self._greet(hello_body(name, **hello), secret, before_proof)
        except BaseException:
            self.socket.close()
            raise

    def _greet(self, hello, secret, before_proof):
        self.socket.sendall(frame(HELLO, hello) + NO_TAG)
        kind, challenge, _ = self.receive_message()
        if kind == REFUSAL:
            raise RefusedError(*struct.unpack("<Q", challenge))
        self._key = cmac(secret, b"farseal node 1\0\0" + hello + challenge)
        before_proof()
        welcome = self.exchange(PROOF, bytes(8), WELCOME)
        self.id, self.node, self.quota, self.transfer_bytes, self.channels = struct.unpack("<QQQII", welcome)

    def _tag(self, purpose, number, message):
        return cmac(self._key, struct.pack("<QQ", purpose, number) + message)

    def signed(self, kind, body):
        self._sent += 1
        return frame(kind, body) + self._tag(FROM_TENANT, self._sent - 1, frame(kind, body))

    def exchange(self, kind, body, expected):
        self.socket.sendall(self.signed(kind, body))
        kind, body, tag = self.receive_message()
        if kind == REFUSAL:
            raise RefusedError(*struct.unpack("<Q", body))
        assert (kind, tag) == (expected, self._tag(FROM_NODE, self._heard, frame(kind, body)))
        self._heard += 1
        return body

    def available(self):
        return struct.unpack("<QQ", self.exchange(PING, bytes(8), STATUS))[0]

    def ask(self, unit_bytes, units=1):
        """The address, bytes, key and shortage."""
        return struct.unpack("<QQII", self.exchange(ASK, struct.pack("<QQ", unit_bytes, units), GRANT))

    def leave(self):
        self.socket.sendall(self.signed(LEAVE, bytes(8)))
        assert self.until_closed() == b""

    def ticket(self, channel=0, session=None):
        self._tickets += 1
        attach = frame(ATTACH, struct.pack("<QII", session or self.id, channel, self._tickets))
        return attach + self._tag(TICKET, 0, attach)

    def channel(self, ticket=None):
        ticket = ticket or self.ticket()
        channel = Channel(self.port)
        channel.socket.sendall(ticket)
        assert channel.receive(16) == self._tag(ANSWER, 0, ticket[:-16])
        return channel
