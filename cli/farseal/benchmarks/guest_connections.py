"""`loopback.N` and `nic.N` of `farseal bench guest`: what a request costs with N connections open.

The NIC is on a tap in a network namespace, because QEMU's user network visits all its sockets for each frame.
"""

import contextlib
import shutil
import statistics
import subprocess
from collections.abc import Iterator, Sequence

import click

from farseal import child, native
from farseal.errors import FarsealError
from farseal.measuring.drift import without_drift

COUNTS = (10, 1000)

_GUEST = "10.9.0.2"
_LINK = "ip tuntap add tap mode tap; ip address add 10.9.0.1/24 dev tap; ip link set tap up"
_WITH_A_TAP = ("unshare", "--map-root-user", "--net", "sh", "-ec", f'{_LINK}; exec "$@"', "sh")


def _program() -> str:
    return str(native.built("libexec/bench-connections"))


@contextlib.contextmanager
def _first_line(argv: Sequence[str], what: str) -> Iterator[tuple[int, bytes]]:
    """With the id of the process, which lasts until the context ends."""
    with child.start(list(argv), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            if not (line := process.stdout.readline()):
                raise FarsealError(f"{what} ended early")
            yield process.pid, line
        finally:
            process.terminate()


def _loopback_ns(connections: int, requests: int) -> float:
    argv = [*native.command(), "boot", "--", _program(), str(connections), str(requests)]
    with _first_line(argv, f"the guest with {connections} connections to itself") as (_, line):
        return int(line)


def _nic_ns(connections: int, requests: int) -> float:
    boot = [*native.command(), "boot", "--tap", "tap", "--ip", f"{_GUEST}/24", "--", _program(), "serve"]
    with _first_line([*_WITH_A_TAP, *boot], "the guest that was to serve connections") as (pid, _):
        beside = ["nsenter", f"--target={pid}", "--user", "--net", "--preserve-credentials"]
        client = [*beside, _program(), str(connections), str(requests), _GUEST]
        with _first_line(client, f"the client with {connections} connections to a guest") as (_, line):
            return int(line)


def can_have_a_tap() -> bool:
    if not shutil.which("unshare") or not shutil.which("nsenter"):
        return False
    return subprocess.run([*_WITH_A_TAP, "true"], capture_output=True, check=False).returncode == 0


def request_costs(requests: int, repeats: int) -> dict[str, float]:
    """The nanoseconds from a request to its answer. The guests have the default kernel memory."""
    ways = {"loopback": _loopback_ns, "nic": _nic_ns}
    if not can_have_a_tap():
        click.echo("farseal: leaving out nic.N: this user cannot make a tap in a network namespace", err=True)
        del ways["nic"]
    samples: dict[str, list[float]] = {f"{way}.{count}": [] for way in ways for count in COUNTS}
    for _ in range(repeats):
        for way, measure in ways.items():
            for count in COUNTS:
                samples[f"{way}.{count}"].append(measure(count, requests))
    return without_drift(samples, statistics.geometric_mean)
