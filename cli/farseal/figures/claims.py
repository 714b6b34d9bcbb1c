"""The paper's claims, and how each is put to the data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from farseal.figures import claims_load, claims_path
from farseal.figures.series import NotMeasuredError
from farseal.figures.store import Panels
from farseal.figures.verdict import Finding, Verdict
from farseal.figures.wording import TIMES, curve_name

_ARRAYS = {"array": "paged", "explicit": "trap-free"}

# By how many times RocksDB's P99.9 is lower with Adios-RNIC, and at how many thousand requests a second.
HEADLINES = {"yield.vaes": (9.63, 645), "busy.rnic": (5.66, 398)}


@dataclass(frozen=True)
class Claim:
    section: str
    statement: str
    paper: str
    needs: tuple[str, ...]  # panels
    test: Callable[[Panels], Finding]
    is_nic_timing: bool = False  # so a NIC model decides it
    if_assumed: str = ""  # for the figure, if a NIC model leaves it without meaning
    has_cpu_cipher: bool = True  # which emulation slows a hundredfold, while the RNIC's runs natively


class Basis(NamedTuple):
    """What a run's figures rest on, beside real machines."""

    has_nic_model: bool = False
    is_emulated: bool = False
    is_modelled: bool = False


_MEASUREMENT = Basis()


def judge_claims(panels: Panels, basis: Basis = _MEASUREMENT) -> list[tuple[Claim, Finding]]:
    claims = (*_headlines(), *_breakdown(), *_case_study(), *_techniques())
    return [(claim, _judge(claim, panels, basis)) for claim in claims]


def _judge(claim: Claim, panels: Panels, basis: Basis) -> Finding:
    if basis.is_emulated and claim.has_cpu_cipher:
        return Finding(Verdict.NOT_MEASURED, "the CPU's cipher is emulated")
    if missing := [name for name in claim.needs if name not in panels]:
        return Finding(Verdict.NOT_MEASURED, f"no `{missing[0]}` panel")
    try:
        found = claim.test(panels)
    except NotMeasuredError as error:
        return Finding(Verdict.NOT_MEASURED, f"the data lacks {error}")
    if basis.has_nic_model and claim.is_nic_timing:
        return Finding(Verdict.ASSUMED, claim.if_assumed or found.ours)
    # A model has no noise to blame: each seed is a fair run, and the claim has failed in one.
    if basis.is_modelled and found.verdict is Verdict.UNCLEAR:
        return Finding(Verdict.NOT_HELD, f"{found.ours}, for some seeds")
    return found


def _headlines() -> Iterator[Claim]:
    for section, (loser, (factor, load)) in zip(("Abstract", "1"), HEADLINES.items(), strict=True):
        yield Claim(
            section,
            f"RocksDB: Adios-RNIC's P99.9 is up to {factor}{TIMES} lower than {curve_name(loser)}'s",
            f"{factor}{TIMES} at {load}k/s",
            ("rocksdb",),
            partial(
                claims_load.tail_lower_by, program="rocksdb", winner="yield.rnic", loser=loser, factor=factor
            ),
            has_cpu_cipher=not loser.endswith("rnic"),
        )
    for program, kind in _ARRAYS.items():
        yield Claim(
            "Abstract",
            f"Offload loses when naive, and gains with overlap ({kind} array)",
            "RNIC ÷ VAES below 1, then above",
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
            is_nic_timing=True,
        )
    yield Claim(
        "5.2",
        "Offload adds about 1 µs to an unencrypted READ (taken as 0.5 to 2)",
        "About 1 µs",
        ("latency",),
        claims_path.offload_costs_a_microsecond,
        is_nic_timing=True,
        has_cpu_cipher=False,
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
                "Slightly" if (winner, loser) == naive else "Significantly",
                (program, f"{program}-achievable"),
                partial(claims_load.higher_achievable, program=program, winner=winner, loser=loser),
            )
        for winner, loser in (naive, overlapped):
            yield Claim(
                "5.2",
                f"{curve_name(winner)} has a lower P99.9 than {curve_name(loser)} ({kind} array)",
                "Slightly" if (winner, loser) == naive else "Significantly",
                (program,),
                partial(claims_load.lower_tail, program=program, winner=winner, loser=loser),
            )
    for winner, loser in (naive, overlapped):
        yield Claim(
            "5.2",
            f"RocksDB: {curve_name(winner)} sustains more than {curve_name(loser)}",
            "No figure",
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
        is_nic_timing=True,
        if_assumed="within the offload delay",
    )
    for section, statement, paper, without, regime in (
        (
            "3.3",
            "Batching the configure with the data cuts latency",
            "By about 0.9 µs",
            "no_batching",
            "idle",
        ),
        ("3.3", "Unsignaled configures raise throughput", "No figure", "no_unsignaled", "yield"),
        ("3.4", "Pooling contexts raises throughput", "No figure", "no_pool", "yield"),
    ):
        test = partial(claims_path.technique_helps, without=without, regime=regime)
        yield Claim(
            section,
            statement,
            paper,
            ("ablation",),
            test,
            is_nic_timing=regime == "idle",
            has_cpu_cipher=False,
        )
