"""What goes into an image. Nothing here boots.

An image's files are tried by running its program on Linux, with them as the whole file system.
"""

import contextlib
import os
import shutil
import stat
import struct
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farseal.errors import FarsealError
from farseal.image import Image
from farseal.packing import elf, linker_cache, payload
from farseal.packing.payload import PROTECTED, SCRATCH
from packed_images import (
    BUSYBOX,
    busybox_with,
    by_path,
    compile_c,
    flagged,
    in_an_empty_folder,  # noqa: F401
    make,
    run_alone,
    write,
)

PYTHON = "/usr/bin/python3"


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


def test_libraries_of_any_name_are_found_through_the_cache(monkeypatch):
    names = ["a", "a9", "a10", "z", *(f"{letter}{number}" for letter in "\xe9\u03b1" for number in range(2))]
    compile_c("nameless.so", "int answer;", "-shared", "-nostdlib")
    os.mkdir("own")
    for name in names:
        shutil.copy("nameless.so", f"own/lib{name}.so")
    compile_c("ask", "int main() {}", "-Lown", "-Wl,--no-as-needed", *(f"-l{name}" for name in names))
    os.mkfifo("pipe.conf")
    configuration = write("ld.so.conf", f"include *.conf\n{os.getcwd()}/own\0junk # a comment\n")
    monkeypatch.setattr(linker_cache, "CONFIGURATION", str(configuration))
    run_alone(Image.of_program(["./ask"]))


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


@pytest.mark.parametrize(("count", "length"), [(1 << 14, 1), (1, 1 << 12)])
def test_a_program_cannot_ask_for_endless_libraries(count, length):
    def program(count, length):
        tags = struct.pack("<qQ", 5, 176 + 16 * (count + 2)) + struct.pack("<qQ", 1, 0) * count + bytes(16)
        size = 176 + len(tags) + length + 1
        header = struct.pack("<4sBB10xHH4xQQ14xHH6x", elf.MAGIC, 2, 1, 3, 62, 1, 64, 56, 2)
        segments = struct.pack("<" + "IIQQ8xQQ8x" * 2, 1, 0, 0, 0, size, size, 2, 0, 176, 176, len(tags), 0)
        return header + segments + tags + b"x" * length + b"\0"

    fewer, shorter = max(count - 1, 1), max(length - 1, 1)
    assert elf.check_program(program(fewer, shorter), "app").needed == ("x" * shorter,) * fewer
    with pytest.raises(FarsealError, match="damaged"):
        elf.check_program(program(count, length), "app")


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


@pytest.mark.parametrize(
    ("option", "place", "flags"),
    [
        ("a", "/a", PROTECTED),
        ("a:scratch", "/a", SCRATCH),
        ("a:/b:scratch", "/b", SCRATCH),
        ("a:/etc/:scratch", "/etc/a", SCRATCH),
        ("a:/scratch", "/scratch", PROTECTED),
        ("a:scratch:scratch", "/scratch", SCRATCH),
        ("scratch", "/scratch", PROTECTED),
        ("scratch:scratch", "/scratch", SCRATCH),
        ("b:c", "/b:c", PROTECTED),
        ("b:c:scratch", "/b:c", SCRATCH),
        ("b:c:/d:scratch", "/d", SCRATCH),
        ("d:scratch", "/d:scratch", PROTECTED),
        ("d:scratch:scratch", "/d:scratch", SCRATCH),
    ],
)
def test_scratch_is_told_from_a_place_and_from_a_name(option, place, flags):
    for name in ("a", "scratch", "b:c", "d:scratch"):
        write(name)
    assert flagged(busybox_with(option)) == {place: flags}


@pytest.mark.parametrize("order", [1, -1])
def test_the_closest_option_says_whether_a_file_is_scratch(order):
    for name in ("data/kept", "data/work/lost", "data/work/kept"):
        write(name)
    assert flagged(busybox_with(*["data", "data/work:scratch", "data/work/kept"][::order])) == {
        **dict.fromkeys(["/data", "/data/kept", "/data/work/kept"], PROTECTED),
        **dict.fromkeys(["/data/work", "/data/work/lost"], SCRATCH),
    }


def test_a_file_is_protected_even_if_it_would_be_packed_anyway():
    write("script", "#!/bin/sh\n", 0o755)
    Path("image").write_bytes(Image.of_program(["./script"], files=["script", "/bin/sh"]).pack())
    assert flagged(Image.load(Path("image"))) == {
        "/script": PROTECTED,
        os.path.realpath("/bin/sh"): PROTECTED,
    }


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
        assert found[f"/data/{name}"][1:4] == (stat.S_IFREG | 0o640, b"text", 5)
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
        ([""], "is not PATH"),
        (["one:"], "is not PATH"),
        ([":scratch"], "is not PATH"),
        (["one::scratch"], "is not PATH"),
        (["absent:scratch"], "cannot read absent: No such file"),
        (["one:/x:rw"], "only :scratch can follow the place"),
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
    make("-o", "larger", "--file", "settings", "--file", "more", "image")
    image = Image.load(Path("larger"))
    assert run_alone(image) == "new more"
    with pytest.raises(FarsealError, match="would replace the program"):
        image.with_files([f"more:{image.path}"])
