"""A machine of its own must go on answering its memory node, whatever the kernel is busy with."""

import itertools
import socket
from functools import partial

import pytest

from farseal import native
from farseal.image import Image
from guests import Machine, free_port, in_guest
from helpers import program
from memnodes import Node, Process, wait_until
from relay import Relay

pytestmark = pytest.mark.long

# A second's worth. One or two may have been on their way before the kernel got busy.
HEARTBEATS = 4


@pytest.fixture
def relay():
    with Node() as node, Relay(node.port) as started:
        yield started


@pytest.fixture
def boot(relay, tmp_path):
    def start(argv, *options, line=""):
        image = tmp_path / "test.img"
        image.write_bytes(Image.of_program(list(map(str, argv))).pack())
        return Machine(
            None, "-kernel", image, "-append", f"local=8m memnode={in_guest(relay)} {line}", *options
        )

    return start


def await_heartbeats(relay, or_else=lambda: False):
    before = relay.control_pieces
    wait_until(
        lambda: relay.control_pieces >= before + HEARTBEATS or or_else(),
        failure="the heartbeats have stopped",
    )


def test_while_the_console_is_blocked(boot, relay, tmp_path):
    written, path = 512 << 10, tmp_path / "console"  # in one call, and more than a socket holds
    argv = ["busybox", "dd", "if=/dev/zero", f"bs={written}", "count=1"]
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        listener.settimeout(180)
        with boot(argv, "-serial", f"unix:{path}", line="console=com2"), listener.accept()[0] as console:
            console.settimeout(180)
            while (byte := console.recv(1)) != b"\0":
                assert byte
            for _ in range(2):  # the socket takes a moment to fill
                await_heartbeats(relay)
            with console.makefile("rb") as rest:
                assert rest.read(16 << 10) == bytes(16 << 10)


@pytest.mark.parametrize(
    "call", ["mprotect", *(pytest.param(call, marks=pytest.mark.longest) for call in ("munmap", "sendfile"))]
)
def test_during_one_long_call(call, boot, relay):
    """A call may be too short to tell. The program then makes a longer one, or ends."""
    with boot([program("long_calls"), call], "-m", "3G") as machine:

        def has_begun(count):
            assert machine.process.poll() is None, machine.console()
            return machine.console().count("begin\n") >= count

        def has_ended(count):
            return machine.console().count("end\n") >= count

        for count in itertools.count(1):
            wait_until(partial(has_begun, count), 180)
            await_heartbeats(relay, or_else=partial(has_ended, count))
            if not has_ended(count):
                break


@pytest.mark.longest
def test_while_a_core_waits_for_the_kernel_lock(boot, relay):
    """gdb stops one core in a system call, and lets only the other go on. Its next tick needs the lock."""
    port = free_port()
    with boot(["busybox", "cat"], "-smp", "2", "-gdb", f"tcp:127.0.0.1:{port}") as machine:
        machine.expect("local and the rest on")
        steps = [
            f"target remote 127.0.0.1:{port}",
            "hbreak farseal::kernel::io_syscall",
            "echo attached\\n",
            "continue",
            "delete",
            'eval "thread %d", 3 - $_thread',
            "set scheduler-locking on",
            "echo alone\\n",
            "continue",
        ]
        command = ["gdb", "-batch", native.built("lib/farseal-kernel.elf")]
        with Process([*command, *(word for step in steps for word in ("-ex", step))]) as gdb:
            gdb.read_until("attached")
            machine.type("a line\n")
            gdb.read_until("alone")
            for _ in range(3):  # an idle core naps for up to a second
                await_heartbeats(relay)
            assert gdb.process.poll() is None, gdb.errors()
