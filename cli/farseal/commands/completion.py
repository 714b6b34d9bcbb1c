"""`farseal completion`"""

import os
import re

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete, add_completion_class

from farseal.command_line.root import COMPLETION_VARIABLE


class _Bash(BashComplete):
    """Bash makes words of the `=` in --crypto=rnic, and of each `:` in an address."""

    def get_completion_args(self) -> tuple[list[str], str]:
        pieces = os.environ["COMP_WORDS"].split("\n")
        *before, incomplete = [*pieces, ""][1 : int(os.environ["COMP_CWORD"]) + 1] or [""]
        words: list[str] = []
        is_joined = False
        for piece in before:
            is_separator = bool(words and re.fullmatch("[:=]+", piece))
            if is_separator and piece == "=" and words[-1].startswith("--"):
                continue
            words.append(words.pop() + piece if is_separator or is_joined else piece)
            is_joined = is_separator
        return words, "" if incomplete == "=" else incomplete


add_completion_class(_Bash)

_SHELLS = {"bash": _Bash, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
def completion(shell: str) -> None:
    """Print the script that makes Tab complete in a shell.

    To keep it, add the example's line to ~/.bashrc, ~/.zshrc (after compinit) or ~/.config/fish/config.fish.

    \b
    Examples:
      eval "$(farseal completion bash)"
      eval "$(farseal completion zsh)"
      farseal completion fish | source
    """
    root = click.get_current_context().find_root().command
    click.echo(_SHELLS[shell](root, {}, "farseal", COMPLETION_VARIABLE).source())
