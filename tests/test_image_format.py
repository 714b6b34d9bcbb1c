"""The bytes of an image, and the file that they go to."""

import contextlib
import os
import shutil
import stat
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farseal import native
from farseal.errors import FarsealError
from farseal.files.output_file import replacing
from farseal.image import Image, kernel
from farseal.packing import payload
from helpers import PAGE, require_feature, run_farseal
from packed_images import BUSYBOX, busybox_with, flagged, format_1, format_2, in_an_empty_folder, make, write  # noqa: F401

# Formats


def test_format_3_is_as_documented():
    os.utime(write("data/in.txt", "text"), (7, 7))
    os.symlink("in.txt", "data/link")
    shutil.copy(BUSYBOX, "app")
    packed = Image.of_program(["./app", "", "-v"], ["A=b"], ["data", "data/in.txt:scratch"]).pack()
    assert packed[32:40] == b"FARSEAL\0"
    (start,) = struct.unpack_from("<I", packed, 40)
    data = packed[start:]
    magic, version, crc, argc, envc, strings_bytes, table, count, size = struct.unpack_from("<8s4I4Q", data)
    assert (magic, version, crc, size) == (b"FARSEAL\0", 3, zlib.crc32(data[16:]), len(data))
    assert (argc, envc, data[56 : 56 + strings_bytes]) == (3, 1, b"/app\0/\0./app\0\0-v\0A=b\0")
    assert start % PAGE == size % PAGE == table % 8 == 0

    found, all_flags = {}, []
    for path_at, at, length, modified, path_bytes, mode, flags in struct.iter_unpack(
        "<3QqIHH", data[table : table + 40 * count]
    ):
        found[data[path_at : path_at + path_bytes]] = (stat.S_IFMT(mode), data[at : at + length], modified)
        all_flags.append(flags)
        if stat.S_ISREG(mode):
            assert at % PAGE == 0
            assert data[at + length :][: -length % PAGE] == bytes(-length % PAGE)
    assert list(found) == [b"/app", b"/data", b"/data/in.txt", b"/data/link"]
    assert all_flags == [0, 1, 2, 1]
    assert found[b"/app"] == (stat.S_IFREG, Path("app").read_bytes(), 0)
    assert found[b"/data"][:2] == (stat.S_IFDIR, b"")
    assert found[b"/data/in.txt"] == (stat.S_IFREG, b"text", 7)
    assert found[b"/data/link"][:2] == (stat.S_IFLNK, b"in.txt")


def test_an_image_loads_as_it_was_packed():
    write("in.txt", "text")
    image = Image.of_program(["sort", "in.txt"], ["LANG=C.UTF-8"], ["in.txt"])
    Path("image").write_bytes(image.pack())
    assert Image.load(Path("image")) == image
    assert Image.load(Path("image")).pack() == image.pack()


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("busybox", "/busybox"),
        ("../bin/busybox", "/bin/busybox"),
        ("/tmp/busybox", "/tmp/busybox"),
        ("/dev/shm/busybox", "/program"),
    ],
)
def test_format_1_is_migrated(name, place):
    program = Path(BUSYBOX).read_bytes()
    Path("old").write_bytes(format_1(program, [name, "env"], ["A=b"]))
    assert Image.load(Path("old")) == Image(program, (name, "env"), ("A=b",))
    make("-o", "new", "old")
    assert Path("new").read_bytes().startswith(kernel() + b"FARSEAL\0\x03\0\0\0")
    new = Image.load(Path("new"))
    assert (new.program, new.argv, new.environment, new.path) == (program, (name, "env"), ("A=b",), place)


def older_entries():
    return [
        ("/bin", stat.S_IFDIR | 0o755, b"", 0),
        ("/bin/busybox", stat.S_IFREG | 0o755, Path(BUSYBOX).read_bytes(), 0),
        ("/data", stat.S_IFDIR | 0o750, b"", 5),
        ("/data/link", stat.S_IFLNK | 0o777, b"old", 6),
        ("/data/old", stat.S_IFREG | 0o640, b"one\n", -7),
    ]


def test_format_2_is_migrated_whole():
    Path("old").write_bytes(format_2("/bin/busybox", ["busybox", "", "env"], ["A=b"], older_entries()))
    make("-o", "new", "old")
    assert Path("new").read_bytes().startswith(kernel() + b"FARSEAL\0\x03\0\0\0")
    for image in map(Image.load, (Path("old"), Path("new"))):
        assert (image.path, image.argv, image.environment) == (
            "/bin/busybox",
            ("busybox", "", "env"),
            ("A=b",),
        )
        assert image.working_folder == "/"
        assert image.entries() == [(*entry, 0) for entry in older_entries()]


def test_the_files_of_format_2_stay_writable_beside_those_that_are_added():
    script = "echo two >>/data/link; exec cat /data/old /data/new"
    Path("old").write_bytes(format_2("/bin/busybox", ["sh", "-c", script], [], older_entries()))
    write("data/new", "three\n")
    assert flagged(Image.load(Path("old")).with_files(["data/new"])) == {"/data/new": payload.PROTECTED}
    result = run_farseal("boot", "--file", "data/new", "old")
    assert (result.returncode, result.stdout) == (0, b"one\ntwo\nthree\n"), result.stderr


def test_format_2_has_no_flags():
    Path("old").write_bytes(format_2("/app", ["app"], [], [("/app", stat.S_IFREG | 1 << 16, b"code", 0)]))
    with pytest.raises(FarsealError, match="damaged"):
        Image.load(Path("old"))


