"""scripts/setup.sh, on made-up releases. Its PATH has no real apt, compiler or sudo."""

import shutil
import subprocess
from pathlib import Path

import pytest

SETUP = Path(__file__).resolve().parents[1] / "scripts/setup.sh"
FAKES = {
    "id": 'echo "$USER_ID"',
    "dpkg-query": 'cd "$HOME/installed"; printf " %s=installed " *',
    "apt-cache": """
        shift
        for package; do
          version=9.9
          [ ! -e "$HOME/versions/$package" ] || read -r version <"$HOME/versions/$package"
          printf '%s:\\n  Candidate: %s\\n' "$package" "$version"
        done
    """,
    "apt-get": """
        case "$*" in
          *update) echo update >>"$HOME/calls" ;;
          *install*) for word; do case $word in [a-z]*) : >"$HOME/installed/$word" ;; esac; done ;;
        esac
    """,
    "install": 'echo "$*" "$(cd "$HOME/installed"; echo openssh*)" >>"$HOME/made"',
    # What the script asks of scripts/cargo.sh, which would find this machine's own Rust.
    "cargo.sh": 'for file in "$HOME"/installed/cargo*; do [ -e "$file" ]; done',
}
UBUNTU_22_04 = {
    "g++": "4:11.2.0-1ubuntu1",
    "python3": "3.10.6-1~22.04",
    "rustc": "1.75.0+dfsg0ubuntu1",
    "rustc-web": "(none)",
    "rustc-1.91": "1.91.1+dfsg",
}

pytestmark = pytest.mark.skipif(not shutil.which("dpkg"), reason="versions are compared by dpkg")


@pytest.fixture
def setup(tmp_path):
    """Returns the result, and the packages that are installed after it."""
    for folder in ("scripts", "installed", "versions"):
        (tmp_path / folder).mkdir()
    tools = tmp_path / "scripts"
    shutil.copy(SETUP, tools)
    (tmp_path / "unikernel").symlink_to(SETUP.parents[1] / "unikernel")
    for name in ("awk", "dirname", "dpkg", "env", "sed"):
        (tools / name).symlink_to(shutil.which(name))
    for name, text in (FAKES | {"grep": "exit 1"}).items():  # grep would find this machine's release
        (tools / name).write_text(f"#!/bin/sh\n{text}\n")
        (tools / name).chmod(0o755)

    def run(goal, changes=(), user=0):
        for package, version in (UBUNTU_22_04 | dict(changes)).items():
            (tmp_path / "versions" / package).write_text(f"{version}\n")
        environment = {"PATH": str(tools), "HOME": str(tmp_path), "USER_ID": str(user)}
        argv = [tools / "setup.sh", goal]
        result = subprocess.run(argv, capture_output=True, text=True, env=environment, check=False)
        return result, {path.name for path in (tmp_path / "installed").iterdir()}

    return run


def test_the_demo_gets_only_its_own_packages_and_a_build_the_rest(setup):
    others = {"libfaiss-dev", "gfortran", "clang", "libbpf-dev", "libibverbs-dev", "libisal-dev"}
    result, installed = setup("demo")
    assert result.returncode == 0, result.stderr
    assert {"g++", "librocksdb-dev", "qemu-system-x86", "cargo-1.91"} < installed
    assert not installed & (others | {"cargo"})
    assert others < setup("build")[1]


def test_sshd_is_turned_off_before_it_is_installed_but_never_afterwards(setup, tmp_path):
    assert "openssh-server" in setup("test")[1]
    (tmp_path / "installed/gdb").unlink()
    assert "gdb" in setup("test")[1]
    (made,) = (tmp_path / "made").read_text().splitlines()
    assert made.endswith("/etc/ssh/sshd_not_to_be_run openssh*")


def test_a_package_that_the_release_lacks_stops_nothing_and_is_not_asked_for_again(setup, tmp_path):
    result, installed = setup("test", {"libfaiss-dev": "(none)"})
    assert result.returncode == 0, result.stderr
    assert result.stderr.endswith("does not have: libfaiss-dev\n")
    assert "etcd-server" in installed
    assert setup("test")[0].returncode == 0
    assert (tmp_path / "calls").read_text() == "update\n"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"g++": "4:9.3.0-1ubuntu2"}, "the C++ compiler 9.3.0 is too old"),
        ({"python3": "3.9.2-3"}, "Python 3.9.2 is too old"),
        ({"rustc-1.91": "(none)"}, "Rust is too old"),
    ],
)
def test_an_old_release_is_refused_in_one_line_before_anything_is_installed(setup, changes, words):
    result, installed = setup("demo", changes)
    [line] = result.stderr.splitlines()
    assert words in line
    assert (result.returncode, installed) == (1, set())


def test_without_root_only_the_core_must_be_there(setup):
    assert setup("build", user=1000)[0].returncode == 1
    setup("core")
    result, installed = setup("build", user=1000)
    assert result.returncode == 0
    assert "libfaiss-dev" in result.stderr
    assert "libfaiss-dev" not in installed
