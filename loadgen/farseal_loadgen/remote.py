"""The load generator for a server that is somewhere else."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from farseal_loadgen.accounting import Fields, Link
from farseal_loadgen.address import Address
from farseal_loadgen.cores import default_threads
from farseal_loadgen.errors import LoadError
from farseal_loadgen.generator import LoadGenerator, PointOptions
from farseal_loadgen.loop import Limits
from farseal_loadgen.point import warn
from farseal_loadgen.probe import check_server
from farseal_loadgen.ring import Chunk
from farseal_loadgen.timestamps import Stamper, begin_receive_stamps, best_stamper, is_local, nic_of
from farseal_loadgen.trace import Trace
from farseal_loadgen.udp import UdpTarget, new_capture
from farseal_loadgen.workloads import Workload

_SECONDS_IN_RING = 4
_LEAST_RING_BYTES = 16 << 20
_STAMP_CHECK_NS = 20_000_000


class RemoteGenerator(LoadGenerator):
    _link = Link.DATAGRAMS

    def __init__(
        self,
        library: ctypes.CDLL,
        target: UdpTarget,
        address: Address,
        workload: Workload,
        seed: int,
        options: PointOptions | None = None,
        capture_file: int | None = None,
    ) -> None:
        super().__init__(library, target, workload, seed, options, target.threads)
        self._udp = target
        self._address = address
        self._capture_file = capture_file
        self._dropped_replies = 0  # in the latest run

    def measure(self, rate_rps: float, duration_ns: int) -> Fields:
        point = super().measure(rate_rps, duration_ns)
        if self._dropped_replies:
            warn(
                self._options.curve,
                f"the generator fell behind at {rate_rps:,.10g} requests/s: its own socket dropped"
                f" at least {self._dropped_replies:,} replies, which count as lost; raise net.core.rmem_max",
            )
        return point | {
            "dropped_replies": self._dropped_replies,
            "fell_behind": point["fell_behind"] or self._dropped_replies > 0,
            "timestamps": "hardware" if self._udp.stamper == Stamper.NIC else "software",
            "timestamp_source": self._udp.stamper.name.lower(),
        }

    def check_still_there(self) -> None:
        if self._udp.refusals:
            raise LoadError(f"the server at {self._address} went away during the run")

    def distrust_silent_nic(self) -> None:
        """Goes back to the kernel's stamps unless the NIC really gives both of a round trip's."""
        timed = []

        def record(trace: Trace) -> None:
            left_ns, back_ns = trace.slots["wire_sent_ns"], trace.slots["wire_received_ns"]
            timed.append(np.any((left_ns > 0) & (back_ns > left_ns)))

        self._run_closed(16, 1, _STAMP_CHECK_NS, record)
        if not any(timed):
            warn(self._options.curve, "the NIC gave no timestamps, so the kernel's are used")
            self._udp.stamper = Stamper.KERNEL

    def _capacity(self, requests: int, rate_rps: float) -> int:
        """No server shares this process, so a few seconds in hand are enough."""
        enough = max(int(rate_rps * _SECONDS_IN_RING), _LEAST_RING_BYTES // self._bytes_per_request)
        return super()._capacity(min(requests, enough), rate_rps)

    def _run(
        self,
        chunks: Iterator[Chunk],
        capacity: int,
        limits: Limits,
        record: Callable[[Trace], None],
        rate_rps: float,
    ) -> int:
        self.check_still_there()
        self._udp.capture_file = None if limits.window else self._capture_file
        before = self._udp.dropped_replies()
        strays = super()._run(chunks, capacity, limits, record, rate_rps)
        self._dropped_replies = self._udp.dropped_replies() - before
        return strays


@contextmanager
def connect(
    library: ctypes.CDLL,
    address: Address,
    app: str,
    workload: Workload,
    seed: int,
    options: PointOptions | None = None,
    pcap: Path | None = None,
    configure_nic: bool = False,
    threads: int | None = None,
) -> Iterator[RemoteGenerator]:
    """Raises unless a server is there that holds the workload's data.

    `threads` defaults to what the free cores allow. A capture is written by one thread.
    """
    if pcap and (threads or 1) > 1:
        raise LoadError("--pcap needs --threads 1, so that the capture is in order")
    with ExitStack() as stack:
        connected = stack.enter_context(address.connect())
        check_server(connected, address, app, workload)
        begin_receive_stamps(connected)
        stamper = stack.enter_context(best_stamper(nic_of(connected), configure_nic))
        capture_file = stack.enter_context(new_capture(pcap)) if pcap else None
        threads = threads or (1 if pcap else default_threads(is_local(connected)))
        others = [stack.enter_context(address.by_number(connected).connect()) for _ in range(threads - 1)]
        target = UdpTarget(library, [connected, *others], stamper)
        generator = RemoteGenerator(library, target, address, workload, seed, options, capture_file)
        if stamper == Stamper.NIC:
            generator.distrust_silent_nic()
        yield generator