def test_a_damaged_format_1_image_is_refused():
    whole = format_1(b"code", ["app"], [])
    for data in (whole[:-1], whole[:-1] + b"\1", whole[: PAGE + 20]):
        Path("old").write_bytes(data)
        with pytest.raises(FarsealError, match="damaged"):
            Image.load(Path("old"))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.integers(16, 220), st.integers(0, 255), min_size=1, max_size=3))
def test_any_damage_under_a_good_checksum_is_harmless_or_a_clear_error(changes):
    link = payload.Entry("/link", stat.S_IFLNK | 0o777, b"bin/app")
    data = bytearray(b"".join(Image(b"code", ("bin/app",), ("A=b",), files=(link,)).payload_pieces()))
    for offset, value in changes.items():
        data[offset] = value
    struct.pack_into("<I", data, 12, zlib.crc32(data[16:]))
    with contextlib.suppress(FarsealError):
        payload.unpack(memoryview(data), "image")


@pytest.mark.parametrize(
    ("word", "cause"), [("a\0b", "zero byte"), ("x" * (1 << 20), "1 MiB")], ids=["zero", "long"]
)
def test_an_argument_that_cannot_be_stored_is_refused(word, cause):
    with pytest.raises(FarsealError, match=cause):
        Image(b"code", ("app", word)).pack()


@pytest.mark.parametrize(
    "entry",
    [
        payload.Entry("/link", stat.S_IFLNK, b""),
        payload.Entry("/link", stat.S_IFLNK, b"a\0b"),
        payload.Entry("/link", stat.S_IFLNK, b"a/" * 2048),
        payload.Entry("/folder", stat.S_IFDIR, b"data"),
        payload.Entry("/" + "9" * 256, stat.S_IFREG),
        payload.Entry("/file", stat.S_IFREG, flags=3),
        payload.Entry("/file", stat.S_IFREG, flags=4),
    ],
    ids=[
        "empty target",
        "zero byte",
        "long target",
        "folder with data",
        "long name",
        "both flags",
        "new flag",
    ],
)
def test_an_entry_that_no_file_system_could_hold_is_refused(entry):
    data = b"".join(Image(b"code", ("app",), files=(entry,)).payload_pieces())
    with pytest.raises(FarsealError, match="damaged"):
        payload.unpack(memoryview(data), "image")


@pytest.mark.parametrize(
    ("read", "start", "cause"),
    [
        (Image.load, b"", "not a Farseal image"),
        (Image.load, bytes(0x8001) + b"CD001", "is an ISO"),
        (Image.load, format_1(b"code", ["app"], []), "an image can have 1.75 GiB"),
        (lambda path: Image.of_program([f"./{path}"]), b"", "not an ELF program"),
        (lambda path: Image.of_program([f"./{path}"]), b"\x7fELF", "a program can have 1 GiB"),
    ],
    ids=["no image", "ISO", "image", "no program", "program"],
)
def test_a_vast_file_is_refused_by_its_start_and_size(read, start, cause):
    Path("vast").write_bytes(start)
    os.truncate("vast", payload.LARGEST_BYTES + 2 * PAGE)
    with pytest.raises(FarsealError, match=cause):
        read(Path("vast"))
    os.unlink("vast")


# The same bytes each time


def test_the_folder_the_order_and_the_time_of_a_checkout_leave_no_trace(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1000")
    images = []
    for folder, names, date in (("first", "abc", 2000), ("second", "cba", 3000)):
        for name in names:
            os.utime(write(f"{folder}/data/{name}", name), (date, date))
        shutil.copy("/usr/bin/sort", folder)
        with monkeypatch.context() as inside:
            inside.chdir(folder)
            images.append(Image.of_program(["./sort"], files=["data"]).pack())
    assert images[0] == images[1]


def test_a_bad_source_date_is_refused(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "yesterday")
    with pytest.raises(FarsealError, match="SOURCE_DATE_EPOCH"):
        busybox_with()


def test_the_recipes_make_the_same_images_each_time():
    require_feature("rocksdb")
    require_feature("faiss")
    build = native.built("bin").parent
    for folder in ("first", "second"):
        subprocess.run([Path(__file__).parents[1] / "images/build.sh", build, folder], check=True)
    assert sorted(os.listdir("first")) == ["array.img", "faiss.img", "rocksdb.img"]
    for path in Path("first").iterdir():
        assert path.read_bytes() == Path("second", path.name).read_bytes()
        assert Image.load(path).argv == (f"./{path.stem}-unikernel", "--size", str(280 << 20), "--seed", "1")


# The output file


def test_a_failure_leaves_the_earlier_output():
    earlier = write("image", "keep")
    assert run_farseal("image", "-o", earlier, "--file", "absent", "--", BUSYBOX).returncode == 1

    def fail_halfway():
        with replacing(earlier) as file:
            file.write(b"half")
            raise FarsealError("halfway")

    with pytest.raises(FarsealError, match="halfway"):
        fail_halfway()
    assert (os.listdir(), earlier.read_text()) == (["image"], "keep")
    assert b"cannot write no/image" in run_farseal("image", "-o", "no/image", "--", BUSYBOX).stderr


def test_an_image_can_go_to_a_pipe_and_come_from_one():
    packed = make("-o", "/dev/stdout", "--", BUSYBOX, "true").stdout
    assert packed == busybox_with().pack()
    assert run_farseal("image", "-o", "/dev/stdout", "/dev/stdin", input=packed).stdout == packed
