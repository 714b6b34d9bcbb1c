"""What goes into an image, its formats, and the ISO. Nothing here boots.

An image's files are tried by running its program on Linux, with them as the whole file system.
"""

import contextlib
import os
import shutil
import stat
import struct
import subprocess
import time
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farseal import elf, iso, native
from farseal.errors import FarsealError
from farseal.image import Image, kernel
from farseal.output_file import replacing
from farseal.packing import payload
from helpers import PAGE, run_farseal

BUSYBOX = shutil.which("busybox")
PYTHON = "/usr/bin/python3"
SECRET = "00112233445566778899aabbccddeeff"
NODE = "tcp://192.0.2.7:7100"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)


def write(path, text="", mode=0o644):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def compile_c(output, source, *flags):
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["cc", "-x", "c", "-", "-x", "none", "-o", output, *flags], input=source.encode(), check=True
    )


def busybox_with(*files):
    return Image.of_program([BUSYBOX, "true"], files=files)


def by_path(image):
    return {entry.path: entry for entry in image.entries()}


def make(*arguments):
    result = run_farseal("image", *arguments)
    assert result.returncode == 0, result.stderr
    return result


def run_alone(image):
    """Returns the program's output."""
    unshare = [shutil.which("unshare"), "--map-root-user"]
    if subprocess.run([*unshare, "--root=/", "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("changing the root folder needs user namespaces")
    os.mkdir("root")
    for entry in image.entries():
        path = Path("root" + entry.path)
        if stat.S_ISDIR(entry.mode):
            path.mkdir()
        elif stat.S_ISLNK(entry.mode):
            path.symlink_to(os.fsdecode(bytes(entry.data)))
        else:
            path.write_bytes(entry.data)
            path.chmod(stat.S_IMODE(entry.mode))
            os.utime(path, (entry.modified, entry.modified))
    # Without /proc, ld.so has to be told the program's $ORIGIN.
    variables = dict(variable.split("=", 1) for variable in image.environment)
    variables["LD_ORIGIN_PATH"] = os.path.dirname(image.path)
    start = image.argv[0] if image.argv[0].startswith("/") else image.path
    command = [*unshare, "--root=root", "--wd=/", start, *image.argv[1:]]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


# Programs and what they need


@pytest.mark.parametrize(
    ("argv", "output"),
    [
        (["busybox", "echo", "hello"], "hello"),
        (["/usr/bin/redis-server", "--version"], "Redis server"),
        (["memcached", "--version"], "memcached 1."),
        (["sqlite3", ":memory:", "select 6 * 7"], "42"),
        (["sort", "--version"], "coreutils"),
    ],
)
def test_a_program_has_all_that_it_needs(argv, output):
    image = Image.of_program(argv)
    assert (image.argv, image.environment) == (tuple(argv), ())
    assert output in run_alone(image)


def test_a_static_program_is_packed_alone():
    assert [entry.path for entry in busybox_with().entries() if stat.S_ISREG(entry.mode)] == [
        os.path.realpath(BUSYBOX)
    ]


def test_a_thread_can_end_by_unwinding():
    source = """#include <pthread.h>
        void* end(void* nothing) { pthread_exit(nothing); }
        int main() { pthread_t id; pthread_create(&id, 0, end, 0); return pthread_join(id, 0); }"""
    compile_c("threads", source, "-pthread")
    run_alone(Image.of_program(["./threads"]))


def program_with_a_library(*flags):
    compile_c("own/libanswer.so", "int answer() { return 42; }", "-shared", "-fPIC")
    source = '#include <stdio.h>\nint answer(); int main() { printf("%d", answer()); }'
    compile_c("app/ask", source, "-Lown", "-lanswer", *flags)


@pytest.mark.parametrize("tags", ["--enable-new-dtags", "--disable-new-dtags"])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_library_is_found_from_the_programs_origin(tags, is_absolute):
    program_with_a_library(f"-Wl,{tags},-rpath,$ORIGIN/../own")
    assert run_alone(Image.of_program([os.path.abspath("app/ask") if is_absolute else "app/ask"])) == "42"


def test_a_missing_library_is_named_and_the_advice_works():
    program_with_a_library()
    with pytest.raises(FarsealError, match=r"needs the library libanswer\.so.*LD_LIBRARY_PATH"):
        Image.of_program(["app/ask"])
    assert run_alone(Image.of_program(["app/ask"], ["LD_LIBRARY_PATH=own"])) == "42"


def test_a_library_given_as_a_file_is_used():
    program_with_a_library()
    assert run_alone(Image.of_program(["app/ask"], files=["own/libanswer.so:/usr/lib/"])) == "42"


def test_a_program_given_as_a_file_brings_its_libraries():
    image = Image.of_program([BUSYBOX, "env", "/usr/bin/sqlite3", "-version"], files=["/usr/bin/sqlite3"])
    assert run_alone(image).startswith("3.")


@pytest.mark.parametrize(
    "line", ["#!/bin/sh", "#! /bin/sh -e", "#!/usr/bin/env sh", "#!/usr/bin/env -S sh -e"]
)
def test_a_script_brings_its_interpreter(line):
    write("greet", f"{line}\necho $0 $1\n", 0o755)
    assert run_alone(Image.of_program(["./greet", "you"])) == "/greet you\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#!/no/such/shell\n", "needs the interpreter /no/such/shell"),
        ("#!/usr/bin/env no-such-shell\n", "no-such-shell, which is not in PATH"),
        ("#!/bin/sh\r\n", "DOS line ends"),
        ("#!\n", "names no interpreter"),
        ("#!./script\n", "scripts name one another"),
        ("echo hello\n", "not an ELF program"),
        ("", "not an ELF program"),
    ],
)
def test_a_script_that_cannot_start_is_refused(text, cause):
    write("script", text, 0o755)
    with pytest.raises(FarsealError, match=cause):
        Image.of_program(["./script"])


