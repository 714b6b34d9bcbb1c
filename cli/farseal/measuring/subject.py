"""What a sweep needs of the thing that it measures."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from farseal.command_line.smt_options import SmtOptions
from farseal.errors import FarsealError
from farseal.paging import Paging
from farseal.units import GIB
from farseal_loadgen.accounting import Fields
from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError
from farseal_loadgen.generator import LoadGenerator, PointOptions


@dataclasses.dataclass(frozen=True)
class Remote:
    """A server that is already up, and how to reach it."""

    address: Address
    pcap: Path | None = None
    configure_nic: bool = False
    smt: SmtOptions | None = None  # for an smt:// address
    threads: int | None = None  # None means as the free cores allow


@dataclasses.dataclass(frozen=True)
class Setup:
    """Where and how to start a server."""

    host: str
    paging: Paging
    accelerator: str | None = None  # None means KVM where it works

    def with_room_for(self, data_bytes: int | None) -> "Setup":
        """Sizes the embedded memory node, or the swap disk, for a server that is not one of Farseal's."""
        paging = self.paging
        if not data_bytes or paging.memnode_bytes or paging.memnodes or paging.pool:
            return self
        # An allocator and indexes add to the data, and Linux writes pages again once its swap is half full.
        return dataclasses.replace(self, paging=paging.replaced(memnode_bytes=4 * data_bytes + GIB))


@dataclasses.dataclass(frozen=True)
class Server:
    """One that holds its data and is ready to be measured."""

    generator: LoadGenerator
    conditions: Fields  # go into each point
    check: Callable[[], None]  # raises if the server has gone


class Subject(Protocol):
    """An application with its workload. `name` is the curve's, for progress lines and messages."""

    def started(self, setup: Setup, name: str, options: PointOptions) -> AbstractContextManager[Server]:
        """A fresh server, filled and warmed up."""

    def reached(self, server: Remote, name: str, options: PointOptions) -> AbstractContextManager[Server]: ...


@contextmanager
def load_errors_reported() -> Iterator[None]:
    try:
        yield
    except LoadError as error:
        raise FarsealError(str(error)) from error
