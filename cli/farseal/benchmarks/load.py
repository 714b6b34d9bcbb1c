"""Compares the load generator on one core with bare loops, against echo servers with and without offloads."""

import os
import socket
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

from farseal import child, native
from farseal.benchmarks.client_rates import (
    REPEAT_NS,
    REPEATS,
    highest_poisson_rate,
    medians,
    off_the_servers_core,
    open_loop,
    servers_core,
)
from farseal.benchmarks.programs import Cases
from farseal.errors import FarsealError
from farseal.measuring.subject import load_errors_reported
from farseal_loadgen import remote
from farseal_loadgen.address import Address
from farseal_loadgen.generator import CLOSED_LOOP_WINDOW, LoadGenerator
from farseal_loadgen.workloads import EchoWorkload

_PAPERS_RPS = 645_000

# What a bare end uses: UDP segmentation and coalescing, or sendmmsg and recvmmsg alone.
Means = Literal["offload", "plain"]


def run() -> Cases:
    with echo_server("offload") as address, off_the_servers_core():
        rates = medians(
            {"generator": partial(_generator, address), "floor": partial(_floor, address, "offload")}
        )
        rates["poisson"] = _poisson(address, rates["generator"])
        with _connected(address) as generator:
            lags = [open_loop(generator, _PAPERS_RPS)["sender_lag"] for _ in range(REPEATS)]
    with echo_server("plain") as address, off_the_servers_core():
        rates |= medians(
            {
                "plain_server.generator": partial(_generator, address),
                "plain_server.floor": partial(_floor, address, "offload"),
                "no_offload.floor": partial(_floor, address, "plain"),
            }
        )
        rates["plain_server.poisson"] = _poisson(address, rates["plain_server.generator"])
    cases: Cases = {case: {"value": round(rate), "unit": "rps"} for case, rate in rates.items()}
    for name in ("p50", "p99"):
        if None not in (values := [lag[f"{name}_us"] for lag in lags]):
            cases[f"lag.645k.{name}"] = {"value": statistics.median(values), "unit": "us"}
    return cases


@contextmanager
def echo_server(means: Means = "offload") -> Iterator[Address]:
    with Address("127.0.0.1", 0).bind() as bound, _bare(bound, "echo", means) as server:
        try:
            os.sched_setaffinity(server.pid, {servers_core()})
            yield Address(*bound.getsockname())
        finally:
            server.kill()


def _bare(own: socket.socket, *arguments: str) -> "subprocess.Popen[bytes]":
    argv = [str(native.built("libexec/bench-load-bare")), *arguments]
    return child.start(argv, stdin=own.fileno(), stdout=subprocess.PIPE)


@contextmanager
def _connected(address: Address) -> Iterator[LoadGenerator]:
    """It is closed after each turn: while any socket asks for timestamps, the bare loop pays for them."""
    with (
        load_errors_reported(),
        remote.connect(native.library(), address, "echo", EchoWorkload(), seed=1, threads=1) as generator,
    ):
        yield generator
    if generator.wrong_replies:
        raise FarsealError(f"{generator.wrong_replies:,} replies had the wrong content")


def _generator(address: Address) -> float:
    with _connected(address) as generator:
        return generator.peak(REPEAT_NS)


def _poisson(address: Address, peak_rps: float) -> float:
    with _connected(address) as generator:
        return highest_poisson_rate(generator, peak_rps, factor=0.85)


def _floor(address: Address, means: Means) -> float:
    with (
        address.connect() as connected,
        _bare(connected, "floor", means, str(CLOSED_LOOP_WINDOW), str(REPEAT_NS)) as loop,
    ):
        output, _ = loop.communicate()
    if loop.returncode != 0:
        raise FarsealError(f"the bare loop ended with status {loop.returncode}")
    return float(output)
