"""--share: locks hold between a guest and the host's processes, and what they guard is never stale."""

import fcntl
import select
import shutil
import sqlite3
import struct
import subprocess
from contextlib import closing

import pytest

from guests import Booted
from helpers import run_farseal
from shared_folders import PythonGuest

RECORD = struct.Struct("hhqqi4x")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_bytes(bytes(100))


def is_free(lock, file, *where, kind=fcntl.LOCK_EX):
    try:
        lock(file, kind | fcntl.LOCK_NB, *where)
    except BlockingIOError:
        return False
    lock(file, fcntl.LOCK_UN, *where)
    return True


def test_locks_exclude_the_host():
    with PythonGuest("--share", "data") as guest, open("data/a", "r+b") as host:
        guest.do("f = os.open('data/a', os.O_RDWR); fcntl.flock(f, fcntl.LOCK_SH)")
        assert (is_free(fcntl.flock, host), is_free(fcntl.flock, host, kind=fcntl.LOCK_SH)) == (False, True)
        guest.do("fcntl.lockf(f, fcntl.LOCK_EX, 30, 10); fcntl.lockf(f, fcntl.LOCK_UN, 10, 20)")
        assert [is_free(fcntl.lockf, host, 1, byte) for byte in (9, 10, 20, 30, 40)] == [1, 0, 1, 0, 1]
        guest.do("os.close(os.open('data/a', os.O_RDONLY))")
        assert (is_free(fcntl.lockf, host), is_free(fcntl.flock, host)) == (True, False)

        # Two of the guest's owners share a range, which stays locked while either has it.
        reading = RECORD.pack(fcntl.F_RDLCK, 0, 0, 10, 0)
        guest.do(f"fcntl.fcntl(f, fcntl.F_OFD_SETLK, {reading}); fcntl.lockf(f, fcntl.LOCK_SH, 15, 5)")
        guest.do("fcntl.lockf(f, fcntl.LOCK_UN)")
        assert [is_free(fcntl.lockf, host, 1, byte) for byte in (9, 10)] == [False, True]
        guest.do("os.close(f); f = os.open('data/a', os.O_RDWR)")
        assert (is_free(fcntl.lockf, host), is_free(fcntl.flock, host)) == (True, True)

        # A read lock stays when a write lock joins it through another descriptor.
        guest.do("r = os.open('data/a', os.O_RDONLY); fcntl.lockf(r, fcntl.LOCK_SH, 5)")
        guest.do("fcntl.lockf(f, fcntl.LOCK_EX, 1, 2)")
        assert [is_free(fcntl.lockf, host, 1, byte) for byte in (1, 5)] == [False, True]
        assert [is_free(fcntl.lockf, host, 1, byte, kind=fcntl.LOCK_SH) for byte in (1, 2)] == [True, False]
        # Another mapping of the file does not keep a lock alive.
        guest.do("fcntl.flock(r, fcntl.LOCK_EX); m, n = (mmap.mmap(each, 0, prot=1) for each in (r, f))")
        guest.do("m.close(); os.close(r)")
        assert is_free(fcntl.flock, host)

        fcntl.lockf(host, fcntl.LOCK_EX, 3, 7)
        assert guest("fcntl.lockf(f, fcntl.LOCK_SH | fcntl.LOCK_NB)") in ("EAGAIN", "EWOULDBLOCK")
        found = RECORD.unpack(guest(f"fcntl.fcntl(f, fcntl.F_GETLK, {reading})"))
        assert found == (fcntl.F_WRLCK, 0, 7, 3, 0)
        guest.do("got = []; _thread.start_new_thread(lambda: got.append(fcntl.lockf(f, fcntl.LOCK_EX)), ())")
        assert guest("time.sleep(0.05); os.listdir('data'), got") == (["a"], [])
        fcntl.lockf(host, fcntl.LOCK_UN)
        guest.do("while not got: time.sleep(0.001)")
        assert not is_free(fcntl.lockf, host)
        guest.kill()
        assert is_free(fcntl.lockf, host)


def test_mapped_bytes_change_hands_with_a_lock():
    with (
        PythonGuest("--share", "data") as guest,
        open("data/a", "r+b", 0) as host,
        open("data/lock", "w") as other,
    ):
        guest.do("f = os.open('data/a', os.O_RDWR); m = mmap.mmap(f, 0); g = os.open('data/lock', os.O_RDWR)")
        for count, (lock, own, guests) in enumerate(
            [
                (fcntl.flock, host, "f"),
                (fcntl.lockf, host, "f"),
                (fcntl.flock, other, "g"),
                (fcntl.lockf, other, "g"),
            ]
        ):
            assert guest("m[0]") == 2 * count
            lock(own, fcntl.LOCK_EX)
            host.seek(0)
            host.write(bytes([2 * count + 1]))
            guest.start(f"fcntl.{lock.__name__}({guests}, fcntl.LOCK_EX); m[0] += 1; m[0]")
            assert not select.select([guest.process.stdout], [], [], 0.05)[0]
            lock(own, fcntl.LOCK_UN)
            assert guest.answer() == 2 * count + 2
            guest.do(f"fcntl.{lock.__name__}({guests}, fcntl.LOCK_UN)")
            host.seek(0)
            assert host.read(1)[0] == 2 * count + 2
        guest.do("fcntl.flock(g, fcntl.LOCK_EX); m[0] = 99; os.close(g)")
        host.seek(0)
        assert host.read(1)[0] == 99


