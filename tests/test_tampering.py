"""The memory node turns hostile. The tests play it, through the file that holds its pool."""

import json
import os
import subprocess
import zlib

import pytest

from farseal import native
from farseal.units import MIB
from helpers import PAGE, SLOT, STOPPED, pages
from helpers import program as built_program

pytestmark = pytest.mark.alone

LOCAL = MIB
DATA_PAGES = 1024
SEALING = [
    *(("linux", crypto) for crypto in ("auto", "vaes", "aesni", "gcrypt", "rnic")),
    *(("unikernel", crypto) for crypto in ("aesni", "rnic")),
]


def write_out(program, pool, generation):
    program.do("fill", generation)
    program.do("check", generation)  # a read waits for its page's write-back, and evicting does not
    program.do("evict", 20 * LOCAL // PAGE)  # a page can be protected while 16 times the cap comes in
    data = pool.read_bytes()
    return [data[start : start + SLOT] for start in range(0, len(data) - SLOT + 1, SLOT)]


def flip(slot, byte):
    return slot[:byte] + bytes([slot[byte] ^ 1]) + slot[byte + 1 :]


# Each takes the slot's older and newer contents, and another page's.
ATTACKS = {
    "flipped_bit": lambda old, new, other: flip(new, 1234),
    "flipped_trailer_bit": lambda old, new, other: flip(new, SLOT - 1),
    "swapped_page": lambda old, new, other: other,
    "older_version": lambda old, new, other: old,
    "splice": lambda old, new, other: old[:2048] + new[2048:],
    "zeroed_slot": lambda old, new, other: bytes(SLOT),
}


def overwrite_one_page(program, pool, attack):
    program.do("map", DATA_PAGES)
    old = write_out(program, pool, 1)
    new = write_out(program, pool, 2)
    rewritten = [index for index, slot in enumerate(new) if slot != old[index]]
    assert len(rewritten) >= DATA_PAGES
    victim, other = rewritten[len(rewritten) // 2], rewritten[len(rewritten) // 2 + 1]
    with pool.open("r+b") as file:
        file.seek(victim * SLOT)
        file.write(attack(old[victim], new[victim], new[other]))
    return victim


@pytest.mark.parametrize("attack", ATTACKS)
@pytest.mark.parametrize(("host", "crypto"), SEALING)
def test_tampering_stops_the_program(host, crypto, attack, tmp_path):
    pool, stats = tmp_path / "pool", tmp_path / "stats.json"
    with pages(
        host, local_bytes=LOCAL, crypto=crypto, memnode_bytes=8 * MIB, backing=pool, stats=stats
    ) as program:
        victim = overwrite_one_page(program, pool, ATTACKS[attack])
        message = program.last_words("check", 2)
    assert message.startswith("farseal: integrity check failed for the page at 0x")
    assert "shm://" in message
    assert f"offset {victim * SLOT}\n" in message
    assert json.loads(stats.read_text())["integrity_failures"] == 1


@pytest.mark.parametrize("attack", ["flipped_bit", "older_version"])
@pytest.mark.parametrize(("host", "crypto"), SEALING)
def test_aes_gcm_catches_it_too(host, crypto, attack, tmp_path):
    pool = tmp_path / "pool"
    with pages(
        host, local_bytes=LOCAL, crypto=crypto, cipher="aes-gcm", memnode_bytes=8 * MIB, backing=pool
    ) as program:
        victim = overwrite_one_page(program, pool, ATTACKS[attack])
        assert b"SECRET!!" not in pool.read_bytes()
        message = program.last_words("check", 2)
    assert message.startswith("farseal: integrity")
    assert f"offset {victim * SLOT}\n" in message


def test_a_backing_file_cut_short_is_named(tmp_path):
    options = ("--local", "1M", "--memnode-size", "8M", "--backing", tmp_path / "pool")
    command = [native.built("bin/farseal"), "boot", *options, "--", built_program("pages-unikernel")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdin.write(b"map 1024 0\nfill 1 0\n")
        process.stdin.flush()
        assert process.stdout.read(10) == b"done\ndone\n"
        os.truncate(tmp_path / "pool", 0)
        output, errors = process.communicate(b"check 1 0\n")
    assert (process.returncode, output) == (STOPPED, b"")
    assert b"backing file of memory node shm:// was cut short" in errors


@pytest.mark.parametrize(("host", "crypto"), SEALING)
def test_a_page_put_back_unchanged_is_accepted(host, crypto, tmp_path):
    pool = tmp_path / "pool"
    with pages(host, local_bytes=LOCAL, crypto=crypto, memnode_bytes=8 * MIB, backing=pool) as program:
        overwrite_one_page(program, pool, lambda old, new, other: new)
        program.do("check", 2)


@pytest.mark.parametrize(("host", "crypto"), SEALING)
def test_the_memory_node_sees_only_noise(host, crypto, tmp_path):
    pool = tmp_path / "pool"
    with pages(host, local_bytes=LOCAL, crypto=crypto, memnode_bytes=8 * MIB, backing=pool) as program:
        program.do("map", DATA_PAGES)
        # The same contents twice: not even that may show.
        first, _, second = (write_out(program, pool, generation) for generation in (1, 2, 1))
    rewritten = [(old, new) for old, new in zip(first, second, strict=True) if old != new and any(old)]
    assert len(rewritten) >= DATA_PAGES  # the unikernel has other pages there too, some written only once
    seen = b"".join(old + new for old, new in rewritten)
    assert b"SECRET!!" not in pool.read_bytes()
    assert len({seen[start : start + 16] for start in range(0, len(seen), 16)}) == len(seen) // 16
    assert len(zlib.compress(seen)) >= len(seen)


@pytest.mark.parametrize("host", ["linux", "unikernel"])
def test_without_crypto_the_search_does_find_plaintext(host, tmp_path):
    pool = tmp_path / "pool"
    with pages(host, local_bytes=LOCAL, crypto="none", memnode_bytes=8 * MIB, backing=pool) as program:
        program.do("map", DATA_PAGES)
        write_out(program, pool, 1)
    assert pool.read_bytes().count(b"SECRET!!") >= DATA_PAGES * PAGE // 16


def test_each_run_has_its_own_key(tmp_path):
    first_slots = []
    for pool in (tmp_path / "first", tmp_path / "second"):
        with pages("linux", local_bytes=LOCAL, memnode_bytes=8 * MIB, backing=pool) as program:
            program.do("map", DATA_PAGES)
            first_slots.append(set(write_out(program, pool, 1)[:DATA_PAGES]))
    assert not first_slots[0] & first_slots[1]
