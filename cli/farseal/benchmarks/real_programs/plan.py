"""What is to be measured, and what all the parts share about one program."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from farseal import native
from farseal.benchmarks.programs import Cases
from farseal.benchmarks.real_programs import running
from farseal.benchmarks.real_programs.running import Outcome
from farseal.benchmarks.real_programs.workloads import WORKLOADS, Workload
from farseal.errors import FarsealError

NODES = ("embedded", "tcp")
PARTS = (*NODES, "linux", "timed")
SHARES = (100, 50, 20)
ROUNDS = 3


@dataclass(frozen=True)
class Plan:
    programs: Sequence[str] = tuple(WORKLOADS)
    shares: Sequence[int] = SHARES  # percentages of a program's far memory that are local
    parts: Sequence[str] = PARTS
    rounds: int = ROUNDS
    beside: Path | None = None  # another build's `farseal`
    is_small: bool = False  # every part uses the timed guest's sizes


@dataclass(frozen=True)
class Program:
    """A workload at one size."""

    workload: Workload
    compiled: Path
    shrink: int
    far_bytes: int
    digest: str  # of a plain run's output

    @classmethod
    def sized(cls, workload: Workload, compiled: Path, shrink: int) -> "Program":
        digest = running.once(workload.run, compiled, (), shrink).digest
        far_bytes = running.far_bytes(workload, compiled, farseal_command(), shrink)
        return cls(workload, compiled, shrink, far_bytes, digest)

    @property
    def name(self) -> str:
        return self.workload.name

    def cap_bytes(self, share: int) -> int:
        return running.cap_bytes(self.far_bytes, share)

    def checked(self, outcome: Outcome, where: str) -> Outcome:
        if outcome.digest != self.digest:
            raise FarsealError(f"{self.name} gave another output in the case {where} than in a plain run")
        return outcome


def farseal_command() -> list[str]:
    """Workloads run in folders of their own, so the path must not be relative."""
    first, *rest = native.command()
    return [str(Path(first).absolute()), *rest]


def case(name: str, value: float, unit: str) -> Cases:
    return {name: {"value": round(value, 4), "unit": unit}}