def test_a_mapping_changes_locks_only_while_it_exists_and_takes_stores():
    shutil.copy(shutil.which("busybox"), "data/true")
    with PythonGuest("--share", "data") as guest, open("data/a", "r+b") as host:
        guest.do("from ctypes import CDLL, c_long; c = CDLL(None); c.mmap.restype = c_long")
        guest.do("f = os.open('data/a', os.O_RDWR); fcntl.lockf(f, fcntl.LOCK_SH, 1)")
        guest.do("page = c_long(c.mmap(None, 1, mmap.PROT_READ, mmap.MAP_SHARED, f, None))")
        assert is_free(fcntl.lockf, host, 1, 50)
        assert guest("c.mprotect(page, 1, mmap.PROT_READ | mmap.PROT_WRITE)") == 0
        guest.do("c.memset(page, 1, 1)")
        assert not is_free(fcntl.lockf, host, 1, 50, kind=fcntl.LOCK_SH)
        assert guest("c.munmap(page, 1), os.close(f)") == (0, None)

        # This mapping fails late, for want of a place: the flag is MAP_FIXED_NOREPLACE.
        guest.do("f, other = (os.open('data/a', os.O_RDWR) for _ in range(2)); fcntl.flock(f, fcntl.LOCK_EX)")
        assert (
            guest("c.mmap(c_long(id(c) & -4096), 1, mmap.PROT_READ, mmap.MAP_SHARED | 0x100000, f, None)")
            == -1
        )
        assert not is_free(fcntl.flock, host)
        guest.do("os.close(f)")
        assert is_free(fcntl.flock, host)

        # Linux would not start a program that the launcher had open for writing.
        guest.do("f = os.open('data/true', os.O_RDONLY); fcntl.lockf(f, fcntl.LOCK_SH)")
        guest.do("m = mmap.mmap(f, 0, prot=1)")
        subprocess.run(["data/true"], check=True)


def test_a_mapping_writes_only_what_was_stored(tmp_path):
    with PythonGuest("--share", "data") as guest, open("data/a", "ab", 0) as host:
        guest.do("f = os.open('data/a', os.O_RDWR); os.ftruncate(f, 200); m = mmap.mmap(f, 0)")
        assert guest("os.ftruncate(f, 100); m[0]") == 0
        host.write(b"a")
        assert guest("os.fstat(f).st_size, m[100:101]") == (101, b"a")
        host.write(b"bcd")
        guest.do("m[99:100] = b'X'; m[102:103] = b'C'; m.flush()")
    assert (tmp_path / "data/a").read_bytes()[99:] == b"XabCd"


def database(mode):
    connection = sqlite3.connect("data/bank.db", isolation_level=None, timeout=60)
    connection.execute(f"pragma journal_mode={mode}")
    connection.execute("create table if not exists t(x)")
    return closing(connection)


@pytest.mark.long
def test_two_guests_and_the_host_count_in_one_database(tmp_path):
    step = "insert into t select count(*) from t;"
    (tmp_path / "steps").write_text(f".timeout 60000\npragma synchronous=off;\n{step * 100}\n")
    options = ("--share", "data", "--file", "steps")
    with (
        database("delete") as host,
        Booted(options, "sqlite3", "data/bank.db", ".read steps") as reading,
        Booted(options, "sqlite3", "data/bank.db", "pragma mmap_size=1000000", ".read steps") as mapping,
    ):
        guests, own = (reading, mapping), 0
        while any(guest.process.poll() is None for guest in guests):
            host.execute(step)
            own += 1
            select.select([], [], [], 0.02)
        assert [(guest.process.returncode, guest.errors()) for guest in guests] == [(0, "")] * 2
        assert [row[0] for row in host.execute("select x from t order by rowid")] == list(range(200 + own))
        assert host.execute("pragma integrity_check").fetchall() == [("ok",)]


@pytest.mark.long
def test_a_wal_belongs_to_one_side_at_a_time():
    with database("wal") as host:
        host.execute("insert into t values(1)")
        result = run_farseal(
            "boot", "--share", "data", "--", "sqlite3", "data/bank.db", "insert into t values(0)"
        )
        assert result.returncode != 0
        assert b"/data/bank.db-shm cannot be mapped for writing" in result.stderr
        host.execute("insert into t values(2)")
    with Booted(("--share", "data"), "sqlite3", "data/bank.db") as guest:
        print("insert into t values(3); select sum(x) from t;", file=guest.process.stdin, flush=True)
        assert guest.read_line() == "6\n"
        with open("data/bank.db-shm", "rb") as index:  # each connection has a read lock on this byte
            assert not is_free(fcntl.lockf, index, 1, 128, kind=fcntl.LOCK_SH)
    with database("wal") as host:  # the guest has been killed
        assert host.execute("select sum(x) from t").fetchall() == [(6,)]
        assert host.execute("pragma integrity_check").fetchall() == [("ok",)]
