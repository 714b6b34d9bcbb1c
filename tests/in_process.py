"""Runs the command in the tests' own process, which is quicker for what it refuses before it starts."""

import click
import pytest

from farseal.command_line.root import Root
from farseal.main import COMMANDS


def run_here(*words):
    Root(COMMANDS).main(list(words), prog_name="farseal", standalone_mode=False)


def usage_error(*words):
    with pytest.raises(click.UsageError) as refusal:
        run_here(*words)
    return refusal.value.format_message()