@pytest.mark.parametrize("date", ["", "1000000000"])
def test_python_has_its_library_and_compiles_none_of_it(date, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", date)
    script = (
        "import importlib.machinery as m; m.SourceFileLoader.source_to_code = None\n"
        "import ctypes, json, sqlite3, ssl\n"
        "print(json.dumps(sqlite3.connect('').execute('select 1').fetchone()))"
    )
    assert run_alone(Image.of_program([PYTHON, "-c", script])) == "[1]\n"


def test_a_virtual_environment_keeps_its_packages():
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", "env"], check=True)
    write(next(Path("env/lib").glob("*/site-packages")) / "own.py", "print('own')")
    python = os.path.abspath("env/bin/python")
    assert (
        run_alone(Image.of_program([python, "-c", "import own"], files=[os.path.abspath("env/lib")]))
        == "own\n"
    )


def test_the_size_of_initialised_data():
    compile_c("data", "char data[1 << 20] = {1}; int main() { return data[1]; }")
    assert 1 << 20 <= elf.writable_bytes(Path("data").read_bytes(), "data") < 2 << 20


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.integers(0, 1023), st.integers(0, 255), max_size=8), st.integers(0, 1 << 16))
def test_any_damage_to_a_program_is_harmless_or_a_clear_error(changes, size):
    data = bytearray(Path("/usr/bin/true").read_bytes())
    for offset, value in changes.items():
        data[offset] = value
    with contextlib.suppress(FarsealError):
        elf.check_program(bytes(data[:size]), "true")


# --file


@pytest.mark.parametrize(
    ("option", "place"),
    [
        ("data/in.txt", "/data/in.txt"),
        ("./data/../data//in.txt", "/data/in.txt"),
        ("data", "/data/in.txt"),
        ("data/", "/data/in.txt"),
        (".", "/data/in.txt"),
        ("data/in.txt:/etc/other", "/etc/other"),
        ("data/in.txt:other", "/other"),
        ("data/in.txt:/srv/", "/srv/in.txt"),
        ("data:/srv/deep", "/srv/deep/in.txt"),
        ("data:/", "/in.txt"),
        ("{here}/data/in.txt", "{here}/data/in.txt"),
    ],
)
def test_where_a_file_lands(option, place):
    write("data/in.txt", "text")
    here = os.getcwd()
    assert by_path(busybox_with(option.format(here=here)))[place.format(here=here)].data == b"text"


def test_a_path_that_leads_up_works_as_it_was_typed(monkeypatch):
    write("in.txt", "text")
    os.mkdir("below")
    monkeypatch.chdir("below")
    assert run_alone(Image.of_program([BUSYBOX, "cat", "../in.txt"], files=["../in.txt"])) == "text"


def test_a_folder_keeps_its_modes_times_links_and_odd_names():
    names = ["a:b", "with space", "caf\N{LATIN SMALL LETTER E WITH ACUTE}", os.fsdecode(b"\xff"), "x" * 255]
    for name in names:
        os.utime(write(f"data/{name}", "text", 0o640), (5, 5))
    os.mkdir("data/empty")
    os.symlink("a:b", "data/link")
    os.symlink("nowhere", "data/dangling")
    Path("image").write_bytes(busybox_with("data", "data/a:b").pack())
    found = by_path(Image.load(Path("image")))
    for name in names:
        assert found[f"/data/{name}"][1:] == (stat.S_IFREG | 0o640, b"text", 5)
    assert stat.S_ISDIR(found["/data/empty"].mode)
    assert (found["/data/link"].data, found["/data/dangling"].data) == (b"a:b", b"nowhere")


