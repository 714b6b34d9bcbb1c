"""What the commands write: secrets stay private, a failure keeps the old file, and no input is replaced."""

import errno
import os
import shutil
import socket
import stat
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import pytest

from farseal import native
from farseal.errors import FarsealError
from farseal.files.output_file import replacing
from farseal.files.overwrites import File, refuse_overwrites
from farseal.node import ComputeNode
from farseal.paging import Paging
from farseal_loadgen import results, whole_file
from farseal_loadgen.udp import new_capture
from guests import Booted
from helpers import run_farseal
from in_process import run_here
from packed_images import BUSYBOX, write

ISO = ("--iso", "--memnode", "tcp://192.0.2.7:7100")
NODE = "--memnode tcp://127.0.0.1:PORT"


@pytest.fixture(autouse=True)
def in_a_public_folder(monkeypatch):
    """pytest's own are private."""
    mask = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        monkeypatch.chdir(folder)
        yield
    os.umask(mask)


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def image_mode(*words):
    run_here("image", "-o", "out", *words)
    return mode_of("out")


def deny_one_user(path):
    """An access list: the owner's rights, none for user 1, and reading for the group, the mask and others."""
    entries = [(1, 6, -1), (2, 0, 1), (4, 4, -1), (0x10, 4, -1), (0x20, 4, -1)]
    packed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, whole_file.ACCESS_LIST, packed)
    except OSError as error:
        pytest.skip(f"/tmp takes no access lists: {error.strerror}")


# Secrets


def test_an_image_of_public_files_is_public_unless_it_was_not():
    write("data/file")
    assert image_mode("--file", "data", "--", BUSYBOX) == 0o644
    os.chmod("out", 0o640)
    assert image_mode("--file", "data", "--", BUSYBOX) == 0o640


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("path", "mode", "words"),
    [
        ("top/data/file", 0o600, "--file top/data/file"),
        ("top/data/file", 0o640, "--file top"),
        ("top/data/file", 0o604, "--file link:/elsewhere"),
        ("top/data", 0o711, "--file top"),
        ("top", 0o700, "--file top/data/file"),
        ("top", 0o750, "--file link:/elsewhere"),
        ("app", 0o700, ""),
        ("app", 0o755, "--env TOKEN=value"),
    ],
)
def test_an_image_that_holds_a_secret_is_private(path, mode, words, exists, capsys):
    os.symlink(write("top/data/file"), "link")
    shutil.copy(BUSYBOX, "app")
    os.chmod(path, mode)
    if exists:
        write("out", mode=0o666)
    assert image_mode(*words.split(), "--", "./app") == 0o600
    assert "only you may read it" in capsys.readouterr().err


def test_a_file_that_one_user_is_denied_is_a_secret():
    deny_one_user(write("file"))
    assert image_mode("--file", "file", "--", BUSYBOX) == 0o600


def test_an_image_or_iso_made_from_a_private_image_is_private():
    write("top/file").parent.chmod(0o700)
    run_here("image", "-o", "first", "--file", "top/file", "--", BUSYBOX)
    assert image_mode("first") == 0o600
    os.unlink("out")
    assert image_mode(*ISO, "first") == 0o600


@pytest.mark.parametrize("words", ["--file key", "--env TOKEN=value"])
def test_a_secret_in_an_image_that_was_left_readable_is_noticed(words):
    write("key", mode=0o600)
    run_here("image", "-o", "first", *words.split(), "--", BUSYBOX)
    os.chmod("first", 0o644)
    assert image_mode("first") == 0o600


@pytest.mark.parametrize("private", [False, True])
def test_a_draft_is_never_more_readable_than_its_file_will_be(private, monkeypatch):
    write("out", "old", 0o644 if private else 0o600)
    modes, real_open = [], os.open

    def noting_open(path, flags, *more):
        descriptor = real_open(path, flags, *more)
        if flags & os.O_CREAT:
            modes.append(mode_of(descriptor))
        return descriptor

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", noting_open)
        with replacing(Path("out"), private) as file:
            file.write(b"new")
    assert (modes, mode_of("out"), Path("out").read_text()) == ([0o600], 0o600, "new")


def test_a_replaced_file_keeps_its_access_list():
    deny_one_user(write("out"))
    before = os.getxattr("out", whole_file.ACCESS_LIST)
    with replacing(Path("out")):
        pass
    assert os.getxattr("out", whole_file.ACCESS_LIST) == before


