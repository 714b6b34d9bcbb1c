"""A server in the unikernel."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator

from farseal.errors import FarsealError
from farseal.guests.network import Network, Port
from farseal.guests.qemu import Hardware
from farseal.image import Image
from farseal.measuring.hosts.cores import Cores
from farseal.measuring.hosts.output import Output
from farseal.measuring.hosts.server import HostedServer, ServerProgram, describe_end
from farseal.measuring.server_facts import ServerFacts, node_facts
from farseal.measuring.subject import Setup
from farseal.node import ComputeNode
from farseal.placement import Placement

_ANNOUNCEMENT = re.compile(r"farseal: listening on (tcp|udp) ([0-9.]+):([0-9]+)\r?\n")


class _Server(HostedServer):
    def __init__(
        self,
        program: ServerProgram,
        port: int,
        output: Output,
        console: Output,
        node: ComputeNode,
        setup: Setup,
    ) -> None:
        super().__init__(program, port, output)
        self._console = console
        self._node = node
        self._paging = setup.paging

    def counters(self) -> dict[str, int]:
        return self._node.counters()

    def facts(self) -> ServerFacts:
        return node_facts("unikernel", self._node, self._paging)

    def _cause_of_end(self) -> str | None:
        if not self._node.has_ended():
            return None
        try:
            return f"{self._program.name} {describe_end(self._node.wait())} in the unikernel"
        except FarsealError as error:
            return str(error)

    def _listeners(self) -> list[Port]:
        found = _ANNOUNCEMENT.findall(self._console.text())
        return [Port(protocol, address, int(number)) for protocol, address, number in found]

    def _printed(self) -> str:
        return f"{self._output.text()}\n{_ANNOUNCEMENT.sub('', self._console.text())}"


@contextlib.contextmanager
def started(
    program: ServerProgram, image: Image, network: Network, setup: Setup, cores: Cores, output: Output
) -> Iterator[HostedServer]:
    with open(os.devnull) as nothing, Output() as console:
        hardware = Hardware(
            network=dataclasses.replace(network, announces=True),
            console=console.descriptor,
            connections=program.connections,
        )
        streams = (nothing.fileno(), output.descriptor, output.descriptor)
        placement = Placement(cores.rnic, cores.server)
        with ComputeNode(
            "unikernel", image, setup.paging, placement, streams, setup.accelerator, hardware
        ) as node:
            yield _Server(program, network.forwards[0].host.number, output, console, node, setup)
