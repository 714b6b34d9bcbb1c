"""Times `farseal run` over tcp:// and Linux's swap on NBD under dm-crypt, in one emulated guest.

Both servers run natively on this machine's loopback, which the guest reaches by QEMU's user network.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from farseal.benchmarks.programs import Cases
from farseal.benchmarks.real_programs import guest, memory_servers, nbd_baseline, outcomes
from farseal.benchmarks.real_programs.plan import Plan, Program, case, farseal_command
from farseal.benchmarks.real_programs.running import STATS, Outcome
from farseal.commands.run import supervisor_command
from farseal.paging import Paging
from farseal_loadgen.progress import Progress


def _prefix(program: Program, share: int, node_port: int) -> list[str]:
    """Starts the supervisor directly, since the command's Python takes seconds to start under emulation."""
    paging = Paging(
        program.cap_bytes(share), memnodes=(f"tcp://{nbd_baseline.HOST}:{node_port}",), stats=STATS
    )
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
        guest.started(nbd_baseline.NETWORK) as linux,
    ):
        linux.shell(nbd_baseline.set_up(nbd_port))
        linux.shell(f"mkswap -q {nbd_baseline.DISK}; swapon {nbd_baseline.DISK}")
        # A first run reads the supervisor's files into the guest.
        linux.run(programs[0], _prefix(programs[0], 100, node_port))
        for done, program in enumerate(programs):
            progress(done / len(programs), program.name)
            cases |= _rounds(linux, program, node_port, plan.rounds)
    return {name: result | {"accelerator": "tcg"} for name, result in cases.items()}
