"""--cwd"""

import os
import subprocess
from pathlib import Path

import pytest

from farseal.image import Image
from helpers import run_farseal
from packed_images import BUSYBOX, compile_c, in_an_empty_folder, make, run_alone, write  # noqa: F401


def output_of(*arguments):
    result = run_farseal("boot", *arguments)
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout.decode()


def test_an_image_keeps_its_working_folder_and_boot_can_change_it():
    write("data/inner/in.txt", "text\n")
    os.symlink("data/inner", "link")
    make("-o", "first", "--file", "link", "--cwd", "link/", "--", BUSYBOX, "sh", "-c", "pwd -P; echo *")
    make("-o", "image", "--file", "data", "first")
    assert output_of("image") == "/data/inner\nin.txt\n"
    assert output_of("--cwd", "/tmp", "image") == "/tmp\n*\n"


@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("data", "the guest has no folder /data; add --file data, or"),
        ("/srv/x", "the guest has no folder /srv/x; add --file FOLDER:/srv/x, or"),
        ("in.txt", "/in.txt is not a folder"),
        ("", "--cwd needs a folder"),
    ],
)
def test_a_folder_that_the_guest_lacks_is_refused(folder, cause):
    write("in.txt")
    os.mkdir("data")
    result = run_farseal("image", "-o", "image", "--file", "in.txt", "--cwd", folder, "--", BUSYBOX)
    assert result.returncode != 0
    assert cause in result.stderr.decode()
    assert not Path("image").exists()


def test_the_working_folder_can_lie_in_a_share():
    os.mkdir("inner")
    assert output_of("--share", ".:/work", "--cwd", "/work/inner", "--", BUSYBOX, "touch", "made") == ""
    assert Path("inner/made").exists()
    result = run_farseal("boot", "--share", ".:/work", "--cwd", "/work/none", "--", BUSYBOX)
    assert b"the guest has no folder /work/none" in result.stderr


def test_the_kernel_too_refuses_a_folder_that_it_lacks():
    result = run_farseal("boot", "--cwd", "/proc/none", "--", BUSYBOX, "pwd")
    assert (result.returncode, result.stdout) == (70, b"")
    assert b"cannot start in /proc/none" in result.stderr


def test_a_relative_library_path_leads_from_the_working_folder():
    compile_c("app/own/libanswer.so", "int answer() { return 0; }", "-shared", "-fPIC")
    compile_c("ask", "int answer(); int main() { return answer(); }", "-Lapp/own", "-lanswer")
    run_alone(Image.of_program(["./ask"], ["LD_LIBRARY_PATH=own"], working_folder="app"))


def test_python_finds_its_virtual_environment_from_another_folder():
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", "env"], check=True)
    write(next(Path("env/lib").glob("*/site-packages")) / "own.py", "import os; print(os.getcwd())")
    image = Image.of_program(["env/bin/python", "-c", "import own"], (), ["env/lib"], "env/lib")
    assert run_alone(image) == "/env/lib\n"
