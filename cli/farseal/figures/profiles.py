"""What is measured, at what size, and for how long."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from farseal.measuring.faiss_options import DEFAULT_FAISS, FaissOptions
from farseal.paging import EMBEDDED
from farseal.units import GIB, KIB, MIB

PAPER_LINK_DELAY_NS = 3_300  # the paper's RDMA READ latency (its section 3.3)
CONTROL = "local"
TARGET = "target"  # the curve of a --target that names none
SEED = 1
MODEL = "model"  # the profile that runs in virtual time, and its host
ADIOS_WORKERS = 8

# A panel is one data file. Those of a figure are measured in this order.
FIGURES = {
    "fig4": ("latency",),
    "fig5": ("array", "explicit", "array-achievable", "explicit-achievable"),
    "fig6": ("rocksdb", "faiss"),
    "ablation": ("ablation",),
    "map": ("map", "scale", "sweep"),
}
MAP_PANELS = FIGURES["map"]  # only the model has these
PATH_PANELS = ("latency", "ablation")  # these time the secure path alone, with no server

ENGINES = ("none", "aesni", "vaes", "gcrypt", "rnic")
VARIANTS = ("all", "no_batching", "no_unsignaled", "no_pool", "none_of_them")  # the ablation's

# A curve is FETCH.ENGINE, with .prefetch if that is on.
PAIRS = tuple(f"{fetch}.{engine}" for fetch in ("busy", "yield") for engine in ("aesni", "vaes", "rnic"))
CURVES = {
    "array": (*PAIRS, "yield.gcrypt", CONTROL),
    "explicit": (*PAIRS, "yield.gcrypt", CONTROL),
    "rocksdb": (*PAIRS, CONTROL),
    "faiss": (*PAIRS, "busy.rnic.prefetch", "yield.rnic.prefetch"),
}

_MS = 10**6
_UNRECORDED = ("credential", "nic_keys", "faiss")


def figures_of(profile: str) -> list[str]:
    return [name for name in FIGURES if name != "map" or profile == MODEL]


def program_of(panel: str) -> str:
    return panel.removesuffix("-achievable")


@dataclass(frozen=True)
class Experiment:
    """One server under load."""

    data_bytes: int
    local_bytes: int
    point_ns: int
    peak_ns: int
    rate_step: float  # the least ratio between neighbouring loads
    peak_turns: int = 1
    faiss_lists: int | None = None
    lowest_share: float = 0.2  # of the slowest server's peak: no load is lower
    always_lengthen: bool = False  # a point lasts until it has a P99.9, however long that takes
    one_cpu_engine: bool = False  # only the quickest, beside the RNIC


@dataclass(frozen=True)
class Profile:
    name: str
    experiments: Mapping[str, Experiment]
    local_shares: tuple[float, ...]
    fewest_repeats: int
    most_repeats: int
    allowance_seconds: Mapping[str, float]  # a panel goes past its fewest repeats only while this lasts
    link_delay_ns: int = PAPER_LINK_DELAY_NS
    workers: int = 1


@dataclass(frozen=True)
class Settings:
    """Everything that must be the same for two measurements to share a folder."""

    profile: Profile
    link_delay_ns: int
    memnode: str = EMBEDDED  # or addresses, with commas
    targets: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # server, curve, URL
    seed: int = SEED
    host: str = "linux"
    workers: int = 1
    nic_model: str | None = None  # as --nic-model takes it
    accelerator: str | None = None  # the unikernel's: kvm or tcg
    # The names of FAISS's files. With no vectors, they are synthetic.
    vectors: str | None = None
    queries: str | None = None
    ground_truth: str | None = None
    metric: str | None = None  # as --metric gave it
    testbed: Mapping[str, str] | None = None  # each role's name for ssh
    # These are not recorded, and are free to change.
    credential: Path | None = None
    nic_keys: Path | None = None
    faiss: FaissOptions = DEFAULT_FAISS

    def record(self) -> dict[str, Any]:
        """As run.json has them."""
        recorded: dict[str, Any] = json.loads(json.dumps(asdict(self), default=str))
        return {name: value for name, value in recorded.items() if name not in _UNRECORDED}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Settings":
        """A field that an earlier release did not record has its default, which is what that release did."""
        profile = record["profile"]
        experiments = {name: Experiment(**each) for name, each in profile["experiments"].items()}
        typed = {"experiments": experiments, "local_shares": tuple(profile["local_shares"])}
        return cls(**{**record, "profile": Profile(**profile | typed)})

    @property
    def network_nodes(self) -> tuple[str, ...]:
        return () if self.memnode == EMBEDDED else tuple(self.memnode.split(","))


def _fifth_local(
    data_bytes: int, point_ms: int, peak_ms: int, rate_step: float, peak_turns: int = 1
) -> Experiment:
    return Experiment(data_bytes, data_bytes // 5, point_ms * _MS, peak_ms * _MS, rate_step, peak_turns)


def _small_faiss(
    data_bytes: int, list_bytes: int, point_ms: int, peak_ms: int, rate_step: float
) -> Experiment:
    """With FAISS's usual lists there would be so few that concurrent queries shared their faults."""
    return replace(
        _fifth_local(data_bytes, point_ms, peak_ms, rate_step), faiss_lists=data_bytes // list_bytes
    )