def test_a_named_link_brings_what_it_points_at():
    write("elsewhere/real", "text")
    os.symlink(os.path.abspath("elsewhere/real"), "link")
    assert run_alone(Image.of_program([BUSYBOX, "cat", "link"], files=["link"])) == "text"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["absent"], "cannot read absent: No such file"),
        ([""], "not PATH or HOST_PATH:GUEST_PATH"),
        (["one:"], "not PATH or HOST_PATH:GUEST_PATH"),
        (["pipe"], "is a pipe"),
        (["."], "is a pipe"),
        (["loop"], "loop of symbolic links"),
        (["one:/proc/one"], "the guest has its own /proc"),
        (["one:/x", "two:/x"], "conflict at /x"),
        (["one:/x", "two:/x/y"], "both a file and a folder"),
        (["one:/usr"], "would replace a folder"),
        ([f"one:{os.path.realpath(BUSYBOX)}"], "conflict"),
        (["one:/" + "x" * 256], "too long"),
        (["vast"], "too large with .*vast"),
    ],
)
def test_a_file_that_cannot_be_packed_is_refused(options, cause):
    write("one")
    write("two")
    os.mkfifo("pipe")
    os.symlink("loop", "loop")
    os.truncate(write("vast"), payload.LARGEST_BYTES)
    with pytest.raises(FarsealError, match=cause):
        busybox_with(*options)


def test_files_are_added_to_an_image_and_replace_its_own_but_not_its_program():
    write("settings", "old")
    make("-o", "image", "--file", "settings", "--", BUSYBOX, "cat", "settings", "more")
    write("settings", "new ")
    write("more", "more")
    make("-o", "image", "--file", "settings", "--file", "more", "image")
    image = Image.load(Path("image"))
    assert run_alone(image) == "new more"
    with pytest.raises(FarsealError, match="would replace the program"):
        image.with_files([f"more:{image.path}"])


# Formats


def test_format_2_is_as_documented():
    os.utime(write("data/in.txt", "text"), (7, 7))
    os.symlink("in.txt", "data/link")
    shutil.copy(BUSYBOX, "app")
    packed = Image.of_program(["./app", "", "-v"], ["A=b"], ["data"]).pack()
    assert packed[32:40] == b"FARSEAL\0"
    (start,) = struct.unpack_from("<I", packed, 40)
    data = packed[start:]
    magic, version, crc, argc, envc, strings_bytes, table, count, size = struct.unpack_from("<8s4I4Q", data)
    assert (magic, version, crc, size) == (b"FARSEAL\0", 2, zlib.crc32(data[16:]), len(data))
    assert (argc, envc, data[56 : 56 + strings_bytes]) == (3, 1, b"/app\0./app\0\0-v\0A=b\0")
    assert start % PAGE == size % PAGE == table % 8 == 0

    found = {}
    for path_at, at, length, modified, path_bytes, mode in struct.iter_unpack(
        "<3Qq2I", data[table : table + 40 * count]
    ):
        found[data[path_at : path_at + path_bytes]] = (stat.S_IFMT(mode), data[at : at + length], modified)
        if stat.S_ISREG(mode):
            assert at % PAGE == 0
            assert data[at + length :][: -length % PAGE] == bytes(-length % PAGE)
    assert list(found) == [b"/app", b"/data", b"/data/in.txt", b"/data/link"]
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


def format_1(program, argv, environment):
    """As release 0.1.0 wrote it, behind a kernel of another size than today's."""
    strings = b"".join(word.encode() + b"\0" for word in (*argv, *environment))
    rest = struct.pack("<IIQQQ", len(argv), len(environment), len(strings), PAGE, len(program)) + strings
    rest = rest.ljust(PAGE - 16, b"\0") + program + bytes(-len(program) % PAGE)
    old_kernel = (bytes(32) + b"FARSEAL\0" + struct.pack("<I", PAGE)).ljust(PAGE, b"\0")
    return old_kernel + b"FARSEAL\0" + struct.pack("<II", 1, zlib.crc32(rest)) + rest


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
    assert Path("new").read_bytes().startswith(kernel() + b"FARSEAL\0\x02\0\0\0")
    new = Image.load(Path("new"))
    assert (new.program, new.argv, new.environment, new.path) == (program, (name, "env"), ("A=b",), place)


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


def test_an_image_can_go_to_a_pipe():
    assert make("-o", "/dev/stdout", "--", BUSYBOX, "true").stdout == busybox_with().pack()


# The ISO


