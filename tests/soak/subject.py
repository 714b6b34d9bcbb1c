"""tests/programs/soak, on each of the ways to page."""

import contextlib
import select
import time

from farseal import jobs, native
from helpers import program
from memnodes import Process

HOSTS = ("library", "run", "unikernel")


class Ended(Exception):
    """The program has, and did not answer."""


def _command(host, seed, options):
    if host == "library":
        words = (
            f"{name}={','.join(value) if name == 'memnode' else value}" for name, value in options.items()
        )
        return [program("soak-linux"), seed, *words]
    flags = [f"--memnode={url}" for url in options.get("memnode", ())]
    flags += [f"--{name}={value}" for name, value in options.items() if name != "memnode"]
    verb, name = ("run", "soak-unmodified") if host == "run" else ("boot", "soak-unikernel")
    return [*native.command(), verb, *flags, "--", program(name), seed]


class Subject(Process):
    """Any wait for it that takes `patience` seconds is a hang."""

    def __init__(self, host, seed, options, patience):
        super().__init__(_command(host, seed, options))
        self._host = host
        self._patience = patience

    def _ask(self, command, count=0):
        with contextlib.suppress(BrokenPipeError):
            print(command, count, file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], self._patience)[0], f"HANG in `{command}`"
        if not (answer := self.process.stdout.readline()):
            raise Ended
        return int(answer)

    def work(self, steps=200):
        self._ask("steps", steps)

    def hurry(self, steps):
        """Returns at once, so that what follows happens in the middle of transfers."""
        self._ask("hurry", steps)

    def check(self):
        self._ask("check")

    @contextlib.contextmanager
    def resting(self):
        """Meanwhile work() does nothing."""
        self._ask("rest", 1)
        yield
        self._ask("rest", 0)

    def can_pin(self):
        return self._host != "unikernel" and self._ask("can_pin")

    def pin(self, wanted):
        """Returns how often the kernel has written to pinned memory."""
        return self._ask("pin", int(wanted))

    def counter(self, name):
        if self._host != "run":
            return self._ask(name)
        self.work(1)
        return self.wait_until(lambda: jobs.read(self.process.pid), "its counters")["counters"][name]

    def wait_until(self, condition, what):
        deadline = time.monotonic() + self._patience
        while not (result := condition()):
            if self.process.poll() is not None:
                raise Ended
            assert time.monotonic() < deadline, f"HANG in the wait for {what}"
            time.sleep(0.05)
        return result

    def status(self):
        """Lets it check every byte and end, if it has not ended."""
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        return self.process.wait(self._patience)
