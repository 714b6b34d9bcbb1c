"""The paper's claims, and how each is put to the data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from farseal.figures import claims_load, claims_path
from farseal.figures.series import NotMeasuredError
from farseal.figures.store import Panels
from farseal.figures.verdict import Finding, Verdict
from farseal.figures.wording import TIMES, curve_name

_ARRAYS = {"array": "paged", "explicit": "trap-free"}
_THROUGH_MEMORY = "the rings are in shared memory, so there is no PCIe transaction to save"


@dataclass(frozen=True)
class Claim:
    section: str
    statement: str
    paper: str
    needs: tuple[str, ...]  # panels
    test: Callable[[Panels], Finding]


def judge_claims(panels: Panels) -> list[tuple[Claim, Finding]]:
    claims = (*_headlines(), *_breakdown(), *_case_study(), *_techniques())
    return [(claim, _judge(claim, panels)) for claim in claims]


def _judge(claim: Claim, panels: Panels) -> Finding:
    if missing := [name for name in claim.needs if name not in panels]:
        return Finding(Verdict.NOT_MEASURED, "", f"It needs the `{missing[0]}` panel.")
    try:
        return claim.test(panels)
    except NotMeasuredError as error:
        return Finding(Verdict.NOT_MEASURED, "", f"The data lacks {error}.")


def _headlines() -> Iterator[Claim]:
    for section, loser, factor, load in (
        ("Abstract", "yield.vaes", 9.63, 645),
        ("1", "busy.rnic", 5.66, 398),
    ):
        yield Claim(
            section,
            f"RocksDB: Adios-RNIC's P99.9 is up to {factor}{TIMES} lower than {curve_name(loser)}'s",
            f"{factor}{TIMES} at {load}k requests/s",
            ("rocksdb",),
            partial(
                claims_load.tail_lower_by, program="rocksdb", winner="yield.rnic", loser=loser, factor=factor
            ),
        )
    for program, kind in _ARRAYS.items():
        yield Claim(
            "Abstract",
            f"Offload loses when naive, and gains with overlap ({kind} array)",
            "Below 1 busy-waiting, above 1 yielding",
            (program,),
            partial(claims_load.overlap_is_essential, program=program),
        )


def _breakdown() -> Iterator[Claim]:
    for operation, engine, name, paper in (
        ("read", "vaes", "VAES", "23% lower"),
        ("write", "vaes", "VAES", "13% lower"),
        ("read", "aesni", "AES-NI", "Slightly lower"),
        ("write", "aesni", "AES-NI", "Slightly lower"),
    ):
        yield Claim(
            "5.1",
            f"Mean {operation.upper()} latency is lower with {name} than with the RNIC",
            paper,
            ("latency",),
            partial(claims_path.cpu_beats_rnic, operation=operation, engine=engine),
        )
    yield Claim(
        "5.2",
        "Offload adds about 1 µs to an unencrypted READ (taken as 0.5 to 2)",
        "About 1 µs",
        ("latency",),
        claims_path.offload_costs_a_microsecond,
    )


def _case_study() -> Iterator[Claim]:
    naive, overlapped = ("busy.vaes", "busy.rnic"), ("yield.rnic", "yield.vaes")
    for program, kind in _ARRAYS.items():
        for winner, loser in (
            naive,
            overlapped,
            ("yield.rnic", "yield.aesni"),
            ("yield.rnic", "yield.gcrypt"),
        ):
            yield Claim(
                "5.2",
                f"{curve_name(winner)} achieves more than {curve_name(loser)} ({kind} array)",
                "Slightly more" if (winner, loser) == naive else "Significantly more",
                (program, f"{program}-achievable"),
                partial(claims_load.higher_achievable, program=program, winner=winner, loser=loser),
            )
        for winner, loser in (naive, overlapped):
            yield Claim(
                "5.2",
                f"{curve_name(winner)} has a lower P99.9 than {curve_name(loser)} ({kind} array)",
                "Slightly lower" if (winner, loser) == naive else "Significantly lower",
                (program,),
                partial(claims_load.lower_tail, program=program, winner=winner, loser=loser),
            )
    for winner, loser in (naive, overlapped):
        yield Claim(
            "5.2",
            f"RocksDB: {curve_name(winner)} sustains more than {curve_name(loser)}",
            "Offload is effective only on Adios",
            ("rocksdb",),
            partial(claims_load.higher_peak, program="rocksdb", winner=winner, loser=loser),
        )
    yield Claim(
        "5.2",
        "FAISS: Adios-RNIC and Adios-VAES differ little (taken as within 10%)",
        "Minimal difference",
        ("faiss",),
        partial(claims_load.engines_alike, program="faiss"),
    )


def _techniques() -> Iterator[Claim]:
    yield Claim(
        "3.2",
        "Reconfiguring the tweak for each request adds little latency (taken as under 10%)",
        "Negligible",
        ("latency",),
        claims_path.reconfiguring_is_negligible,
    )
    for section, statement, paper, without, regime, if_held, if_not in (
        (
            "3.3",
            "Batching the configure with the data cuts latency",
            "Saves about 0.9 µs, 27% of a READ",
            "no_batching",
            "idle",
            "it saves a round trip, which here is between two cores and not over PCIe",
            _THROUGH_MEMORY,
        ),
        (
            "3.3",
            "Unsignaled configures lighten the host's work",
            "No figure given",
            "no_unsignaled",
            "yield",
            "the worker polls one completion for each page and not two",
            _THROUGH_MEMORY,
        ),
        (
            "3.4",
            "Pooling contexts avoids the cost of creating them",
            "Significant; no figure given",
            "no_pool",
            "yield",
            "without a pool, every request waits for the RNIC to create a context",
            "a context of the software RNIC is a table entry, which costs little to create",
        ),
    ):
        test = partial(
            claims_path.technique_helps, without=without, regime=regime, if_held=if_held, if_not=if_not
        )
        yield Claim(section, statement, paper, ("ablation",), test)
