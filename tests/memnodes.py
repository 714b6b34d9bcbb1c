"""Starts real memory nodes, and programs that page to them."""

import contextlib
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from farseal import child, native
from farseal.units import MIB
from helpers import STOPPED, program

EXTENT = MIB
REPLICAS_TIMEOUT = 15  # with which a node that waits for the CPU is least likely to be passed over as slow
SECRET = "000102030405060708090a0b0c0d0e0f"


def wait_until(condition, seconds=60, failure="waited in vain"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, failure
        time.sleep(0.02)
    return result


def wait_until_protected(counter):
    """Before a replica is killed, since on a busy machine the other may have been passed over as slow."""
    wait_until(lambda: counter("slow_nodes") == 0 and counter("unprotected_bytes") == 0)


@contextlib.contextmanager
def closed_port():
    """Yields HOST:PORT, which refuses connections until a node listens there. No other test is given it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


class Process:
    """One of our own, ended on leaving. `prefix` runs it in a namespace."""

    def __init__(self, argv, prefix=(), **options):
        self._errors = tempfile.TemporaryFile("ab+")  # noqa: SIM115
        argv = [str(word) for word in (*prefix, *argv)]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self.process = child.start(argv, text=True, **streams, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        with contextlib.suppress(BrokenPipeError), self._errors, self.process:
            pass

    def errors(self):
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode()

    def read_line(self, seconds=120):
        assert select.select([self.process.stdout], [], [], seconds)[0], f"no answer: {self.errors()}"
        return self.process.stdout.readline()

    def read_until(self, text):
        while text not in (line := self.process.stdout.readline()):
            assert line, self.errors()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        """Returns once every thread has stopped, which can be long after the signal on a busy machine."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOWAIT)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Node(Process):
    """`farseal memnode`. Other options are keywords, with underscores for dashes."""

    def __init__(self, size="64M", listen="tcp://127.0.0.1:0", prefix=(), env=None, patience=120, **options):
        flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
        command = [native.built("bin/farseal"), "memnode", "--listen", listen, "--size", size]
        super().__init__(
            [*command, *([] if "metrics" in options else ["--metrics", "0"]), *flags], prefix, env=env
        )
        self.greeting = self.read_line(patience)
        found = re.match(r"listening on (\S+) .* at (\S+)$", self.greeting)
        assert found, self.errors()
        self.url, self.metrics_url = found.groups()
        self.port = int(self.url.rpartition(":")[2])

    def metric(self, name, tenant=None):
        """Named without `farseal_memnode_`. Summed over the tenants, unless one is named."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            self.metrics_url, timeout=30
        ) as page:
            families = list(text_string_to_metric_families(page.read().decode()))
        values = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"farseal_memnode_{name}" and tenant in (None, sample.labels.get("tenant"))
        ]
        assert values, name
        return sum(values) if "_seconds" in name else int(sum(values))

    def held(self):
        return self.metric("tenant_held_bytes")

    def reload(self):
        """Sends SIGHUP, and returns the line with which the log answers."""

        def answers():
            return re.findall(
                "^farseal: ((?:reloaded|did not reload|.* has not changed).*)\n", self.errors(), re.M
            )

        known = len(answers())
        self.process.send_signal(signal.SIGHUP)
        return wait_until(lambda: answers()[known:])[0]

    def stop(self):
        """Returns its exit status."""
        self.process.terminate()
        return self.process.wait(60)


@contextlib.contextmanager
def nodes(count, **options):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Node(**options)) for _ in range(count)]


class Tenant(Process):
    """tests/programs/pages.cc with a pager of its own."""

    _has_churned = False

    def __init__(self, urls, replicas=1, timeout=None, crypto="auto", local=MIB, credential=None, prefix=()):
        if timeout is None:
            timeout = REPLICAS_TIMEOUT if replicas > 1 else 5
        urls = ",".join(getattr(each, "url", each) for each in urls)
        arguments = [
            urls,
            replicas,
            int(timeout * 1000),
            crypto,
            local,
            *([credential] if credential else []),
        ]
        super().__init__([program("pages-linux"), *arguments], prefix)

    def say(self, *words):
        with contextlib.suppress(BrokenPipeError):
            print(*words, file=self.process.stdin, flush=True)

    def finish(self):
        answer = self.read_line()
        assert answer.endswith("done\n"), self.errors()
        return answer

    def do(self, command, first=0, second=0):
        self.say(command, first, second)
        self.finish()

    def counter(self, name):
        self.say("counter", 0, 0, name)
        return int(self.finish().split()[0])

    def fill(self, pages, generation=1):
        self.do("map", pages)
        self.do("fill", generation)

    @contextlib.contextmanager
    def churning(self, pages, threads=2):
        """Random writes go on meanwhile. Every byte is checked afterwards."""
        if not self._has_churned:
            self.do("map", pages)
        self._has_churned = True
        self.say("churn", threads, 0)
        yield
        self.say("stop")
        self.finish()

    def wait_for_rebuild(self):
        wait_until(lambda: self.counter("rebuilt_bytes"))
        wait_until_protected(self.counter)

    def last_words(self, *command):
        """The message with which Farseal stops it."""
        self.say(*command)
        assert self.read_line() == "", "the command ran to its end"
        assert self.process.wait() == STOPPED, self.errors()
        return self.errors().splitlines()[-1]

    def refusal(self):
        """Why its pager did not start."""
        assert self.process.wait(60) == 1
        return self.errors()

    def leave(self):
        self.process.stdin.close()
        assert self.process.wait(60) == 0, self.errors()
