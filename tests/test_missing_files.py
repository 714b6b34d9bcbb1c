"""The options that `farseal boot` suggests when a program fails for want of the host's files."""

import os
import subprocess
from pathlib import Path

import pytest

from farseal.image import Image
from farseal.packing import missing, payload
from farseal.packing.host_files import Place
from helpers import run_farseal
from packed_images import BUSYBOX, busybox_with, by_path, compile_c, in_an_empty_folder, write  # noqa: F401


def pasted(lines):
    """The words that a shell makes of them."""
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {lines}"]) if lines else b""
    return os.fsdecode(printed).split("\0")[:-1]


def advice(paths, *arguments, working_folder="/", **more):
    image = Image(b"code", ("app", *arguments), working_folder=working_folder)
    return pasted(missing.options_for(paths, image, **more))


def advice_in(result):
    return pasted(result.stderr.decode().partition("If it needs them, add\n")[2])


def test_the_advice_makes_a_failed_program_work(tmp_path, monkeypatch):
    paths = ["in it.txt", "data/deep/in.txt", "../above.txt", str(tmp_path / "whole.txt")]
    os.mkdir("below")
    monkeypatch.chdir("below")
    for path in paths:
        write(path, "text ")
    failed = run_farseal("boot", "--", "cat", *paths, "nowhere")
    assert failed.returncode == 1
    assert advice_in(failed) == [word for path in paths for word in ("--file", path)]
    again = run_farseal("boot", *advice_in(failed), "--", "cat", *paths)
    assert (again.returncode, again.stdout, again.stderr) == (0, b"text " * 4, b"")


@pytest.mark.parametrize(
    ("end", "words"),
    [("exit 0", []), ("kill -TERM $$", []), ("kill -SEGV $$", ["--file", "in.txt"])],
    ids=["success", "stopped", "crash"],
)
def test_only_a_failure_gets_advice(end, words):
    write("in.txt")
    result = run_farseal("boot", "--", BUSYBOX, "sh", "-c", f"test -f in.txt; {end}")
    assert advice_in(result) == words
    assert result.returncode != 0 or result.stderr == b""


def test_what_the_c_library_probes_for_gets_none():
    result = run_farseal(
        "boot", "--env", "LANG=C.UTF-8", "--env", "LANGUAGE=de", "--", "ls", "-l", "/", "/none"
    )
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr


def test_the_last_look_ups_survive_many_others_and_a_poll_displaces_none():
    source = """#include <stdio.h>
        #include <unistd.h>
        int main() {
          char name[300];
          access("early", F_OK);
          for (int count = 0; count < 2000; ++count) sprintf(name, "%0200d", count), access(name, F_OK);
          access("late", F_OK);
          for (int count = 0; count < 2000; ++count) access(name, F_OK);
          return 1;
        }"""
    compile_c("app", source)
    write("early")
    write("late")
    assert advice_in(run_farseal("boot", "--", "./app")) == ["--file", "late"]


@pytest.mark.long
def test_a_module_that_python_misses_is_found_beside_its_script():
    write("app/job.py", "import own")
    write("app/own.py")
    result = run_farseal("boot", "--file", "app/job.py", "--", "/usr/bin/python3", "app/job.py")
    assert advice_in(result) == ["--file", "app/own.py"]


def test_pythons_packages_are_named_only_if_they_have_a_module_that_was_missed():
    write("lib/site-packages/yaml/__init__.py")
    paths = ["/lib/site-packages"]
    assert advice(paths) == advice(paths, errors="No module named 'numpy'") == []
    assert advice(paths, errors="Error: No module named 'yaml.nodes'\n") == ["--file", "lib/site-packages"]


@pytest.mark.parametrize(
    "name",
    [
        "it's $HOME",
        "a:b",
        "-x",
        "line\nend",
        "\x1b]0;title\x07'\\1",
        "\x9b2J",
        "\u202e",
        os.fsdecode(b"\xff"),
    ],
)
def test_any_name_is_harmless_to_show_and_can_be_pasted(name):
    write(name, "text")
    lines = missing.options_for([f"/{name}"], busybox_with())
    assert lines.isprintable()
    assert pasted(lines) == ["--file", name]
    assert by_path(busybox_with(name))[f"/{name}"].data == b"text"


def test_what_cannot_help_is_left_out():
    os.mkdir("empty")
    os.mkfifo("pipe")
    os.symlink("/proc/self/status", "link")
    write("shared/in.txt")
    write("app")
    paths = [
        "/proc/cpuinfo",
        "/x/../dev/null",
        "/empty",
        "/pipe",
        "/link",
        "/absent",
        "/usr",
        "/usr/lib",
        "/",
    ]
    paths += ["/etc/ld.so.conf", "/shared/in.txt", "/app", "/" + "x" * 5000]
    assert advice(paths, shares=[Place("/elsewhere", "/shared")]) == []


def test_many_files_of_a_folder_are_folded_and_the_list_is_bounded():
    inside = [f"/{write(f'data/{number}')}" for number in range(4)]
    assert advice(inside[:2]) == ["--file", "data/0", "--file", "data/1"]
    assert advice([*inside, f"/{write('data/deep/er')}"]) == ["--file", "data"]
    assert advice([f"/{write('node_modules/@a/b/lib/c.js')}"]) == ["--file", "node_modules/@a/b"]
    loose = [f"/{write(str(number))}" for number in range(25)]
    assert advice(loose)[1::2] == [str(number) for number in range(15, 25)]
    assert missing.options_for(loose, busybox_with()).endswith("# and 15 more")


def test_a_folder_that_was_only_on_the_way_gives_way_to_the_file():
    write("data/deep/in.txt")
    assert advice(["/data"]) == ["--file", "data"]
    assert advice(["/data", "/data/deep", "/data/deep/in.txt"]) == ["--file", "data/deep/in.txt"]
    assert advice(["/data"], "--input=data/deep/in.txt") == ["--file", "data/deep/in.txt"]


def test_a_file_is_placed_in_the_working_folder():
    write("in.txt")
    assert advice(["/srv/in.txt"], working_folder="/srv") == ["--file", "in.txt:/srv/in.txt"]
    write("srv/in.txt")
    assert advice(["/srv/in.txt"], "in.txt", working_folder="/srv") == ["--file", "srv/in.txt"]


def test_what_no_image_can_hold_is_shared():
    os.truncate(write("data/vast"), payload.LARGEST_BYTES + 1)
    assert advice(["/data/vast"]) == advice(["/data"]) == ["--share", "data:ro"]
    Path("data/vast").unlink()
