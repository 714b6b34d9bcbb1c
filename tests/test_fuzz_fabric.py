"""In each seed, the first byte chooses what its fuzzer feeds."""

import base64
import json
import struct

import pytest

from fuzzing import fuzz
from helpers import SLOT
from memnodes import SECRET

pytestmark = pytest.mark.long

READ, WRITE, CONFIGURE, LOAD_KEY, LOAD_GCM_KEY, DROP_KEY = range(1, 7)
NO_CONTEXT = 0xFFFF


@pytest.mark.parametrize("end", ["node", "tenant"])
def test_no_input_breaks_either_end(end, tmp_path):
    fuzz(end, 10_000, tmp_path)


def posting(opcode, length=0, context=NO_CONTEXT, version=0):
    """The guest posts a WorkRequest on its first queue pair, and the RNIC takes three turns."""
    return (
        b"\3" + struct.pack("<QB?HI5QB7x", 1, opcode, True, context, 0, length, 0, 0, 1, version, 0) + b"\3"
    )


def test_no_guest_breaks_the_rnic(tmp_path):
    def paging(load):
        steps = [posting(load, 32), posting(READ, 100)]
        for opcode, version in [(WRITE, 1), (READ, 1), (READ, 2)]:
            steps += [posting(CONFIGURE, context=0, version=version), posting(opcode, SLOT, 0)]
        return b"".join([*steps, posting(DROP_KEY)])

    seeds = [part + paging(load) for part in (b"\0", b"\1") for load in (LOAD_KEY, LOAD_GCM_KEY)]
    packets = b"\2" + struct.pack("<BHBB", 1, 1900, 7, 5) * 6
    fuzz("rings", 4_000, tmp_path, [*seeds, packets])


def test_no_frame_breaks_the_kernels_roce(tmp_path):
    def answer(opcode, number, syndrome=0, length=0):
        return struct.pack("<4BH", 1, opcode, number, syndrome, length)

    # The reply to our call: its queue pair, our first packet's number, and the reads that it serves.
    reply = bytes(4) + b"\0\0\7" + bytes(5) + (2**24 - 21).to_bytes(3, "big") + b"\0\2"
    opening = b"\5\0" + bytes([2, 0x13, 9, 0, len(reply)]) + reply
    read, write = (struct.pack("<BBH", 0, choice, 600) for choice in (0, 1))
    responses = answer(0x0D, 0, 0, 256) + answer(0x0F, 2, 0, 88) + answer(0x0E, 1, 0, 256)
    refusals = answer(0x11, 4, 0x60) + answer(0x11, 4, 0x21) + b"\5\x1e"
    frame = bytes(12) + bytes.fromhex("0800 45000030 00004000 40110000 00000001 00000002 c00012b7 001c0000")
    ack = b"\4\x3a\0" + frame + bytes.fromhex("1100ffff 00000002 00fffff0 00000000")
    seeds = [opening + read + write + responses + refusals + ack + b"\7\x08\5\0", opening + b"\2\x15\x09\0\0"]
    fuzz("roce", 20_000, tmp_path, seeds)


def test_no_answer_of_etcds_breaks_a_pool(tmp_path):
    entry = json.dumps({"format": 1, "url": "tcp://node:7100", "free_bytes": 4096}).encode()
    answers = [
        (0, {"header": {}, "kvs": [{"value": base64.b64encode(entry).decode(), "lease": "7"}]}),
        (1, {"result": {"header": {}, "ID": "7", "TTL": "5"}}),
        (129, {"error": {"message": "etcdserver: no leader"}}),
    ]
    seeds = [bytes([choice]) + json.dumps(answer).encode() for choice, answer in answers]
    fuzz("etcd", 10_000, tmp_path, [*seeds, b"\2" + entry])


def test_typed_files_and_addresses_have_one_meaning(tmp_path):
    seeds = [
        f"\0format 1\n# NAME SECRET\nsearch {SECRET} 1.5 GiB\r\nlogs {SECRET * 2} 4096\n",
        f"\1\N{BYTE ORDER MARK}search {SECRET}\n",
        f"\2credential-id 0x3\ncredential {'a5:' * 40}\nimport-kek-id 5\nimport-kek {SECRET}\n",
        "\3tcp://node-1:7100/",
        "\3rdma://[fe80::1%eth0]:1",
        "\4etcd://one,two:7,[::1]:2379/rack",
    ]
    fuzz("typed", 4_000, tmp_path, [seed.encode() for seed in seeds], max_length=512)
