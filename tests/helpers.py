"""Ways to run the command and the programs of tests/programs."""

import contextlib
import json
import os
import select
import subprocess
import tempfile

import pytest

from farseal import machine, native
from farseal.errors import FarsealError
from farseal.node import ComputeNode
from farseal.paging import Paging, option_table

STOPPED = 70
SMALLEST_LOCAL_BYTES = option_table()["local"].least
PAGE = 4096
SLOT = 4112


def run_farseal(*arguments, **options):
    command = [native.built("bin/farseal"), *map(str, arguments)]
    options.setdefault("input", b"")
    options.setdefault("timeout", 120)
    return skip_if_off(subprocess.run(command, capture_output=True, check=False, **options))


def skip_if_off(result):
    """Passes on a command's result, unless the command met a feature that this build is without."""
    for feature in native.features_off().values():
        if feature.problem in str(result.stderr):
            require_feature(feature.name)
    return result


def bench_report(name):
    """A benchmark does a fixed amount of work, which takes long on a busy machine."""
    result = run_farseal("bench", name, "--json", timeout=290)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def program(name):
    return str(native.built(f"tests/programs/{name}"))


def require_feature(name):
    """The names are those of cmake/features.cmake. Any other counts as present."""
    if feature := native.features_off().get(name):
        pytest.skip(f"{feature.problem}: {feature.fix}")


def require_engine(crypto):
    if not machine.has_engine(crypto):
        pytest.skip(f"this CPU cannot run the {crypto} engine")


class Pages:
    """Drives tests/programs/pages.cc."""

    def __init__(self, node, commands, answers, errors):
        self.node = node
        self._commands, self._answers, self._errors = commands, answers, errors

    def start(self, command, first=0, second=0):
        self._commands.write(f"{command} {first} {second}\n")
        self._commands.flush()

    def do(self, command, first=0, second=0):
        self.start(command, first, second)
        self.finish(command)

    def finish(self, command):
        while not select.select([self._answers], [], [], 0.05)[0]:
            try:
                self.node.check_alive()
            except FarsealError as error:
                pytest.fail(f"{error} in `{command}`: {self.errors()}")
        assert self._answers.readline() == "done\n"

    def end(self):
        """Lets the program exit. It is otherwise killed, perhaps in the middle of a fault."""
        self._commands.close()
        assert self.node.wait() == 0, self.errors()

    def errors(self):
        return os.pread(self._errors.fileno(), 1 << 16, 0).decode()

    def last_words(self, command, first=0):
        """Runs a command that Farseal must stop, and returns the message."""
        self.start(command, first)
        self._commands.close()
        assert self.node.wait() == STOPPED, self.errors()
        assert not select.select([self._answers], [], [], 0)[0], "the command ran to its end"
        return self.errors()


@contextlib.contextmanager
def pages(host, as_job=False, **paging):
    require_engine(paging.get("crypto"))
    (stdin, commands), (answers, stdout) = os.pipe(), os.pipe()
    with (
        open(stdin),
        open(stdout, "w"),
        open(commands, "w") as command_file,
        open(answers) as answer_file,
        tempfile.TemporaryFile("ab+") as errors,
    ):
        streams = (stdin, stdout, errors.fileno())
        node = ComputeNode(host, [program(f"pages-{host}")], Paging(**paging), streams=streams)
        if as_job:
            node.show_as_job("serve")
        with node:
            yield Pages(node, command_file, answer_file, errors)
