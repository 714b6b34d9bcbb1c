"""Runs each GoogleTest case as a test of its own."""

import os
import re
import subprocess

import pytest

from farseal import native


def cases():
    programs = [
        path for path in native.built("tests").iterdir() if path.is_file() and os.access(path, os.X_OK)
    ]
    assert programs, "no native tests are built: run `make test`"
    for feature in native.features_off().values():
        reason = f"{feature.problem}, and so is any native test of it"
        yield pytest.param(None, None, id=feature.name, marks=pytest.mark.skip(reason=reason))
    for path in sorted(programs):
        suite = ""
        for line in subprocess.check_output([path, "--gtest_list_tests"], text=True).splitlines():
            name = line.split("#")[0].strip()
            if line.startswith("  "):
                yield pytest.param(path, suite + name, id=suite + name)
            else:
                suite = name


@pytest.mark.parametrize(("path", "case"), list(cases()))
def test_native(path, case):
    result = subprocess.run([path, f"--gtest_filter={case}"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    if skipped := re.search(r"Skipped\n(.*)", result.stdout):
        pytest.skip(skipped[1])
    assert "[  PASSED  ] 1 test." in result.stdout
