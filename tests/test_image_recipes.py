"""Runs the recipes of docs/images.md as they stand. Each `# prints` comment is a line of their output."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from farseal import native
from guests import free_port

pytestmark = pytest.mark.alone

PAGE = (Path(__file__).parents[1] / "docs/images.md").read_text()
SECTION = PAGE.partition("\n## Runtimes\n")[2].partition("\n## ")[0]
RECIPES = dict(part.split("\n", 1) for part in SECTION.split("\n### ")[1:])
LONG, LONGEST = [pytest.mark.long], [pytest.mark.long, pytest.mark.longest]
CASES = [
    pytest.param("Python", ["python3"], marks=LONGEST),
    pytest.param("Java", ["java", "javac", "jar"], marks=LONGEST),
    pytest.param("Node.js", ["node"], marks=LONG),
    pytest.param("nginx", ["nginx", "curl"]),
    pytest.param("Go", ["go"], marks=LONGEST),
    pytest.param("Rust", ["rustc"], marks=LONG),
]


def run_in_shell(script, tools, folder):
    """Returns all that it prints."""
    path = f"{native.built('bin')}:{os.environ['PATH']}:/usr/sbin"
    if absent := [tool for tool in tools if not shutil.which(tool, path=path)]:
        pytest.skip(f"{absent[0]} is not installed")
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen(
            ["bash", "-e", "-c", script + "\nwait"],
            cwd=folder,
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as shell,
    ):
        try:
            status = shell.wait(600)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        printed = output.read()
    assert status == 0, printed
    return printed


def test_every_recipe_is_run():
    assert list(RECIPES) == [case.values[0] for case in CASES]


@pytest.mark.parametrize(("name", "tools"), CASES, ids=[case.values[0] for case in CASES])
def test_a_recipe_prints_what_the_page_says(name, tools, tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", RECIPES[name], re.DOTALL))
    script = script.replace("8080", str(free_port()))
    expected = re.findall(r"# prints (.*)", script)
    printed = run_in_shell(script, tools, tmp_path)
    assert expected
    assert [line for line in printed.splitlines() if line in expected] == expected, printed
    assert "ENOSYS" not in printed


def test_java_prints_its_version(tmp_path):
    printed = run_in_shell("farseal boot -- java -version", ["java"], tmp_path)
    assert printed == run_in_shell("java -version", ["java"], tmp_path)