PROFILES = {
    profile.name: profile
    for profile in (
        Profile(
            "quick",
            {
                "array": _fifth_local(20 * MIB, 80, 60, 1.45),
                "explicit": _fifth_local(20 * MIB, 60, 60, 1.7),
                "rocksdb": _fifth_local(30 * MIB, 80, 60, 1.45),
                "faiss": _small_faiss(10 * MIB, 128 * KIB, 100, 150, 1.6),
            },
            local_shares=(0.2, 0.6),
            fewest_repeats=3,
            most_repeats=3,
            allowance_seconds={},
        ),
        # Many short points: most then hold none of the machine's stalls, which the median leaves out.
        Profile(
            "standard",
            {
                "array": _fifth_local(100 * MIB, 40, 60, 1.14),
                "explicit": _fifth_local(100 * MIB, 30, 60, 1.16),
                "rocksdb": _fifth_local(280 * MIB, 60, 100, 1.14),
                "faiss": replace(
                    _small_faiss(20 * MIB, 128 * KIB, 100, 250, 1.3),
                    lowest_share=0.4,
                    always_lengthen=True,
                    one_cpu_engine=True,
                ),
            },
            local_shares=(0.2, 0.5, 0.8),
            fewest_repeats=9,  # of at least 1,200 samples each, which is ten beyond a P99.9
            most_repeats=31,
            allowance_seconds={
                "latency": 45,
                "ablation": 60,
                "array": 155,
                "explicit": 150,
                "array-achievable": 100,
                "explicit-achievable": 70,
                "rocksdb": 160,
                "faiss": 200,
            },
        ),
        Profile(
            "paper",
            {
                "array": _fifth_local(40 * GIB, 5_000, 2_000, 1.03, peak_turns=3),
                "explicit": _fifth_local(40 * GIB, 5_000, 2_000, 1.03, peak_turns=3),
                "rocksdb": _fifth_local(40 * GIB, 5_000, 2_000, 1.03, peak_turns=3),
                "faiss": Experiment(48 * GIB, 10 * GIB, 30_000 * _MS, 10_000 * _MS, 1.1),
            },
            local_shares=(0.1, 0.2, 0.4, 0.6, 0.8),
            fewest_repeats=5,
            most_repeats=5,
            allowance_seconds={},
            link_delay_ns=0,
            workers=ADIOS_WORKERS,
        ),
        # The model chooses its own sizes and times.
        Profile(
            MODEL,
            {},
            local_shares=(0.1, 0.2, 0.4, 0.6, 0.8),
            fewest_repeats=5,
            most_repeats=5,
            allowance_seconds={},
            workers=ADIOS_WORKERS,
        ),
    )
}

# An emulated guest is tens of times slower, so it gets less data, fewer loads and longer points.
_EMULATED = {
    "array": _fifth_local(10 * MIB, 120, 120, 1.45),
    "explicit": _fifth_local(10 * MIB, 80, 100, 1.7),
    "rocksdb": _fifth_local(20 * MIB, 150, 250, 1.45),
    "faiss": replace(_small_faiss(5 * MIB, 64 * KIB, 150, 400, 1.6), lowest_share=0.4),
}


def emulated(profile: Profile) -> Profile:
    """The profile for a guest that has no KVM."""
    return profile if profile.name == "paper" else replace(profile, experiments=_EMULATED)
