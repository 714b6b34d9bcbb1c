"""`farseal run` starts quickly, since it skips Python and puts off each process's agent."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from farseal import native
from farseal.units import MIB
from helpers import PAGE
from memnodes import Process
from running import ALL_SCENARIOS, command, needs_privilege, run_far, scenario

pytestmark = needs_privilege

LOCAL = 32 * MIB  # which leaves room for two processes without agents


def test_a_shell_gets_its_agent_only_as_it_grows():
    script = "echo $PPID; read go; big=$(head -c 3000000 /dev/zero | tr '\\0' x); echo; read go"
    with Process(command("--", "sh", "-c", script)) as job:
        supervisor = int(job.read_line())

        def children():
            pids = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
            return sorted(Path(f"/proc/{pid}/comm").read_text().strip() for pid in pids)

        assert children() == ["sh"]
        print(file=job.process.stdin, flush=True)
        assert job.read_line() == "\n"
        assert set(children()) == {"farseal-agent", "sh"}


@pytest.mark.parametrize("name", [name for name in ALL_SCENARIOS if name.startswith("alone_grows_")])
def test_a_small_program_can_grow(name, tmp_path):
    result = run_far(scenario(name, 3 * LOCAL // 2 // PAGE), tmp_path, local_bytes=LOCAL)
    assert (result.returncode, result.stdout, result.stderr) == (0, "passed\n", "")
    assert result.stats["evictions"] > 0
    assert result.stats["peak_local_bytes"] <= LOCAL


@pytest.fixture
def without_python(tmp_path):
    """The command, with no script beside it."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "libexec").symlink_to(native.built("libexec").resolve())
    return shutil.copy(native.built("bin/farseal"), tmp_path / "bin")


def test_plain_options_need_no_python_and_mean_the_same(without_python, tmp_path):
    def settings(*argv):
        stats = tmp_path / "stats.json"
        options = ["--local", "1.5M", "--crypto=aesni", "--prefetch", "none", "--stats", stats]
        subprocess.run([*argv, "run", *options, "--", *scenario("heap_and_static_data", 1024)], check=True)
        counters = json.loads(stats.read_text())
        stats.unlink()
        assert 1.4 * MIB < counters["peak_local_bytes"] <= 1.5 * MIB
        return counters["crypto"], counters["prefetches"]

    script = native.built("bin/farseal-python")
    assert settings(without_python) == settings(script) == ("aesni", 0)


@pytest.mark.parametrize(
    "words",
    [
        "--local 4K -- true",
        "--local 1M true",
        "--loc 1M -- true",
        "--workers 2 -- true",
        "--replicas 2 -- true",
        "--stats bin -- true",
        "--stats -- -- true",
        "--trace trace.npy -- true",
        "--help -- true",
        "--",
    ],
)
def test_whatever_needs_a_check_or_a_message_is_left_to_python(without_python, words, tmp_path):
    result = subprocess.run(
        [without_python, "run", *words.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert "farseal-python: No such file" in result.stderr
