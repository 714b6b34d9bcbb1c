"""`farseal boot`"""

import signal
import sys
from pathlib import Path

import click

from farseal.command_line.metrics_option import Metrics, job_metrics_option
from farseal.command_line.options import TakesProgram, as_usage_error
from farseal.command_line.paging_options import paging_options
from farseal.guests import signal_relay
from farseal.guests.accelerator import accel_option
from farseal.guests.options import hardware_options
from farseal.guests.qemu import Hardware
from farseal.image import Image
from farseal.node import ComputeNode
from farseal.packing.options import (
    USAGE,
    cwd_option,
    environment_option,
    file_option,
    image_argument,
    image_of,
)
from farseal.packing.packer import find_program
from farseal.paging import Paging
from farseal.signals import ENDING
from farseal_loadgen.progress import stage

# Success, Farseal's own stop, and an end that somebody asked for: no missing file is the cause of these.
_NO_FAULT_OF_FILES = (0, 70, *(128 + number for number in (*ENDING, signal.SIGQUIT, signal.SIGPIPE)))


def _name_missing_files(node: ComputeNode, packed: Image, hardware: Hardware) -> None:
    from farseal.packing import missing

    _, shares = packed.with_folders_for(hardware.shares)
    if options := missing.options_for(node.missing_paths(), packed, shares, node.last_errors()):
        node.finish_line()
        click.echo(
            "farseal: the guest lacks files that the program looked for. If it needs them, add", err=True
        )
        click.echo(options, err=True)


@click.command(cls=TakesProgram, options_metavar=USAGE)
@environment_option
@file_option
@cwd_option
@hardware_options
@accel_option
@paging_options("boot")
@job_metrics_option
@image_argument
def boot(
    paging: Paging,
    metrics: Metrics,
    env: tuple[str, ...],
    accel: str | None,
    image_file: Path | None,
    program: list[str],
    files: tuple[str, ...],
    cwd: str | None,
    hardware: Hardware,
) -> None:
    """Run an image, or a Linux program, in the unikernel.

    Its memory is far. The standard streams and the exit status are the program's, and it gets our signals; a
    second SIGINT or SIGTERM ends it at once.

    \b
    Examples:
      farseal boot --local 16M --file big.txt -- sort big.txt
      farseal boot --forward tcp:6379:6379 -- redis-server --protected-mode no
    """
    with as_usage_error():
        hardware.cpus_for(paging.workers)
    metrics.export()
    with stage("packing the image", only_if_slow=True):
        packed = image_of(image_file, program, env, files, cwd, hardware.shares)
    node = ComputeNode("unikernel", packed, paging, streams=(0, 1, 2), accelerator=accel, hardware=hardware)
    node.show_as_job("boot")
    with node, signal_relay.passed_on(node):
        if hardware.gdb_port:
            from farseal.guests.debugging import gdb_command

            command = gdb_command(
                hardware.gdb_port, packed.program, find_program(program[0]) if program else None
            )
            click.echo(f"farseal: the guest is paused; attach with\n  {command}", err=True)
        status = node.wait()
        if status not in _NO_FAULT_OF_FILES:
            _name_missing_files(node, packed, hardware)
    sys.exit(status)
