"""`cmake --install` and the wheel, from the build that is already there."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from farseal import __version__, native
from helpers import require_feature, run_farseal

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "examples/c"
WORDS = (4 << 20) // 8
ANSWER = f"the sum is {WORDS * (WORDS - 1) // 2}, after "


def output(*argv, **options):
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after the installation, so that no file may name the place."""
    folder = tmp_path_factory.mktemp("install")
    output("cmake", "--install", native.built("."), "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def check_both_hosts(on_linux, in_a_guest, **options):
    assert output(on_linux, 4, **options).startswith(ANSWER)
    booted = run_farseal("boot", "--local=1M", "--", in_a_guest, 4)
    fetches = re.fullmatch(rf"{ANSWER}(\d+) fetches\n", booted.stdout.decode())
    assert int(fetches[1]) >= 768


def test_an_outside_cmake_project_builds_for_both_hosts(prefix, tmp_path):
    output("cmake", "-G", "Ninja", "-S", EXAMPLE, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("ninja", "-C", tmp_path)
    check_both_hosts(tmp_path / "example", tmp_path / "example-guest")


def test_pkg_config_is_enough(prefix, tmp_path):
    [folder] = prefix.glob("**/pkgconfig")
    env = {**os.environ, "PKG_CONFIG_PATH": str(folder), "LD_LIBRARY_PATH": str(folder.parent)}

    def build(source, package, *more):
        flags = output("pkg-config", "--cflags", "--libs", package, env=env).split()
        output("cc", source, *flags, *more, "-o", tmp_path / package)
        return tmp_path / package

    source = EXAMPLE / "example.c"
    check_both_hosts(build(source, "farseal"), build(source, "farseal-guest", "-static"), env=env)
    (tmp_path / "smt.c").write_text(
        "#include <farseal_smt.h>\nint main(void) { return !!farseal_smt_open(0); }\n"
    )
    output(build(tmp_path / "smt.c", "farseal-smt"), env=env)
    assert output("pkg-config", "--modversion", "farseal", env=env).strip() == __version__


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The real recipe, but its CMake project only installs what has been compiled."""
    folder = tmp_path_factory.mktemp("wheel")
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(built NONE)\n"
        f"install(SCRIPT {native.built('cmake_install.cmake').resolve()} COMPONENT wheel)\n"
    )
    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index"]
    settings = [f"--config-settings={each}" for each in (f"cmake.source-dir={folder}", "install.strip=true")]
    output(*pip, *settings, "--wheel-dir", folder, ROOT)
    [made] = folder.glob(f"farseal-{__version__}-py3-none-linux_x86_64.whl")
    return made


@pytest.mark.long
def test_the_wheel_needs_what_a_checkout_does(wheel):
    needs = metadata.PathDistribution(zipfile.Path(wheel, f"farseal-{__version__}.dist-info/")).requires
    listed = (ROOT / "requirements.txt").read_text().splitlines()
    assert set(map(Requirement, needs)) == set(map(Requirement, listed))


@pytest.mark.long
def test_the_wheel_works_from_any_folder_with_nothing_of_the_checkout(wheel, tmp_path):
    output(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python, farseal = tmp_path / "venv/bin/python", tmp_path / "venv/bin/farseal"
    output(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel)
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    elsewhere = {"cwd": tmp_path, "env": {"PATH": os.environ["PATH"], "FARSEAL_BUILD": "/nowhere"}}
    inside = packages / "farseal/_native"

    assert {path.name for path in (inside / "libexec").iterdir()} == set(os.listdir(native.built("libexec")))
    libraries = output(shutil.which("ldd"), *inside.glob("libexec/*-linux"), *inside.glob("libexec/kv"))
    assert "not found" not in libraries
    assert str(ROOT) not in libraries

    assert (tmp_path / "venv/libexec/farseal-run").is_file()  # where `farseal run` finds it without Python
    checks = json.loads(output(farseal, "doctor", "install", "qemu", "--json", **elsewhere))["checks"]
    assert str(inside) in checks[0]["detail"]
    assert (inside / "lib/features.json").read_text() == native.built("lib/features.json").read_text()
    require_feature("rocksdb")
    sweep = ["sweep", "--app=rocksdb", "--size=16M", "--rates=100", "--duration=1s", "--out=results"]
    output(farseal, *sweep, **elsewhere)
    [point] = json.loads((tmp_path / "results/results.json").read_text())["points"]
    assert (point["host"], point["wrong"]) == ("unikernel", 0)
    assert point["completed"] > 0
    assert output(python, "-m", "farseal", "--version", **elsewhere) == f"farseal {__version__}\n"