def xorriso(*arguments):
    command = ["xorriso", "-osirrox", "on", "-indev", "image.iso", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def kernel_command_line(*options):
    make("-o", "image.iso", "--iso", "--memnode", NODE, *options, "--", BUSYBOX, "true")
    xorriso("-extract", "/boot", "boot")
    lines = [line.split() for line in Path("boot/grub/grub.cfg").read_text().splitlines()]
    assert ["module2", "--nounzip", "/boot/payload"] in lines
    (words,) = (line[2:] for line in lines if line[:2] == ["multiboot2", "/boot/farseal-kernel"])
    return words


def test_an_iso_has_the_kernel_the_payload_and_a_loader_for_each_firmware():
    assert kernel_command_line() == [f"memnode={NODE}"]
    assert (
        Path("boot/farseal-kernel").read_bytes() + Path("boot/payload").read_bytes() == busybox_with().pack()
    )
    assert "serial --unit=0 --speed=115200" in Path("boot/grub/grub.cfg").read_text()
    report = xorriso("-report_el_torito", "plain", "-report_system_area", "plain")
    assert [line.split()[6] for line in report.splitlines() if "boot img" in line] == ["BIOS", "UEFI"]
    assert all(word in report for word in ("grub2-mbr", "GPT"))
    with pytest.raises(FarsealError, match="is an ISO"):
        Image.load(Path("image.iso"))


def test_every_option_reaches_the_kernel():
    write("tenant", f"format 1\n# a comment\nAlice {SECRET.upper()} 1G\n")
    words = kernel_command_line(
        *("--credential", "tenant", "--local", "56MiB", "--memnode-size", "1.5G", "--timeout", "2.5s"),
        *("--shed-after", "0", "--fetch", "busy", "--crypto", "AESNI", "--cipher", "aes-gcm"),
        *("--prefetch", "none", "--workers", "2", "--cpus", "4", "--listen", "7001"),
        *("--ip", "192.0.2.9/24", "--gateway", "192.0.2.1", "--dns", "192.0.2.53"),
    )
    assert " ".join(words) == (
        f"memnode={NODE} credential=alice:{SECRET} local=56m memnode-size=1536m timeout=2500ms shed-after=0s"
        " fetch=busy crypto=aesni cipher=aes-gcm prefetch=none workers=2"
        " ip=192.0.2.9/24 gateway=192.0.2.1 dns=192.0.2.53 cpus=4 listen=7001"
    )
    assert stat.S_IMODE(os.stat("image.iso").st_mode) == 0o600


def test_an_iso_is_the_same_each_time():
    make("-o", "first", "--iso", "--memnode", NODE, "--", BUSYBOX, "true")
    time.sleep(2)  # FAT's clock ticks so slowly
    make("-o", "image", "--", BUSYBOX, "true")
    make("-o", "second", "--iso", "--memnode", NODE, "image")
    assert Path("first").read_bytes() == Path("second").read_bytes()


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("--iso", 2, "exactly one --memnode"),
        (f"--iso --memnode {NODE} --memnode {NODE[:-1]}", 2, "exactly one --memnode"),
        ("--iso --memnode shm://", 2, "tcp://IPV4:PORT"),
        ("--iso --memnode rdma://192.0.2.7:7100", 2, "tcp://IPV4:PORT"),
        ("--iso --memnode tcp://node.example:7100", 2, "not an IPv4 address"),
        ("--iso --memnode tcp://127.0.0.1:7100", 2, "guest's network"),
        (f"--iso --memnode {NODE} --crypto rnic", 2, "its engines are"),
        (f"--iso --memnode {NODE} --stats stats", 2, "--stats cannot be used with --iso"),
        (f"--iso --memnode {NODE} --workers 4 --cpus 2", 2, "needs as many cores"),
        (f"--iso --memnode {NODE} --credential short", 1, "hexadecimal digits"),
        (f"--iso --memnode {NODE} --credential several", 1, "one tenant's line"),
        ("--local 64M", 2, "--local needs --iso"),
        ("--ip dhcp", 2, "--ip needs --iso"),
    ],
)
def test_an_iso_that_could_not_work_is_refused(options, status, cause):
    write("short", "alice 1234\n")
    write("several", f"alice {SECRET}\nbob {SECRET}\n")
    result = run_farseal("image", "-o", "image.iso", *options.split(), "--", BUSYBOX, "true")
    assert (result.returncode, os.path.exists("image.iso")) == (status, False)
    assert cause in result.stderr.decode()
    assert SECRET not in result.stderr.decode()


def test_missing_tools_are_named_by_their_packages(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(iso, "GRUB_FOLDER", tmp_path)
    with pytest.raises(
        FarsealError, match="install grub-common xorriso mtools grub-pc-bin grub-efi-amd64-bin"
    ):
        iso.check_tools()
