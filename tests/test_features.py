"""A library that is missing or unsuitable turns off its own feature, and no other."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from farseal import native
from farseal.doctor import basics
from helpers import require_feature

ROOT = Path(__file__).resolve().parents[1]
# A header that each feature needs, and a target that is built only with it.
FEATURES = {
    "rocksdb": ("rocksdb/file_system.h", "rocksdb-unikernel"),
    "faiss": ("faiss/IndexFlat.h", "faiss-linux"),
    "rdma": ("infiniband/mlx5dv.h", "check-nic"),
    "gateway": ("bpf/libbpf.h", "farseal_gateway"),
    "isal": ("isa-l/crc64.h", "bench-seal"),
    "nbdkit": ("nbdkit-plugin.h", "nbdkit-farseal-plugin"),
    "libnbd": ("libnbd.h", "bench-disk"),
}


class Build:
    """A configured folder, in which nothing is compiled. Each library's header starts out unsuitable."""

    def __init__(self, folder):
        self.folder, self.headers = folder / "build", folder / "headers"
        for header, _ in FEATURES.values():
            (self.headers / header).parent.mkdir(parents=True, exist_ok=True)
            (self.headers / header).write_text("#error too old\n")

    def configure(self, *options):
        argv = ["cmake", "-GNinja", "--log-level=WARNING", "-S", ROOT, "-B", self.folder, *options]
        argv += [f"-DCMAKE_CXX_FLAGS=-I{self.headers}", f"-DFARSEAL_PYTHON={sys.executable}"]
        return subprocess.run(argv, capture_output=True, text=True, check=False)

    def off(self, *options):
        """Configures. What is printed, what is recorded and what would be built must agree."""
        result = self.configure(*options)
        assert (result.returncode, result.stderr) == (0, "")
        off = json.loads((self.folder / "lib/features.json").read_text())["off"]
        lines = [line for line in result.stdout.splitlines() if not line.startswith("-- ")]
        assert [line.partition(" is off: it needs ")[0] for line in lines] == [
            f"farseal: {feature['what']}" for feature in off
        ]
        names = {feature["name"] for feature in off}
        targets = subprocess.check_output(["ninja", "-C", self.folder, "-t", "targets", "all"], text=True)
        assert names == {name for name, (_, target) in FEATURES.items() if f"\n{target}:" not in targets}
        return names


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """With every feature off, and the parts of the real build that need none."""
    build = Build(tmp_path_factory.mktemp("bare"))
    assert build.off("-DFARSEAL_TESTS=ON", "-DFARSEAL_STRICT=OFF") == set(FEATURES)
    (build.folder / "libexec").mkdir(exist_ok=True)
    for part in ("libfarseal_cli.so", "libfarseal_options.so", "farseal-kernel.bin"):
        (build.folder / "lib" / part).symlink_to(native.built(f"lib/{part}").resolve())
    shutil.copy(native.built("bin/farseal"), build.folder / "bin")
    return build


def farseal(command, words, folder):
    return subprocess.run([*command, *words.split()], capture_output=True, text=True, cwd=folder, check=False)


@pytest.mark.parametrize(
    ("words", "needs"),
    [
        ("demo", "RocksDB"),
        ("sweep --app faiss --size 8M", "FAISS"),
        ("check-nic", "rdma-core"),
        ("bench gateway", "libbpf"),
        ("bench seal", "ISA-L"),
        ("disk --size 1M --socket s", "the headers of nbdkit"),
        ("bench disk", "libnbd"),
    ],
)
def test_using_a_feature_that_is_off_names_the_library(bare, tmp_path, words, needs):
    result = farseal([bare.folder / "bin/farseal"], words, tmp_path)
    assert result.returncode == 1
    assert f" is off in this build: install {needs}" in result.stderr.splitlines()[-1]
    assert result.stderr.endswith("run `make`\n")


def test_a_wheel_is_not_told_to_run_make(bare, tmp_path):
    shutil.copytree(ROOT / "cli/farseal", tmp_path / "farseal")
    (tmp_path / "farseal/_native").symlink_to(bare.folder)
    command = ["env", f"PYTHONPATH={ROOT}/loadgen", sys.executable, "-m", "farseal"]
    errors = farseal(command, "check-nic", tmp_path).stderr
    assert errors.startswith("farseal: rdma:// is off in this build: install rdma-core")
    assert errors.endswith("install the wheel again\n")


def test_the_doctor_has_an_entry_for_each_and_does_not_fail(bare, tmp_path):
    result = farseal([bare.folder / "bin/farseal"], "doctor install rdma userfaultfd --json", tmp_path)
    assert result.returncode == 0, result.stdout
    off = {check["name"] for check in json.loads(result.stdout)["checks"] if " is off " in check["detail"]}
    assert off == {"rocksdb", "faiss", "rdma-core", "gateway", "isa-l", "rdma"}


def test_a_file_from_an_earlier_build_is_not_used(bare, monkeypatch):
    (bare.folder / "libexec/faiss-reference").touch()
    monkeypatch.setenv("FARSEAL_BUILD", str(bare.folder))
    with pytest.raises(native.FeatureOffError):
        native.built("libexec/faiss-reference")


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2, "off": []}', '{"format": 1, "off": [{}]}'])
def test_a_damaged_record_is_named(text, monkeypatch, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/features.json").write_text(text)
    monkeypatch.setenv("FARSEAL_BUILD", str(tmp_path))
    [finding] = basics.installation()
    assert (finding.status, finding.fix) == ("fail", "run `make`")
    assert "features.json cannot be read" in finding.detail


def test_a_test_of_a_feature_that_is_off_is_skipped_and_says_why(bare):
    argv = [sys.executable, "-m", "pytest", "-rs", "-p", "no:cacheprovider", "tests/test_check_nic.py"]
    environment = {"PATH": os.environ["PATH"], "FARSEAL_BUILD": str(bare.folder)}
    result = subprocess.run(argv, capture_output=True, text=True, cwd=ROOT, env=environment, check=False)
    assert result.returncode == 0, result.stdout
    assert "rdma:// is off in this build" in result.stdout


def test_a_strict_build_of_the_tests_needs_every_feature(tmp_path):
    result = Build(tmp_path).configure("-DFARSEAL_TESTS=ON", "-DFARSEAL_STRICT=ON")
    assert result.returncode != 0
    assert result.stderr.count("CMake Error") == len(FEATURES)


@pytest.mark.long
@pytest.mark.longest
def test_each_feature_comes_on_when_its_library_arrives_and_off_when_it_goes(tmp_path):
    for name in FEATURES:
        require_feature(name)
    build = Build(tmp_path)
    off = set(FEATURES)
    for name, (header, _) in FEATURES.items():
        (build.headers / header).unlink()
        off.remove(name)
        assert build.off() == off

    library, clang = tmp_path / "libisal.so", tmp_path / "clang"
    assert build.off(f"-Dlibisal.so={library}", f"-Dbpf_clang={clang}") == {"isal", "gateway"}
    library.symlink_to(subprocess.check_output(["cc", "-print-file-name=libisal.so"], text=True).strip())
    clang.symlink_to("/bin/false")
    assert build.off() == {"gateway"}
    library.unlink()
    clang.unlink()
    clang.symlink_to(shutil.which("clang"))
    assert build.off() == {"isal"}
