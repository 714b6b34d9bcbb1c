"""--workload, and what goes with it: the program after `--`, --file and --env."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from farseal.command_line.options import FILE, Command, with_options
from farseal.measuring import load_options
from farseal.packing.options import environment_option
from farseal.units import format_size
from farseal_loadgen.address import Address

if TYPE_CHECKING:
    from farseal.measuring.own_program import OwnProgram
    from farseal_loadgen.own.file import WorkloadFile

# By parameter. The file makes its own requests, and one thread sends them from many sockets.
_NOT_WITH_WORKLOAD = ("app", "zipf_theta", "mix", "value_size", "threads", "pcap", "configure_nic")

workload_option = click.option(
    "--workload",
    type=FILE,
    metavar="FILE.py",
    help="Instead of --app: a file that makes the requests of your own server, and judges its replies.",
)


def program_options(command: Command) -> Command:
    # Not named `files`, as in `boot`: the program's arguments may be files of this machine, which no output
    # may replace.
    file_option = click.option(
        "--file",
        "packed",
        type=click.Path(readable=False),
        metavar="PATH[:PLACE][:scratch]",
        multiple=True,
        help="Pack this file or folder with the program, if it runs in a guest. Repeatable.",
    )
    return with_options(command, environment_option, file_option)


@dataclass(frozen=True)
class OwnOptions:
    """It can stand in for a SubjectOptions."""

    file: "WorkloadFile"
    size_bytes: int | None
    seed: int
    connections: int | None
    program: Sequence[str]
    files: Sequence[str]
    env: Sequence[str]

    @property
    def has_sockets(self) -> bool:
        return self.file.transport in ("udp", "tcp")

    def check_hosts(self, hosts: Sequence[str]) -> None:
        path = self.file.path
        if not self.program:
            raise click.UsageError("--workload needs a program after `--`, or --target")
        load_options.check_hosts(hosts, self._transport, self.has_sockets)
        if self.has_sockets and not self.file.port:
            raise click.UsageError(f"{path} does not set PORT, on which {self.program[0]} is to listen")
        if not self.size_bytes and not _is_given("local"):
            raise click.UsageError(
                f"a fifth of the data is local by default, but its size is not known: set DATA_BYTES in"
                f" {path}, or give --size or --local"
            )

    def check_address(self, address: Address) -> None:
        if self.program or self.files or self.env:
            given = "a program" if self.program else "--file" if self.files else "--env"
            raise click.UsageError(f"{given} cannot be given with --target, which starts nothing")
        # A unikernel that has a NIC gives farseal_serve its datagrams.
        scheme = "tcp" if self.file.transport == "tcp" else "udp"
        if address.scheme != scheme:
            raise click.UsageError(f"{self._transport} needs a {scheme}:// address")

    def subject(self) -> "OwnProgram":
        from farseal.measuring.own_program import OwnProgram
        from farseal.measuring.subject import load_errors_reported
        from farseal_loadgen.own.workload import OwnWorkload

        with load_errors_reported():
            workload = OwnWorkload(self.file, self.size_bytes)
        connections = self.connections or load_options.DEFAULT_CONNECTIONS
        return OwnProgram(workload, self.seed, connections, self.program, self.files, self.env)

    @property
    def _transport(self) -> str:
        return f"the TRANSPORT of {self.file.path} is {self.file.transport!r}, which"


def own_options(
    path: Path,
    size: int,
    seed: int,
    connections: int | None,
    program: Sequence[str],
    files: Sequence[str],
    env: Sequence[str],
) -> OwnOptions:
    """Runs the workload file. `size` counts only if --size was typed."""
    for parameter in click.get_current_context().command.params:
        if parameter.name in _NOT_WITH_WORKLOAD and _is_given(parameter.name):
            raise click.UsageError(f"{parameter.opts[0]} cannot be given with --workload")

    from farseal.measuring.subject import load_errors_reported
    from farseal_loadgen.own.file import WorkloadFile

    with load_errors_reported():
        file = WorkloadFile(path)
    if connections and file.transport != "tcp":
        raise click.UsageError("--connections is for a TCP server")
    typed_bytes = size if _is_given("size") else None
    if typed_bytes and file.data_bytes and typed_bytes != file.data_bytes:
        raise click.UsageError(
            f"--size is {format_size(typed_bytes)}, but {path} sets DATA_BYTES to {file.data_bytes:,}:"
            " drop one"
        )
    return OwnOptions(file, typed_bytes or file.data_bytes, seed, connections, program, files, env)


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) not in (None, ParameterSource.DEFAULT)
