"""--share: where folders go, what lasts, and what stays out of reach."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess

import pytest

from farseal.errors import FarsealError
from farseal.guests.shares import parse_share, place_shares
from farseal.image import Image
from farseal.units import MIB
from guests import Booted, free_port
from helpers import STOPPED, program, run_farseal
from memnodes import wait_until
from shared_folders import PythonGuest
from test_conformance import assert_conforms, behaviours

BUSYBOX = shutil.which("busybox")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/inner").mkdir(parents=True)
    (tmp_path / "data/a").write_text("a")
    (tmp_path / "other").mkdir()


def placed(*shares, files=()):
    image = Image.of_program([BUSYBOX], files=files)
    return [(share.guest, share.read_only) for share in place_shares(image, [*map(parse_share, shares)])[1]]


def test_shares_go_where_files_would(tmp_path):
    assert placed("data/", "other:/far/away:ro") == [("/data", False), ("/far/away", True)]
    assert placed(f"{tmp_path}/data:ro") == [(f"{tmp_path}/data", True)]
    assert placed("data/inner", ".:ro") == [("/", True), ("/data/inner", False)]
    assert placed("data", files=["data/a"]) == [("/data", False)]


@pytest.mark.parametrize(
    ("shares", "files", "message"),
    [
        (["missing"], [], "cannot share missing: No such file"),
        (["data/a"], [], "takes a folder"),
        ([""], [], "is not PATH"),
        (["data:/x:rw"], [], "only :ro can follow"),
        (["data:/proc/x"], [], "has its own /proc"),
        (["data", "other:/data"], [], "would both go at /data"),
        (["data", "other:/data/missing"], [], "data/missing must be a folder"),
        (["data", "data/inner:ro"], [], "cannot be read-only"),
        (["data:rw"], [], "leave out :rw"),
        (["data", "data/inner:/again"], [], "at two places"),
        (["."], ["data/a:scratch"], "cannot be :scratch"),
        (["other:/data"], ["data/a"], "would hide the image's /data/a"),
        (["other:/data/a"], ["data/a"], "both a file and a folder"),
        (["/:/"], [], "would hide the guest's own"),
        ([f"data:/{number}" for number in range(65)], [], "64 shares at most"),
    ],
)
def test_a_bad_share_is_refused(shares, files, message):
    with pytest.raises(FarsealError, match=message):
        placed(*shares, files=files)


def test_a_share_takes_over_from_a_stored_images_data(tmp_path):
    (tmp_path / "image").write_bytes(Image.of_program([BUSYBOX], files=["data"]).pack())
    (tmp_path / "data/a").write_text("changed since")
    assert place_shares(Image.load(tmp_path / "image"), [parse_share("data")])[1][0].guest == "/data"


def test_the_kernels_files_cannot_be_shared():
    result = run_farseal("boot", "--share", "/proc:/host", "--", BUSYBOX, "true")
    assert result.returncode == 1
    assert b"cannot share /proc" in result.stderr


def test_an_iso_has_no_host_to_share():
    result = run_farseal("image", "--iso", "-o", "out", "--share", "data", "--", BUSYBOX)
    assert result.returncode == 2
    assert b"--share" in result.stderr


@pytest.mark.parametrize("cpus", [1, pytest.param(2, marks=[pytest.mark.long, pytest.mark.longest])])
def test_a_shared_folder_conforms(cpus, tmp_path):
    names = behaviours("files") + behaviours("mappings")
    names.remove("files.extended_attributes")
    options = ("--local", "2M", "--cpus", cpus, "--share", "other", "--env", "TMPDIR=/other")
    result = run_farseal("boot", *options, "--", program("conformance-static"), *names)
    assert_conforms(result, "static", names)
    assert (result.stderr, list((tmp_path / "other").iterdir())) == (b"", [])


def test_the_working_folder_joins_the_images_root(tmp_path):
    shutil.copy(BUSYBOX, "data/busybox")
    script = "echo kept >new; echo lost >/tmp/new; echo 1 >data/inner/b; cd data/inner/../..; echo *; pwd -P"
    script += "; exec data/busybox cat data/a"
    result = run_farseal("boot", "--share", ".", "--", BUSYBOX, "sh", "-c", script)
    assert (result.returncode, result.stderr) == (0, b"")
    names, folder, text = result.stdout.decode().splitlines()
    assert len(names.split()) == len(set(names.split()))
    assert {"data", "dev", "new", "other", "tmp"} < set(names.split())
    assert (folder, text, (tmp_path / "new").read_text()) == ("/", "a", "kept\n")


def test_the_guest_reaches_nothing_outside_and_changes_nothing_read_only(tmp_path):
    (tmp_path / "other/secret").write_text("secret")
    (tmp_path / "data/inner/absolute").symlink_to(tmp_path / "other/secret")
    (tmp_path / "data/inner/relative").symlink_to("../../other/secret")
    (tmp_path / "data/inner/passwords").symlink_to("/etc/passwd")
    os.mkfifo("data/inner/fifo")
    with PythonGuest("--share", "data:ro", "--share", "data/inner") as guest:
        for path in ("data/inner/absolute", "data/inner/relative", "data/../other/secret"):
            assert guest(f"open('{path}')") == "ENOENT"
        assert guest("open('data/inner/passwords').read() == open('/etc/passwd').read()")
        assert guest("open('data/inner/fifo')") == "EACCES"
        assert guest("os.setxattr('data/inner', 'user.x', b'')") in ("ENOTSUP", "EOPNOTSUPP")
        assert guest("os.mkfifo('data/inner/new')") == "EPERM"
        for change in (
            "open('data/a', 'a')",
            "open('data/b', 'x')",
            "os.unlink('data/a')",
            "os.utime('data')",
        ):
            assert guest(change) == "EROFS"
        assert guest("os.statvfs('data').f_flag & os.ST_RDONLY, os.access('data/a', os.W_OK)") == (1, False)
        assert guest("os.link('data/a', 'data/inner/b')") == "EXDEV"
        assert guest("open('/tmp/x', 'w'); os.rename('/tmp/x', 'data/inner/x')") == "EXDEV"
        assert guest("os.rmdir('data/inner')") == guest("os.rename('data', 'moved')") == "EBUSY"
        assert guest("open('data/inner/b', 'w'); os.chmod('data/inner/b', 0o4755)") == "EPERM"
        assert guest("os.chown('data/inner/b', 0, 0), sorted(os.listdir('data'))") == (None, ["a", "inner"])
        assert guest("os.chown('data/inner/b', 1, 1)") == "EPERM"
        wait_until(lambda: "cannot hold a socket or a FIFO" in guest.errors())
        guest.do("os.mkdir('data/inner/d'); os.chdir('data/inner/d')")
        os.mkdir("data/inner/moved")
        os.rename("data/inner/d", "data/inner/moved/d")
        assert guest("os.listdir('..'), os.getcwd()") == (["d"], "/data/inner/moved/d")
        guest.do("os.link('../../b', '../../twin'); held = open('../../b')")
        os.rename("data/inner/b", "other/b")
        assert guest("open('../../twin').read()") == ""
        os.rename("data/inner/moved/d", "other/d")
        assert guest("open('escaped', 'w')") == guest("open('../d/../secret')") == "ENOENT"


def test_long_paths_lead_through_links_and_inner_shares(tmp_path):
    deep = "/".join(["d"] * 60)
    (tmp_path / "data/inner" / deep).mkdir(parents=True)
    (tmp_path / "data/inner/d/d/d/link").symlink_to("../../../../inner/d/d")
    (tmp_path / "other/d/d").mkdir(parents=True)
    (tmp_path / "other/d/d/b").write_text("b")
    shares = ("--share", "data", "--share", f"other:/data/inner/{deep[:99]}")
    script = f"cd -P data/inner/d/d/d/link/d//./d/d/ && pwd && exec {BUSYBOX} cat /data/inner/{deep[:103]}/b"
    result = run_farseal("boot", *shares, "--", BUSYBOX, "sh", "-c", script)
    assert (result.stdout, result.stderr) == (b"/data/inner/d/d/d/d/d\nb", b"")


def test_an_unprivileged_launcher_with_few_descriptors(tmp_path):
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    prefix = ["sh", "-c", 'umask 077; ulimit -n 128; exec "$@"', "sh", *powerless]
    (tmp_path / "data/a").chmod(0)
    with PythonGuest("--share", "data", prefix=prefix) as guest:
        assert guest("open('data/a')") == "EACCES"
        guest.do("[open(f'data/inner/{n}', 'w').write('x') for n in range(300)]")
        assert guest("sum(entry.stat().st_size for entry in os.scandir('data/inner'))") == 300
        assert guest("os.write(2, b'unfinished'); [open(f'data/inner/{n}') for n in range(300)]") == "ENFILE"
        assert re.fullmatch("unfinished\nfarseal: .*ulimit -Hn`\n", guest.errors())
        # As git makes its objects: read-only, but open for writing.
        guest.do("os.umask(0); f = os.open('data/b', os.O_RDWR | os.O_CREAT, 0o444); os.ftruncate(f, 1)")
        guest.do("fcntl.lockf(f, fcntl.LOCK_EX); m = mmap.mmap(f, 1); m[0] = 120; m.close()")
    modes = [stat.S_IMODE(os.stat(path).st_mode) for path in ("data/inner/0", "data/b")]
    assert (modes, (tmp_path / "data/b").read_text()) == ([0o600, 0o444], "x")


@pytest.mark.long
def test_the_room_for_mapped_pages_is_counted_as_it_is_taken(tmp_path):
    os.truncate("data/a", 6 * MIB)
    with PythonGuest("--local", "16M", "--stats", "stats", "--share", "data") as guest:
        guest.do("m = mmap.mmap(os.open('data/a', os.O_RDONLY), 0, prot=1); m[: 2 << 20 : 4096]")
        shown = json.loads(
            run_farseal("top", guest.process.pid, "--json", "--count", 1, "--interval", "10ms").stdout
        )
        assert 2 * MIB <= shown["outside_bytes"] < 2.1 * MIB
        guest.start("m[::4096]; os._exit(0)")
        assert guest.process.wait(60) == 0
    counters = json.loads((tmp_path / "stats").read_text())
    assert 3.9 * MIB < counters["outside_bytes"] <= 4 * MIB
    assert counters["outside_bytes"] == counters["peak_outside_bytes"] == counters["outside_shared_bytes"]


def test_writes_and_stores_survive_the_death_of_qemu(tmp_path):
    with PythonGuest("--share", "data") as guest:
        guest.do("f = os.open('data/a', os.O_RDWR); os.write(f, b'written '); os.ftruncate(f, 20)")
        guest.do("m = mmap.mmap(f, 0); m[8:] = b'synced      '; os.fsync(f); m[15:] = b'later'")
        assert (tmp_path / "data/a").read_text().split()[:2] == ["written", "synced"]
        guest.do("os.write(2, b'unfinished')")
        os.kill(guest.qemu(), signal.SIGKILL)
        assert guest.process.wait(60) != 0
        assert guest.errors().startswith("unfinished\nfarseal: qemu-system-x86_64 was killed")
    assert (tmp_path / "data/a").read_text() == "written synced later"


@pytest.mark.long
@pytest.mark.longest
def test_stores_reach_the_host_unasked_while_the_program_waits_or_runs(tmp_path):
    os.truncate("data/a", 1 << 20)
    with PythonGuest("--share", "data") as guest:
        guest.do("m = mmap.mmap(os.open('data/a', os.O_RDWR), 0); m[::4096] = b'x' * 256")
        wait_until(lambda: (tmp_path / "data/a").read_bytes()[::4096] == b"x" * 256)
        assert guest("os.listdir('/proc/self/task')") == ["1"]
        guest.start("while True: m[0] = 121; None")
        wait_until(lambda: (tmp_path / "data/a").read_bytes()[0] == 121)


@pytest.mark.long
@pytest.mark.parametrize(
    ("ending", "status"),
    [("os._exit(3)", 3), ("os.abort()", 134), pytest.param("time.sleep(60)", 143, marks=pytest.mark.longest)],
)
def test_stores_are_written_however_the_program_ends(ending, status, tmp_path):
    with PythonGuest("--share", "data") as guest:
        guest.do("m = mmap.mmap(os.open('data/a', os.O_RDWR), 0); m[0] = 120")
        guest.start(ending)
        if status == 128 + signal.SIGTERM:
            guest.process.terminate()
        assert guest.process.wait(60) == status
    assert (tmp_path / "data/a").read_text() == "x"


@pytest.mark.long
def test_a_full_disk_is_never_met_in_silence():
    mount = 'mount -t tmpfs -o size=64k none other && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("this user may not mount a file system in a namespace")
    with PythonGuest("--share", "other", prefix=prefix) as guest:
        assert guest("f = os.open('other/a', os.O_RDWR | os.O_CREAT); os.write(f, bytes(100_000))") == 65536
        assert guest("os.write(f, b'x')") == "ENOSPC"
        guest.do("os.ftruncate(f, 1 << 20); m = mmap.mmap(f, 0); m[-1] = 1")
        assert guest("os.fsync(f)") == guest("m.flush()") == "ENOSPC"
        assert guest("m[-1]") == 1
        guest.start("os._exit(0)")
        assert guest.process.wait(60) == STOPPED
        assert "mapping of /other/a: the host's disk is full" in guest.errors()


@pytest.mark.long
def test_a_file_may_be_larger_than_all_of_the_guests_memory(tmp_path):
    far = 3 << 40 if os.pathconf(".", "PC_FILESIZEBITS") > 43 else 5 << 30
    pages = 20_000
    with PythonGuest("--local", "8M", "--memnode-size", "32M", "--share", "data") as guest:
        guest.do(f"f = os.open('data/big', os.O_RDWR | os.O_CREAT); os.pwrite(f, b'end', {far})")
        guest.do("m = mmap.mmap(f, 0)")
        guest.do(f"m[:{pages} << 12:4096] = bytes(n % 251 for n in range({pages}))")
        assert guest(f"m[-3:], m[:{pages} << 12:4096] == bytes(n % 251 for n in range({pages}))") == (
            b"end",
            True,
        )
        guest.do("m.close()")
        with open(tmp_path / "data/big", "rb") as file:
            assert file.read(pages << 12)[::4096] == bytes(n % 251 for n in range(pages))


@pytest.mark.long
def test_redis_finds_what_it_saved():
    def run(*commands):
        port = free_port()
        options = ("--share", "data", "--forward", f"tcp:{port}:6379")
        with Booted(options, "redis-server", "--dir", "data", "--protected-mode", "no") as redis:
            redis.read_until("Ready to accept connections")
            return subprocess.check_output(
                ["redis-cli", "-p", str(port)], input="\n".join(commands), text=True
            )

    assert run("set answer 42", "save").split() == ["OK", "OK"]
    assert run("get answer").split() == ["42"]


@pytest.mark.long
@pytest.mark.longest
@pytest.mark.parametrize("mapped", ["false", "true"])
def test_rocksdb_leaves_a_database_that_the_host_can_read(mapped):
    if not shutil.which("db_bench"):
        pytest.skip("needs Debian's rocksdb-tools")
    words = "--benchmarks=fillseq,compact,readrandom --num=20000 --reads=2000 --write_buffer_size=262144"
    words += f" --db=data/db --mmap_read={mapped} --mmap_write={mapped}"
    result = run_farseal("boot", "--cpus", "2", "--share", "data", "--", "db_bench", *words.split())
    assert (result.returncode, b"(2000 of 2000 found)" in result.stdout) == (0, True), result.stderr
    assert b"Keys in range: 20000" in subprocess.check_output(["ldb", "--db=data/db", "dump", "--count_only"])
