"""Times and counts under `farseal run` on this machine, and exact LRU's misses for the patterns."""

import contextlib
import subprocess
from collections.abc import Sequence

import numpy as np

from farseal import child, replay
from farseal.benchmarks.guest_reader import PAGE_BYTES
from farseal.benchmarks.programs import Cases
from farseal.benchmarks.real_programs import batch_jobs, memory_servers, outcomes, running
from farseal.benchmarks.real_programs.plan import Plan, Program, case, farseal_command
from farseal.benchmarks.real_programs.running import Outcome
from farseal.benchmarks.real_programs.workloads import PATTERNS
from farseal.errors import FarsealError
from farseal_loadgen.progress import Progress


def _lru_misses(program: Program, shares: Sequence[int]) -> Cases:
    argv = [*batch_jobs.pattern_command(program.name, program.shrink), "--trace"]
    if (trace := child.run(argv, stdout=subprocess.PIPE)).returncode != 0:
        raise FarsealError(f"the trace of {program.name} ended with status {trace.returncode}")
    caps = [program.cap_bytes(share) // PAGE_BYTES for share in shares]
    misses = replay.misses(np.frombuffer(trace.stdout, "<u8"), caps, policies=("lru",))["lru"]
    cases: Cases = {}
    for share, count in zip(shares, misses, strict=True):
        cases |= case(f"{program.name}.{share}.lru.misses", count, "pages")
    return cases


def _interleaved(program: Program, prefixes: dict[str, list[str]], rounds: int) -> Cases:
    """Every other round goes backwards, so that neither of two builds always runs first."""
    seen: dict[str, list[Outcome]] = {name: [] for name in prefixes}
    for number in range(rounds):
        for name in reversed(prefixes) if number % 2 else prefixes:
            outcome = running.once(program.workload.run, program.compiled, prefixes[name], program.shrink)
            seen[name].append(program.checked(outcome, name))
    cases: Cases = {}
    for name, each in seen.items():
        cases |= outcomes.time_and_counts(f"{program.name}.{name}", each)
    return cases


def measure(plan: Plan, programs: Sequence[Program], progress: Progress) -> Cases:
    builds = {"": farseal_command()} | ({".beside": [str(plan.beside.absolute())]} if plan.beside else {})
    cases: Cases = {}
    with contextlib.ExitStack() as stack:
        sides: dict[str, tuple[list[str], str | None]] = {}
        if "embedded" in plan.parts:
            sides |= {f"embedded{build}": (farseal, None) for build, farseal in builds.items()}
        if "tcp" in plan.parts:
            for build, farseal in builds.items():  # a node for each, since their protocols may differ
                port = stack.enter_context(memory_servers.memory_node(farseal))
                sides[f"tcp{build}"] = (farseal, f"tcp://127.0.0.1:{port}")
        for done, program in enumerate(programs):
            progress(done / len(programs), program.name)
            prefixes = {
                f"{share}.{side}": running.far_prefix(farseal, program.cap_bytes(share), node)
                for share in plan.shares
                for side, (farseal, node) in sides.items()
            }
            cases |= _interleaved(program, {"plain": [], **prefixes}, plan.rounds)
            if program.name in PATTERNS:
                cases |= _lru_misses(program, plan.shares)
    return cases
