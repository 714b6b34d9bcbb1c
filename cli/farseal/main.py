"""The `farseal` command. It imports nothing until Ctrl-C is provided for."""

import os
import sys

# As `farseal --help` lists them. Each is in the module of farseal.commands that has its name.
COMMANDS = {
    "Getting started": ("demo", "doctor", "completion"),
    "Running programs": ("run", "top", "resize", "boot", "image", "disk", "swap"),
    "Memory nodes": ("memnode", "tenant", "drain"),
    "Measuring": ("sweep", "serve", "load", "plot", "figures", "bench", "analyze"),
    "Keys and encryption": ("authority", "smt", "gateway", "page", "check-nic"),
}


def _fill_closed_streams() -> None:
    """Otherwise the next file that we open, a guest's RAM perhaps, would become a program's output."""
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(number, True)
    os.close(number)


def main() -> None:
    try:
        from farseal.signals import unwinding
    except KeyboardInterrupt:
        sys.exit(130)
    with unwinding():
        _fill_closed_streams()
        from farseal.command_line.root import run

        run(COMMANDS)
