"""Times `farseal run` over tcp:// and Linux's swap on NBD under dm-crypt, in one emulated guest.

Both servers run natively on this machine's loopback, which the guest reaches by QEMU's user network.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from farseal.benchmarks.programs import Cases
from farseal.benchmarks.real_programs import guest, memory_servers, outcomes
from farseal.benchmarks.real_programs.plan import Plan, Program, case, farseal_command
from farseal.benchmarks.real_programs.running import STATS, Outcome
from farseal.commands.run import supervisor_command
from farseal.guests import debian_kernel, swap_guest
from farseal.paging import Paging
from farseal_loadgen.progress import Progress

_HOST = "10.0.2.2"  # this machine's loopback, as the guest sees it
_NETWORK = ("-nic", "user,ipv6=off,model=virtio-net-pci")

_SWAP_ON_NBD = """
modprobe -a virtio_net nbd aesni_intel dm_crypt
busybox ip address add 10.0.2.15/24 dev eth0
busybox ip link set eth0 up
nbd-client {host} {port} /dev/nbd0 -block-size 4096 -swap
echo none >/sys/block/nbd0/queue/scheduler
echo 0 >/sys/block/nbd0/queue/iostats
disk=/dev/nbd0
{encryption}
mkswap -q $disk
swapon $disk
"""


def check_machine() -> None:
    swap_guest.check_machine()
    for tool in ("nbdkit", "nbd-client"):
        debian_kernel.tool(tool, tool)


def _prefix(program: Program, share: int, node_port: int) -> list[str]:
    """Starts the supervisor directly, since the command's Python takes seconds to start under emulation."""
    paging = Paging(program.cap_bytes(share), memnodes=(f"tcp://{_HOST}:{node_port}",), stats=STATS)
    supervisor, *words = supervisor_command(paging, [])
    return [str(Path(supervisor).absolute()), *words]


def _rounds(linux: guest.Guest, program: Program, node_port: int, rounds: int) -> Cases:
    share = program.workload.small.share
    sides: dict[str, Callable[[], Outcome | None]] = {
        "plain": functools.partial(linux.run, program),
        "tcp": functools.partial(linux.run, program, _prefix(program, share, node_port)),
        **{
            f"nbd.{each}": functools.partial(linux.swapped, program, share, each) for each in guest.READAHEADS
        },
    }
    linux.cache_files(program)
    seen: dict[str, list[Outcome | None]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, run in sides.items():
            seen[name].append(run())
    cases = case(f"{program.name}.timed.far_bytes", program.far_bytes, "bytes")
    cases |= case(f"{program.name}.timed.share", share, "%")
    for name, each in seen.items():
        cases |= outcomes.time_and_counts(f"{program.name}.timed.{name}", each)
    return cases


def measure(plan: Plan, programs: Sequence[Program], progress: Progress) -> Cases:
    """The programs must have their small sizes."""
    cases: Cases = {}
    with (
        memory_servers.memory_node(farseal_command()) as node_port,
        memory_servers.nbd_server() as nbd_port,
        guest.started(_NETWORK) as linux,
    ):
        linux.shell(_SWAP_ON_NBD.format(host=_HOST, port=nbd_port, encryption=swap_guest.ENCRYPTION))
        # A first run reads the supervisor's files into the guest.
        linux.run(programs[0], _prefix(programs[0], 100, node_port))
        for done, program in enumerate(programs):
            progress(done / len(programs), program.name)
            cases |= _rounds(linux, program, node_port, plan.rounds)
    return {name: result | {"accelerator": "tcg"} for name, result in cases.items()}
