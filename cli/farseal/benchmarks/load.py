"""Compares the load generator on one core with bare loops, against echo servers with and without offloads."""

import os
import socket
import statistics
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Literal

from farseal import child, native
from farseal.benchmarks.programs import QUICK, Cases
from farseal.errors import FarsealError
from farseal.measuring.subject import load_errors_reported
from farseal_loadgen import remote
from farseal_loadgen.accounting import Fields
from farseal_loadgen.address import Address
from farseal_loadgen.generator import CLOSED_LOOP_WINDOW, LoadGenerator
from farseal_loadgen.workloads import EchoWorkload

_REPEATS = 1 if QUICK else 5
_REPEAT_NS = 400_000_000
_PAPERS_RPS = 645_000
_STEP, _MOST_STEPS = 0.85, 1 if QUICK else 24

# What a bare end uses: UDP segmentation and coalescing, or sendmmsg and recvmmsg alone.
Means = Literal["offload", "plain"]


def run() -> Cases:
    with echo_server("offload") as address, _off_the_servers_core():
        rates = _medians(
            {"generator": partial(_generator, address), "floor": partial(_floor, address, "offload")}
        )
        rates["poisson"] = _highest_poisson_rate(address, rates["generator"])
        with _connected(address) as generator:
            lags = [_open_loop(generator, _PAPERS_RPS)["sender_lag"] for _ in range(_REPEATS)]
    with echo_server("plain") as address, _off_the_servers_core():
        rates |= _medians(
            {
                "plain_server.generator": partial(_generator, address),
                "plain_server.floor": partial(_floor, address, "offload"),
                "no_offload.floor": partial(_floor, address, "plain"),
            }
        )
        rates["plain_server.poisson"] = _highest_poisson_rate(address, rates["plain_server.generator"])
    cases: Cases = {case: {"value": round(rate), "unit": "rps"} for case, rate in rates.items()}
    for name in ("p50", "p99"):
        if None not in (values := [lag[f"{name}_us"] for lag in lags]):
            cases[f"lag.645k.{name}"] = {"value": statistics.median(values), "unit": "us"}
    return cases


def _medians(cases: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    rounds = [{case: measure() for case, measure in cases.items()} for _ in range(_REPEATS)]
    return {case: statistics.median(rates[case] for rates in rounds) for case in cases}


@contextmanager
def echo_server(means: Means = "offload") -> Iterator[Address]:
    with Address("127.0.0.1", 0).bind() as bound, _bare(bound, "echo", means) as server:
        try:
            os.sched_setaffinity(server.pid, {max(os.sched_getaffinity(0))})
            yield Address(*bound.getsockname())
        finally:
            server.kill()


@contextmanager
def _off_the_servers_core() -> Iterator[None]:
    """Both clients inherit this affinity. The bare loop never yields, so it needs a core to itself."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus - {max(cpus)} or cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus)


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
        return generator.peak(_REPEAT_NS)


def _open_loop(generator: LoadGenerator, rate_rps: float) -> Fields:
    point = generator.new_point(rate_rps, _REPEAT_NS)
    generator.take_turn(point)
    return point.fields()


def _highest_poisson_rate(address: Address, peak_rps: float) -> float:
    """The first open-loop rate, from the peak down, that loses nothing and does not fall behind; else 0.

    A stall of the machine fails a run at any rate, so a search upwards would stop far too soon.
    """
    with _connected(address) as generator:
        for rate_rps in (peak_rps * _STEP**step for step in range(_MOST_STEPS)):
            point = _open_loop(generator, rate_rps)
            if point["completed"] == point["scheduled"] and not point["fell_behind"]:
                return rate_rps
    return 0


def _floor(address: Address, means: Means) -> float:
    with (
        address.connect() as connected,
        _bare(connected, "floor", means, str(CLOSED_LOOP_WINDOW), str(_REPEAT_NS)) as loop,
    ):
        output, _ = loop.communicate()
    if loop.returncode != 0:
        raise FarsealError(f"the bare loop ended with status {loop.returncode}")
    return float(output)
