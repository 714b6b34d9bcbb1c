"""The guest's own files end with it, and never in silence."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from helpers import run_farseal

BUSYBOX = shutil.which("busybox")

CHANGES = """
import errno, os
def refused(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return error.errno == errno.EROFS
open("/tmp/new", "w").write("new")
os.link("data/a", "/tmp/twin")
for flags in (os.O_WRONLY, os.O_RDWR, os.O_RDONLY | os.O_TRUNC, os.O_WRONLY | os.O_CREAT | os.O_APPEND):
    assert refused(os.open, "data/a", flags)
assert refused(os.open, "/tmp/twin", os.O_WRONLY)
assert refused(os.open, f"/proc/self/fd/{os.open('data/a', os.O_RDONLY)}", os.O_WRONLY)
assert refused(os.truncate, "data/b", 0) and refused(os.unlink, "data/b")
assert refused(os.rename, "/tmp/new", "data/c") and refused(os.rename, "data/c", "/tmp/old")
assert refused(os.unlink, "data/link") and refused(os.rename, "data", "/tmp/gone")
assert os.access("data", os.W_OK) and not os.access("data/unasked", os.W_OK)
print(*(open(f"data/{name}").read() for name in "abc"))
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    for name in ("a", "b", "c", "unasked"):
        (tmp_path / "data" / name).write_text(name)
    (tmp_path / "data/link").symlink_to("a")


def test_every_change_to_a_packed_file_is_refused_and_explained_once():
    result = run_farseal("boot", "--file", "data", "--", "/usr/bin/python3", "-c", CHANGES)
    assert (result.returncode, result.stdout) == (0, b"a b c\n"), result.stderr
    lines = result.stderr.decode().splitlines()
    assert [line.split()[1] for line in lines] == ["/data/a", "/data/b", "/data/c", "/data/link", "/data"]
    assert all("--share" in line and ":scratch" in line for line in lines)


def test_sqlite_cannot_commit_to_a_packed_database():
    with closing(sqlite3.connect("bank.db")) as database:
        database.execute("create table t(x)")
    result = run_farseal("boot", "--file", "bank.db", "--", "sqlite3", "bank.db", "insert into t values(42)")
    assert result.returncode != 0
    assert b"farseal: /bank.db is read-only" in result.stderr


def test_scratch_files_change_and_vanish_without_a_word(tmp_path):
    script = "echo 1 >data/a; echo 2 >data/new; echo 3 >/tmp/x; echo 4 >/dev/shm/x; read x <data/a; echo $x"
    result = run_farseal("boot", "--file", "data:scratch", "--", BUSYBOX, "sh", "-c", script)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"1\n", b"")
    assert (tmp_path / "data/a").read_text() == "a"


def test_a_scratch_working_folder_covers_new_files_and_not_the_guests_own_folders():
    script = "echo >new; echo >data/new; echo >/var/tmp/new"
    assert (
        run_farseal(
            "image", "-o", "image", "--file", ".:scratch", "--", BUSYBOX, "sh", "-c", script
        ).returncode
        == 0
    )
    result = run_farseal("boot", "image")
    assert (result.returncode, result.stderr.splitlines()[1:]) == (0, [b"farseal:   /var/tmp/new"])


def test_each_message_starts_a_line_and_leaves_none_empty():
    script = "echo >new; echo 2>/dev/null <data/a; printf unfinished >&2; exit 1"
    lines = run_farseal("boot", "--", BUSYBOX, "sh", "-c", script).stderr.decode().splitlines()
    assert [line.split()[:2] for line in lines] == [
        ["unfinished"],
        ["farseal:", "these"],
        ["farseal:", "/new"],
        ["farseal:", "the"],
        ["--file", "data/a"],
    ]
    errors = run_farseal("boot", "--", BUSYBOX, "sh", "-c", script.removeprefix("echo >new;")).stderr
    assert errors.startswith(b"unfinished\nfarseal: the guest lacks files")


@pytest.mark.parametrize(("ending", "status"), [("exit 3", 3), ("kill -KILL $$", 137)])
def test_written_files_are_named_at_the_end(ending, status):
    script = f": >data/empty; echo >data/new; for n in 1 2 3 4 5 6; do echo >/var/tmp/$n; done; {ending}"
    result = run_farseal("boot", "--file", "data", "--", BUSYBOX, "sh", "-c", script)
    assert result.returncode == status
    assert result.stderr.decode().splitlines()[-7:] == [
        "farseal: these files were written, and vanish with the guest; --share would keep them:",
        "farseal:   /data/empty",
        "farseal:   /data/new",
        *(f"farseal:   /var/tmp/{number}" for number in (1, 2, 3)),
        "farseal:   and 3 more",
    ]