def test_results_keep_their_mode_and_a_capture_is_private():
    write("results.json", mode=0o600)
    results.write_data(Path(), {}, [], complete=True)
    with new_capture(write("capture")) as descriptor:
        os.write(descriptor, b"packet")
    assert (mode_of("results.json"), mode_of("results.csv"), mode_of("capture")) == (0o600, 0o644, 0o600)
    assert Path("capture").read_bytes()[24:] == b"packet"


def test_variables_reach_the_guest_and_leave_the_command_line(monkeypatch):
    monkeypatch.setenv("THIRD", "three")
    options = ("--env", "FIRST=one", "--env=SECOND=t=o", "--env", "THIRD")
    with Booted(options, BUSYBOX, "sh", "-c", 'echo "$FIRST $SECOND $THIRD"; exec sleep 60') as guest:
        assert guest.process.stdout.readline() == "one t=o three\n"
        shown = Path(f"/proc/{guest.process.pid}/cmdline").read_bytes()
    assert b"\0--env\0FIRST=***\0--env=SECOND=***\0--env\0THIRD\0--\0" in shown


def test_the_statistics_of_a_compute_node_do_not_replace_its_credential():
    write("credential", "kept")
    paging = Paging(1 << 20, credential=Path("credential"), stats=Path("credential"))
    with (
        pytest.raises(FarsealError, match="is the same file"),
        ComputeNode("linux", [BUSYBOX, "true"], paging),
    ):
        pass
    assert Path("credential").read_text() == "kept"


@pytest.mark.parametrize(("before", "after"), [(0o664, 0o600), (0o640, 0o640)])
def test_a_tenants_file_is_closed_to_others_before_it_gets_a_secret(before, after):
    write("tenants", "format 1\n", before)
    run_here("tenant", "alice", "--tenants", "tenants", "--credential", "credential")
    assert mode_of("tenants") == after


def test_a_backing_file_that_was_there_is_closed_to_others():
    write("pool")
    result = run_farseal("boot", "--backing", "pool", "--memnode-size", "4M", "--", BUSYBOX, "true")
    assert (result.returncode, mode_of("pool")) == (0, 0o600), result.stderr


# Failures


