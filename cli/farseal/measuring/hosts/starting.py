"""Starts a server on the host that a sweep asks for."""

import contextlib
import os
from collections.abc import Iterator

from farseal.errors import FarsealError
from farseal.guests.network import LOOPBACK, Addressing, Forward, Network, Port
from farseal.image import Image
from farseal.measuring.hosts import in_unikernel, on_linux_swap, under_run
from farseal.measuring.hosts.cores import allowed_cores, generator_on, share
from farseal.measuring.hosts.options import check_options
from farseal.measuring.hosts.output import Output
from farseal.measuring.hosts.server import HostedServer, ServerProgram, free_port
from farseal.measuring.subject import Setup
from farseal.packing.packer import find_program

_GUEST_ADDRESSING = Addressing("10.0.2.15/24")


def _check_program(name: str) -> None:
    path = find_program(name)
    if path is None:
        hint = f"; for the file in this folder write ./{name}" if os.path.isfile(name) else ": install it"
        raise FarsealError(f"{name} is not in PATH{hint}")
    if not os.path.isfile(path):
        raise FarsealError(f"there is no program {name}")


@contextlib.contextmanager
def hosted(setup: Setup, program: ServerProgram, data_bytes: int | None) -> Iterator[HostedServer]:
    """Call wait_until() next. `data_bytes` is None if nobody knows how much the server will hold.

    Within the block this thread, and any that it starts, keeps off the server's cores. The server ends with
    the block, or with this thread.
    """
    check_options(setup.host, setup.paging, setup.accelerator)
    _check_program(program.argv[0])
    setup = setup.with_room_for(data_bytes)
    paging = setup.paging
    cores = share(allowed_cores(), paging.workers, paging.rnic_threads)
    with generator_on(cores.generator), Output() as output:
        if setup.host == "run":
            starting = under_run.started(program, paging, cores, output)
        else:
            image = Image.of_program(program.argv, program.env, program.files)
            outside = Port(program.transport, LOOPBACK, free_port(program.transport))
            network = Network(forwards=(Forward(outside, program.port),), addressing=_GUEST_ADDRESSING)
            guest = in_unikernel if setup.host == "unikernel" else on_linux_swap
            starting = guest.started(program, image, network, setup, cores, output)
        with starting as server:
            yield server
