"""Runs the parts of a plan."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import click

from farseal.benchmarks.programs import Cases
from farseal.benchmarks.real_programs import linux_counts, nbd_baseline, on_host, ratios, timed_guest
from farseal.benchmarks.real_programs.plan import NODES, Plan, Program, case
from farseal.benchmarks.real_programs.workloads import WORKLOADS
from farseal.errors import FarsealError
from farseal.guests import debian_kernel
from farseal_loadgen.progress import stage

_PART_CHECKS = {"linux": debian_kernel.check_machine, "timed": nbd_baseline.check_machine}


def _passes(name: str, check: Callable[[], None]) -> bool:
    try:
        check()
    except FarsealError as error:
        click.echo(f"farseal: leaving out {name}: {error}", err=True)
        return False
    return True


def possible(plan: Plan) -> Plan:
    """The plan without the programs and parts for which this machine lacks a tool. A message names each."""
    programs = [name for name in plan.programs if _passes(name, WORKLOADS[name].check_machine)]
    parts = [part for part in plan.parts if _passes(f"the part {part}", _PART_CHECKS.get(part, lambda: None))]
    if not (programs and parts):
        raise FarsealError("nothing is left to measure")
    return dataclasses.replace(plan, programs=programs, parts=parts)


def run(plan: Plan) -> Cases:
    cases: Cases = {}
    with tempfile.TemporaryDirectory() as compiled:

        @functools.cache
        def programs(is_small: bool) -> list[Program]:
            workloads = (WORKLOADS[name] for name in plan.programs)
            with stage("finding the programs' sizes"):
                return [
                    Program.sized(each, Path(compiled), each.small.shrink if is_small else 1)
                    for each in workloads
                ]

        for name in plan.programs:
            WORKLOADS[name].compile(Path(compiled))
        for parts, description, measure, is_small in (
            (NODES, "measuring on this machine", on_host.measure, plan.is_small),
            (("linux",), "counting Linux's faults", linux_counts.measure, plan.is_small),
            (("timed",), "timing both in a guest", timed_guest.measure, True),
        ):
            if set(parts) & set(plan.parts):
                sized = programs(is_small)
                with stage(description) as progress:
                    cases |= measure(plan, sized, progress)
        if set(plan.parts) != {"timed"}:
            for program in programs(plan.is_small):
                cases |= case(f"{program.name}.far_bytes", program.far_bytes, "bytes")
    return cases | ratios.of(plan, cases)