@pytest.fixture
def full_disk(monkeypatch):
    def refuse(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", refuse)


@pytest.mark.usefixtures("full_disk")
@pytest.mark.parametrize(
    "words",
    [
        "tenant alice --tenants file --credential credential",
        "boot --stats file -- busybox true",
        "image -o file -- busybox",
    ],
)
def test_a_failure_leaves_the_old_file_and_no_other(words):
    write("file", "format 1\n")
    with pytest.raises((FarsealError, OSError), match="No space left"):
        run_here(*words.split())
    assert (os.listdir(), Path("file").read_text()) == (["file"], "format 1\n")


# Files that cannot be renamed over

_WRITER = """
import os, sys, pathlib
from farseal.files.output_file import check_replaceable, replacing
os.seteuid(int(sys.argv[1]))
check_replaceable(path := pathlib.Path("folder/out"), "statistics")
with replacing(path, private=sys.argv[2] == "True") as file:
    file.write(b"new")
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount, and become another user")
@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("obstacle", ["mount", "sticky folder", "closed folder"])
def test_a_file_is_written_in_place_unless_it_is_private(obstacle, private):
    out = write("folder/out", "old and longer", 0o666)
    os.chmod("folder", 0o1777 if obstacle == "sticky folder" else 0o755)
    argv = [sys.executable, "-c", _WRITER, "0" if obstacle == "mount" else "65534", str(private)]
    if obstacle == "mount":
        if subprocess.run(["unshare", "--mount", "true"], check=False).returncode != 0:
            pytest.skip("this user cannot make a mount namespace")
        argv = ["unshare", "--mount", "sh", "-c", f'mount --bind {out} {out} && exec "$@"', "sh", *argv]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(argv, env=environment, capture_output=True, text=True, timeout=120, check=False)
    assert ("cannot write folder/out" in result.stderr, result.returncode) == (private, private), (
        result.stderr
    )
    assert (os.listdir("folder"), out.read_text()) == (["out"], "old and longer" if private else "new")


@pytest.mark.parametrize("opener", [tempfile.TemporaryFile, tempfile.NamedTemporaryFile])
def test_the_holder_of_a_descriptor_gets_what_is_written_to_its_name(opener):
    with opener(dir=".") as held:
        os.write(held.fileno(), b"old")
        path = Path(f"/dev/fd/{held.fileno()}")
        with pytest.raises(ZeroDivisionError), replacing(path) as file:
            file.write(b"lost") / 0
        assert path.read_bytes() == b"old"
        with replacing(path) as file:
            file.write(b"new and longer")
        assert os.pread(held.fileno(), 99, 0) == b"new and longer"
    assert os.listdir() == []


def test_a_file_with_no_name_gets_no_secret():
    with (
        tempfile.TemporaryFile(dir=".") as held,
        pytest.raises(FarsealError, match="it has no name"),
        replacing(Path(f"/dev/fd/{held.fileno()}"), private=True),
    ):
        pass


# Inputs


def test_the_parameters_of_a_users_own_command_are_not_ours():
    @click.command()
    @click.option("--output", type=click.File("w"))
    @click.option("--stats", is_flag=True)
    def theirs(**_):
        refuse_overwrites(inputs=["input"])
        refuse_overwrites([File("ours", "input")], ["input"])

    with pytest.raises(FarsealError, match="ours is the same file as the input"):
        theirs.main(["--output", "theirs", "--stats"], standalone_mode=False)


@pytest.mark.parametrize("alias", ["in.fvecs", "data/../in.fvecs", "symbolic", "hard"])
@pytest.mark.parametrize(
    "words",
    [
        "image -o ALIAS -- ./in.fvecs",
        "image -o ALIAS --file in.fvecs -- busybox",
        "image -o ALIAS --file data -- busybox",
        "image -o ALIAS in.fvecs",
        "image -o ALIAS --iso --memnode tcp://192.0.2.7:7100 --credential in.fvecs -- busybox",
        "boot --stats ALIAS -- ./in.fvecs",
        "boot --stats ALIAS --file data -- busybox true",
        "boot --backing ALIAS --memnode-size 4M --file in.fvecs -- busybox true",
        f"boot --stats ALIAS {NODE} --credential in.fvecs -- busybox true",
        f"serve array --listen udp://127.0.0.1:0 --stats ALIAS {NODE} --nic-keys in.fvecs",
        "serve array --listen smt://127.0.0.1:0 --stats ALIAS --identity in.fvecs",
        "sweep --app faiss --stats ALIAS --vectors in.fvecs",
        "load udp://127.0.0.1:PORT --app faiss --rate 1 --pcap ALIAS --queries in.fvecs",
        "load udp://127.0.0.1:PORT --app faiss --rate 1 --out data --queries in.fvecs",
        "load udp://127.0.0.1:PORT --app echo --rate 1 --out data --pcap ALIAS",
        "memnode --listen tcp://127.0.0.1:0 --size 4M --backing ALIAS --tenants in.fvecs",
    ],
)
def test_an_output_never_replaces_an_input(words, alias):
    original = write("in.fvecs", f"#!{BUSYBOX}\n", 0o755).read_bytes()
    os.mkdir("data")
    os.link("in.fvecs", "data/results.csv")
    os.link("in.fvecs", "hard")
    os.symlink("in.fvecs", "symbolic")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))  # these are where a command that was not refused would go
        port = (udp if words.startswith("load udp:") else tcp).getsockname()[1]
        with pytest.raises(FarsealError, match="is the same file as"):
            run_here(*words.replace("ALIAS", alias).replace("PORT", str(port)).split())
    assert Path(alias).read_bytes() == original


@pytest.mark.parametrize(
    "line",
    [
        "run --stats file -- ./file",
        "run --stats file -- cat ./file",
        "run --stats file -- dd if=file",
        "boot --stats file -- busybox cat <file",
        "boot --stats file -- busybox true >>file",
        "boot --stats new --backing ./new --memnode-size 4M -- busybox true",
        "page seal --key-file key --page-id 1 --version 1 <file 1<>file",
        "page seal --key-file key --page-id 1 --version 1 <file >>key",
    ],
)
def test_nor_a_programs_file_a_stream_or_another_output(line):
    files = {"file": 4096 * "x", "key": 64 * "1"}
    for name, text in files.items():
        write(name, text, 0o755)
    command = ["sh", "-c", f'exec "$0" {line}', native.built("bin/farseal")]
    result = subprocess.run(command, capture_output=True, timeout=120, check=False)
    assert result.returncode == 1
    assert b"is the same file as" in result.stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == files
