"""A compute node: a program on one of the two hosts, with its RNIC and its memory node."""

import contextlib
import dataclasses
import functools
import json
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import TracebackType

from farseal import child
from farseal.backend import MAX_MESSAGE_BYTES, Backend
from farseal.errors import FarsealError
from farseal.files.overwrites import refuse_overwrites
from farseal.guests.qemu import QEMU, Guest, Hardware
from farseal.image import Image, kernel_file
from farseal.paging import Paging
from farseal.placement import Placement, place

HOSTS = ("unikernel", "linux")

_FINISH_SECONDS = 20
_NOTICE_SECONDS = 60
_SIGNS_OF_PAGING = ("local_bytes", "remote_bytes", "fetches")
# Linux runs no handler then, so the program cannot say this itself.
_BUS_ERROR_HINT = ", a bus error. A fault on far memory causes one if a raw system call has blocked SIGBUS"


class NotServingError(FarsealError):
    """A program that lives has not called farseal_serve() in the time allowed."""


class ComputeNode:
    """A context manager: entering starts the program, and leaving ends it.

    `argv` may be an Image for the unikernel. `pin` keeps the RNIC and the workers on different cores,
    or on those that it names.
    `streams` are the program's standard streams; by default it has no input and shares our output.
    `accelerator` and `hardware` are for the unikernel. `env` adds NAME=VALUE words to the environment,
    unless `argv` is an Image.
    """

    def __init__(
        self,
        host: str,
        argv: Sequence[str] | Image,
        paging: Paging,
        pin: bool | Placement = False,
        streams: tuple[int, int, int] | None = None,
        accelerator: str | None = None,
        hardware: Hardware | None = None,
        env: Sequence[str] = (),
    ) -> None:
        if host not in HOSTS or (host == "linux" and isinstance(argv, Image)):
            raise FarsealError(
                f"{host!r} is not a host for this program; the hosts are {' and '.join(HOSTS)}"
            )
        self._argv = argv.argv if isinstance(argv, Image) else tuple(argv)
        self._paging = paging
        self._pin = pin
        self._env = dict(word.split("=", 1) for word in env)
        self._streams = streams
        self._ended = False
        self.extra_stats: dict[str, int] = {}  # written to --stats with the node's own
        self._job: tuple[str, str] | None = None
        self._guest = None
        if host == "unikernel":
            self._image = argv if isinstance(argv, Image) else Image.of_program(argv, env)
            self._guest = Guest(self._image, paging, accelerator, hardware)
        self.accelerator = self._guest.accelerator if self._guest else "native"
        self.ram_bytes = self._guest.ram_bytes if self._guest else None
        self.rnic_threads = 0  # until it starts

    @property
    def is_guest(self) -> bool:
        return self._guest is not None

    @property
    def pid(self) -> int:
        """Of the program, or of its QEMU."""
        return self._process.pid

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def refit_guest(self, arguments: Sequence[str], files: Sequence[str], hardware: Hardware) -> None:
        """Before it starts: adds to its program's arguments and files, and replaces its machine."""
        self._image = dataclasses.replace(self._image, argv=(*self._image.argv, *arguments)).with_files(files)
        self._guest = Guest(self._image, self._paging, self.accelerator, hardware)
        self.ram_bytes = self._guest.ram_bytes

    def show_as_job(self, kind: str, program: str | None = None) -> None:
        """Before it starts: lets `farseal top`, `resize` and the metrics exporter reach it."""
        self._job = kind, program or os.path.basename(self._argv[0])

    def __enter__(self) -> "ComputeNode":
        with contextlib.ExitStack() as stack:
            streams = self._streams or (stack.enter_context(open(os.devnull)).fileno(), 1, 2)
            self._check_outputs()
            workers = self._guest.cpus if self._guest else self._paging.workers
            placement = place(sorted(os.sched_getaffinity(0)), workers, self._paging.rnic_threads)
            if isinstance(self._pin, Placement):
                placement = self._pin
            self.rnic_threads = len(placement.rnic_cpus)
            paging = self._paging.replaced(rnic_threads=self.rnic_threads)
            self._backend = stack.enter_context(contextlib.closing(Backend(paging, self.ram_bytes)))
            node_cpus = placement.worker_cpus if self._pin else []
            if node_cpus:
                self._backend.pin(placement.rnic_cpus)
            start = functools.partial(self._guest.start, self._backend) if self._guest else self._start
            self._process = start(streams, node_cpus)
            stack.callback(self._end)
            if self._job:
                self._backend.open_status_socket(*self._job)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._cleanup:
            if kind is None and self._process.poll() is None and self._backend.is_serving():
                self._backend.request_finish()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(_FINISH_SECONDS)

    def _start(self, streams: tuple[int, int, int], cpus: Sequence[int]) -> "subprocess.Popen[bytes]":
        files = (self._backend.block_file, self._backend.dma_file, self._backend.doorbell)
        environment = {**os.environ, **self._env, "FARSEAL_LAUNCH": ",".join(map(str, files))}
        stdin, stdout, stderr = streams
        return child.start(
            self._argv, cpus, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=files, env=environment
        )

    def _end(self) -> None:
        self._process.kill()
        self._process.wait()
        if self._guest:
            self._guest.finish_console()
            self._guest_status = self._backend.guest_exit_status()
        self._ended = True
        if self._paging.stats:
            from farseal.files.output_file import replacing

            text = json.dumps(self._backend.stats() | self.extra_stats, indent=2)
            try:
                with replacing(self._paging.stats) as file:
                    file.write(text.encode() + b"\n")
            except (FarsealError, OSError):
                self.finish_line()
                raise

    def _check_outputs(self) -> None:
        """Finds a bad path before the run, and not after it."""
        paging = self._paging
        secrets = filter(None, (paging.credential, paging.nic_keys))
        inputs = [*secrets, *([*self._image.sources, kernel_file()] if self._guest else self._argv[:1])]
        refuse_overwrites(
            inputs=inputs, options={"stats": paging.stats, "trace": paging.trace, "backing": paging.backing}
        )
        if paging.stats:
            from farseal.files.output_file import check_replaceable

            check_replaceable(paging.stats, "statistics")

    @property
    def crypto(self) -> str:
        """The engine in use, once the pager has started."""
        return str(self._backend.stats()["crypto"])

    def counters(self) -> dict[str, int]:
        others = ("format", "crypto", "inputs")
        return {name: value for name, value in self._backend.stats().items() if name not in others}

    def held_bytes(self) -> int:
        """The program's far memory, here and on the memory nodes."""
        counters = self.counters()
        return counters["local_bytes"] + counters["remote_bytes"]

    def wait(self) -> int:
        """Waits for the program to end. Returns its exit status as a shell would give it."""
        status = self._process.wait()
        if not self._guest:
            return status if status >= 0 else 128 - status
        self._guest.finish_console()
        program_status = self._guest_status if self._ended else self._backend.guest_exit_status()
        if program_status is not None:
            return program_status
        how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
        self.finish_line()
        raise FarsealError(f"{QEMU} {how} before the program had ended")

    def finish_line(self) -> None:
        """Call before printing a message, in case a guest's program has left a line unfinished."""
        if self._guest:
            self._guest.finish_line()

    def missing_paths(self) -> list[str]:
        """The latest paths that a guest's program looked for in vain, oldest first. Trust none."""
        return self._backend.missing_paths()

    def last_errors(self) -> str:
        """The last few KiB of a guest program's standard error."""
        return self._backend.last_errors()

    def send_signal(self, number: int) -> None:
        """To the program, on either host."""
        if self._guest:
            self._backend.signal_guest(number)
        else:
            self._process.send_signal(number)

    def is_paused(self) -> bool:
        """Whether the guest waits for gdb."""
        return bool(self._guest and self._guest.is_paused())

    def check_alive(self) -> None:
        if (status := self._process.poll()) is None:
            return
        hint = _BUS_ERROR_HINT if status == -signal.SIGBUS and not self._guest else ""
        raise FarsealError(f"{os.path.basename(self._argv[0])} ended with status {self.wait()}{hint}")

    def is_serving(self) -> bool:
        """Whether the program has called farseal_serve."""
        return self._backend.is_serving()

    def wait_until_serving(
        self, on_progress: Callable[[], None] | None = None, patience_seconds: float | None = None
    ) -> None:
        """Raises if the program ends, or if `patience_seconds` pass in which it neither serves nor pages.

        Without that limit it says from time to time that it still waits."""
        name = os.path.basename(self._argv[0])
        paged, paged_at, notice_seconds = None, time.monotonic(), _NOTICE_SECONDS
        while not self._backend.is_serving():
            self.check_alive()
            if on_progress:
                on_progress()
            counters = self.counters()
            if (now_paged := [counters[each] for each in _SIGNS_OF_PAGING]) != paged or self.is_paused():
                paged, paged_at = now_paged, time.monotonic()
            if (idle := time.monotonic() - paged_at) > (patience_seconds or notice_seconds):
                state = f"{name} has not called farseal_serve(), and has not paged for {idle:.0f} s"
                if patience_seconds:
                    raise NotServingError(state)
                print(f"farseal: still waiting: {state}", file=sys.stderr)
                notice_seconds *= 3
            time.sleep(0.02)

    @contextlib.contextmanager
    def attach(self, client: int) -> Iterator[None]:
        """Runs the fabric::PacketClient at that address in the RNIC's loop."""
        self._backend.attach(client)
        try:
            yield
        finally:
            self._backend.attach(None)

    def exchange(
        self, requests: Sequence[bytes], replies: int | None = None, timeout: float = 60
    ) -> list[bytes]:
        """Sends the requests at once, and returns that many replies in the order that they come."""
        if any(len(request) > MAX_MESSAGE_BYTES for request in requests):
            raise FarsealError(f"a request can have at most {MAX_MESSAGE_BYTES} bytes")
        wanted = len(requests) if replies is None else replies
        unsent = deque(requests)
        received: list[bytes] = []
        deadline = time.monotonic() + timeout
        while unsent or len(received) < wanted:
            while unsent and self._backend.send(unsent[0]):
                unsent.popleft()
            if (reply := self._backend.receive()) is not None:
                received.append(reply)
                continue
            self.check_alive()
            if time.monotonic() > deadline:
                raise FarsealError(f"only {len(received)} of {wanted} replies came in {timeout:g} s")
            time.sleep(0.001)
        return received
