"""Compares the load generator with redis-benchmark, each on one core, against a plain Redis on another."""

import csv
import itertools
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from farseal import child, native
from farseal.benchmarks.client_rates import (
    REPEAT_NS,
    highest_poisson_rate,
    medians,
    off_the_servers_core,
    servers_core,
)
from farseal.benchmarks.programs import QUICK, Cases
from farseal.errors import FarsealError
from farseal.guests.debian_kernel import tool
from farseal.guests.network import LOOPBACK
from farseal.measuring.hosts import free_port
from farseal.measuring.stores import server_command
from farseal.measuring.subject import load_errors_reported
from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError
from farseal_loadgen.generator import CLOSED_LOOP_WINDOW, LoadGenerator, PointOptions
from farseal_loadgen.protocol import KEY_BYTES, Operation
from farseal_loadgen.stores import session
from farseal_loadgen.ycsb import Mix, YcsbWorkload

_RECORDS, _VALUE_BYTES = 10_000, 1024
_DEPTHS = (1, 16) if QUICK else (1, 4, 16)  # requests open on a connection
_TOOLS_REQUESTS = 20_000 if QUICK else 300_000
_START_SECONDS = 30


def run() -> Cases:
    rates: dict[str, float] = {}
    with load_errors_reported(), _server() as address, off_the_servers_core():
        _tool(address, Operation.SET, max(_DEPTHS))  # fills its keys, or its GETs would be short
        for operation, depth in itertools.product((Operation.GET, Operation.SET), _DEPTHS):
            with _connected(address, operation, depth) as generator:
                pair = medians(
                    {
                        "generator": partial(generator.peak, REPEAT_NS),
                        "tool": partial(_tool, address, operation, depth),
                    }
                )
                pair["poisson"] = highest_poisson_rate(generator, pair["generator"], factor=0.95)
            rates |= {f"{operation.name.lower()}.depth{depth}.{who}": rate for who, rate in pair.items()}
    return {case: {"value": round(rate), "unit": "rps"} for case, rate in rates.items()}


@contextmanager
def _server() -> Iterator[Address]:
    address = Address(LOOPBACK, free_port("tcp"), "tcp")
    argv = server_command("redis", address.host, address.port, 2 * CLOSED_LOOP_WINDOW)
    with child.start(argv, [servers_core()], stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _listens(address):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise FarsealError("redis-server did not start")
                time.sleep(0.02)
            yield address
        finally:
            server.kill()


def _listens(address: Address) -> bool:
    try:
        address.connect().close()
    except LoadError:
        return False
    return True


@contextmanager
def _connected(address: Address, operation: Operation, depth: int) -> Iterator[LoadGenerator]:
    workload = YcsbWorkload("ycsb-a", _RECORDS * (KEY_BYTES + _VALUE_BYTES), _VALUE_BYTES, seed=1, keys=0)
    # redis-benchmark sends one command at a time, which no mix of YCSB's does for SET.
    workload.mix, workload.operations = Mix({operation: 1}), (operation,)
    server = session.StoreServer("redis", address, CLOSED_LOOP_WINDOW // depth)
    with session.connect(native.library(), server, workload, PointOptions()) as generator:
        generator.fill(lambda _: None)
        yield generator
        generator.check()
        if generator.wrong_replies:
            raise FarsealError(f"Redis gave {generator.first_wrong}")


def _tool(address: Address, operation: Operation, depth: int) -> float:
    flags = {"h": address.host, "p": address.port, "t": operation.name, "n": _TOOLS_REQUESTS}
    flags |= {"c": CLOSED_LOOP_WINDOW // depth, "P": depth, "r": _RECORDS, "d": _VALUE_BYTES}
    words = [word for flag, value in flags.items() for word in (f"-{flag}", str(value))]
    result = child.run([str(tool("redis-benchmark", "redis-tools")), "--csv", *words], stdout=subprocess.PIPE)
    if result.returncode != 0:
        raise FarsealError(f"redis-benchmark ended with status {result.returncode}")
    [row] = csv.DictReader(result.stdout.decode().splitlines())
    return float(row["rps"])
