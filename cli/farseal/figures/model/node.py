"""Runs libexec/model, which is one compute node in virtual time."""

import json
import os
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

from farseal import native
from farseal.errors import FarsealError

Inputs = Mapping[str, int | str]  # the program's NAME=VALUE arguments
Counts = dict[str, int]

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


class Node:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process

    def load(self, seed: int, rate_rps: float, requests: int) -> Counts:
        return self._ask("load", seed, round(1e12 / rate_rps), requests)

    def saturate(self, seed: int, requests: int) -> Counts:
        return self._ask("load", seed, 0, requests)

    def peak_rps(self, seed: int, requests: int) -> float:
        return rate_rps(self.saturate(seed, requests))

    def fetch_ns(self, seed: int, unithreads: int, reads: int) -> float:
        """The time for each fetch, when unithreads read random pages as those of `bench path` do."""
        counts = self._ask("read", seed, unithreads, reads)
        return counts["elapsed_ns"] / counts["fetches"]

    def transfer_ns(self, writing: bool) -> int:
        return self._ask("transfer", int(writing))["elapsed_ns"]

    def _ask(self, *words: int | str) -> Counts:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        with suppress(BrokenPipeError):  # then there is no answer either
            os.write(self._process.stdin.fileno(), (" ".join(map(str, words)) + "\n").encode())
        if not (answer := self._process.stdout.readline()):
            raise FarsealError(f"the model ended with status {self._process.wait()}")
        return dict(json.loads(answer))


def rate_rps(counts: Counts) -> float:
    return round(counts["requests"] * 1e9 / counts["elapsed_ns"], 1)


@contextmanager
def start(inputs: Inputs) -> Iterator[Node]:
    """The program ends with its standard input, or with the calling thread."""
    argv = [str(native.built("libexec/model")), *(f"{name}={value}" for name, value in inputs.items())]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True) as process:
        yield Node(process)


def on_every_core(work: Callable[[_Job], _Result], jobs: Iterable[_Job]) -> dict[_Job, _Result]:
    """Each job has a node of its own, so the results do not depend on how many run at once."""
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        futures = {job: pool.submit(work, job) for job in jobs}
        return {job: future.result() for job, future in futures.items()}
    finally:
        pool.shutdown(cancel_futures=True)
