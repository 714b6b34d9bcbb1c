"""The options of `sweep` and `load` that say what is measured, and how a running server is reached."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from farseal.command_line.options import Command, with_options
from farseal.command_line.smt_options import SmtOptions, smt_options
from farseal.measuring import load_options
from farseal.measuring.faiss_options import FaissOptions, faiss_options
from farseal.measuring.load_options import APPS, DEFAULT_CONNECTIONS, ECHO, STORES
from farseal.measuring.own_options import own_options, workload_option
from farseal.measuring.record_options import RecordOptions, record_options
from farseal_loadgen.address import Address

if TYPE_CHECKING:
    from farseal.measuring.subject import Remote, Subject

_STORES_DEFAULT_MIX = "ycsb-b"
_MOST_CONNECTIONS = 10_000


@dataclass(frozen=True)
class SubjectOptions:
    app: str
    size_bytes: int
    seed: int
    zipf_theta: float | None
    records: RecordOptions
    faiss: FaissOptions
    connections: int | None

    @property
    def has_sockets(self) -> bool:
        """Whether the server listens for itself, and not through farseal_serve."""
        return self.app in STORES

    def check_hosts(self, hosts: Sequence[str]) -> None:
        if self.app == ECHO:
            raise click.UsageError("--app echo needs --target")
        load_options.check_hosts(hosts, f"--app {self.app}", self.has_sockets)

    def check_address(self, address: Address) -> None:
        if (address.scheme == "tcp") != (self.app in STORES):
            fitting = "a tcp://" if self.app in STORES else "a udp:// or smt://"
            raise click.UsageError(f"--app {self.app} needs {fitting} address")

    def subject(self) -> "Subject":
        if self.app in STORES:
            from farseal.measuring.stores import Store
            from farseal_loadgen.ycsb import YcsbWorkload

            mix, value_bytes = self.records.mix or _STORES_DEFAULT_MIX, self.records.value_bytes_or_default
            workload = YcsbWorkload(mix, self.size_bytes, value_bytes, self.seed, self.zipf_theta)
            return Store(self.app, workload, self.connections or DEFAULT_CONNECTIONS)
        from farseal.measuring.applications import Application

        return Application(self.app, self.size_bytes, self.seed, self.faiss, self.zipf_theta, self.records)


def subject_options(command: Command) -> Command:
    """Adds the options to a command, which gets them as one `what` argument."""

    @functools.wraps(command)
    def with_subject(
        app: str | None,
        workload: Path | None,
        size: int,
        seed: int,
        zipf_theta: float | None,
        records: RecordOptions,
        faiss: FaissOptions,
        connections: int | None,
        **arguments: Any,
    ) -> Any:
        # Only `sweep` has these three.
        program, files, env = (arguments.pop(name, ()) for name in ("program", "packed", "env"))
        if workload:
            own = own_options(workload, size, seed, connections, program, files, env)
            return command(what=own, **arguments)
        if not app:
            raise click.UsageError("give --app, or --workload for a server of your own")
        if program or files or env:
            raise click.UsageError("a program after `--`, --file and --env need --workload instead of --app")
        records.check(app)
        if zipf_theta and app in (ECHO, "faiss"):
            raise click.UsageError(f"--keys zipf is not for {app}, which has no keys")
        if connections and app not in STORES:
            raise click.UsageError("--connections is for a TCP server")
        what = SubjectOptions(app, faiss.data_size(size), seed, zipf_theta, records, faiss, connections)
        return command(what=what, **arguments)

    return with_options(
        with_subject,
        click.option(
            "--app",
            type=click.Choice([*APPS, *STORES, ECHO]),
            help="What the server runs. `echo` is any running server that sends each datagram back.",
        ),
        workload_option,
        load_options.size_option,
        load_options.seed_option,
        load_options.keys_option,
        record_options,
        click.option(
            "--connections",
            type=click.IntRange(1, _MOST_CONNECTIONS),
            metavar="N",
            help=f"To a TCP server.  [default: {DEFAULT_CONNECTIONS}]",
        ),
        faiss_options,
    )


@dataclass(frozen=True)
class RemoteOptions:
    pcap: Path | None
    configure_nic: bool
    threads: int | None
    smt: SmtOptions

    def refuse_any(self) -> None:
        """For a sweep that starts its own servers."""
        given = {
            "--pcap": self.pcap,
            "--enable-nic-timestamps": self.configure_nic,
            "--threads": self.threads,
        }
        for option, value in given.items():
            if value:
                raise click.UsageError(f"{option} needs --target")
        self.smt.checked_for(None)

    def remote(self, address: Address) -> "Remote":
        needs_udp = self.pcap or self.configure_nic
        if needs_udp and address.scheme == "tcp":
            raise click.UsageError("--pcap and --enable-nic-timestamps are for udp://")
        if self.threads and address.scheme not in ("udp", "tcp"):
            raise click.UsageError("--threads is for a udp:// or tcp:// server")
        secure = self.smt.checked_for(address, needs_udp)

        from farseal.measuring.subject import Remote

        return Remote(address, self.pcap, self.configure_nic, secure, self.threads)


def remote_options(command: Command) -> Command:
    """Adds the options to a command, which gets them as one `way` argument."""

    @functools.wraps(command)
    def with_remote(
        pcap: Path | None, configure_nic: bool, threads: int | None, smt: SmtOptions, **arguments: Any
    ) -> Any:
        return command(way=RemoteOptions(pcap, configure_nic, threads, smt), **arguments)

    options = (load_options.pcap_option, load_options.nic_option, load_options.threads_option)
    return with_options(with_remote, *options, smt_options(client=True))
