"""Linux swap's major faults and pages moved, at the same sizes and caps. Emulation does not slow a count."""

from collections.abc import Sequence

from farseal.benchmarks.programs import Cases
from farseal.benchmarks.real_programs import guest, memory_servers, outcomes
from farseal.benchmarks.real_programs.plan import Plan, Program
from farseal_loadgen.progress import Progress

# Unlike zram and brd, null_blk does not make swap skip its readahead.
SWAP_IN_RAM = f"""
modprobe null_blk memory_backed=1 gb={memory_servers.SIZE_GIB} bs=4096 irqmode=0
echo none >/sys/block/nullb0/queue/scheduler
echo 0 >/sys/block/nullb0/queue/iostats
mkswap -q /dev/nullb0
swapon /dev/nullb0
"""


def measure(plan: Plan, programs: Sequence[Program], progress: Progress) -> Cases:
    """Each case runs once, whatever the plan's rounds."""
    cases: Cases = {}
    with guest.started() as linux:
        linux.shell(SWAP_IN_RAM)
        for done, program in enumerate(programs):
            progress(done / len(programs), program.name)
            linux.cache_files(program)
            for share in plan.shares:
                for readahead in guest.READAHEADS:
                    outcome = linux.swapped(program, share, readahead)
                    cases |= outcomes.counts(f"{program.name}.{share}.linux.{readahead}", [outcome])
    return cases
