"""`make lint` skips a file only if clang-tidy has passed it with the same inputs."""

import json

import pytest

from tidy import Tidy

TOOL = """#!/bin/sh
[ "$1" = --version ] && exec cat version
echo "$4" >>calls
! grep bad a.h
"""


@pytest.fixture
def checkout(tmp_path):
    def make(name):
        root = tmp_path / name
        (root / "build").mkdir(parents=True)
        commands = [{"file": f"{root}/a.cc", "command": f"c++ -I{root} -c {root}/a.cc"}]
        files = {
            "a.cc": '#include "a.h"\n',
            "a.h": "// good\n",
            ".clang-tidy": "",
            "version": "1",
            "calls": "",
        }
        for path, text in {
            **files,
            "tool": TOOL,
            "build/compile_commands.json": json.dumps(commands),
        }.items():
            (root / path).write_text(text)
        (root / "tool").chmod(0o755)
        return root

    return make


def check(root):
    """The findings, and how often the tool has run in that checkout."""
    findings = Tidy("./tool", root, root.parent / "passes").findings("a.cc")
    return findings, len((root / "calls").read_text().split())


def test_another_clone_finds_the_pass(checkout):
    assert [check(checkout("first")), check(checkout("second"))] == [("", 1), ("", 0)]


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.cc", "\n", " // NOLINT\n"),
        ("a.h", "good", "fine"),
        (".clang-tidy", "", "Checks: '*'"),
        ("version", "1", "2"),
        ("build/compile_commands.json", "-c", "-DX -c"),
    ],
)
def test_any_change_to_an_input_is_checked(checkout, path, old, new):
    root = checkout("root")
    check(root)
    (root / path).write_text((root / path).read_text().replace(old, new))
    assert check(root) == ("", 2)


def test_a_failure_is_never_remembered(checkout):
    root = checkout("root")
    (root / "a.h").write_text("// bad\n")
    assert [(findings[:6], calls) for findings, calls in (check(root), check(root))] == [
        ("// bad", 1),
        ("// bad", 2),
    ]
