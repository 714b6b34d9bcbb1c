"""The modelled testbed, and the server that each curve stands for."""

from dataclasses import dataclass, field

from farseal.figures.model import costs
from farseal.figures.model.node import Inputs
from farseal.figures.profiles import CONTROL, Settings
from farseal.paging import NicModel, parse_nic_model

UNITHREADS = 32  # for each worker, as in adios/mailbox.h
ADIOS_UNITHREADS = 4
# The paper's have about 3,000, but then no run could hold enough queries for a P99.9.
FAISS_LIST_PAGES = 32

# The paper's: 8 GB of 40, and 10 of 48.
_LOCAL_SHARES = {"array": 0.2, "explicit": 0.2, "rocksdb": 0.2, "faiss": 10 / 48}
# Under uniform requests only the share matters, once a fifth leaves every unithread room to fault.
_PAGES_PER_WORKER = 4096
_FEWEST_PAGES = 32768


@dataclass(frozen=True)
class Testbed:
    nic: NicModel
    link_delay_ns: int
    workers: int
    unithreads: int = UNITHREADS
    steps: costs.Steps = field(default_factory=lambda: costs.at_clock(costs.MEASURED, costs.PAPER_MHZ))

    @classmethod
    def of(cls, settings: Settings) -> "Testbed":
        return cls(parse_nic_model(settings.nic_model), settings.link_delay_ns, settings.workers)

    @property
    def pages(self) -> int:
        return max(_FEWEST_PAGES, _PAGES_PER_WORKER * self.workers)

    def local_pages(self, program: str, share: float | None = None) -> int:
        return int(self.pages * (share or _LOCAL_SHARES[program]))

    def server(self, program: str, curve: str, local_share: float | None = None) -> Inputs:
        if curve == CONTROL:
            curve, local_share = "busy.none", 2
        policy, engine, *prefetch = curve.split(".")
        application = "array" if program == "explicit" else program
        return {
            **costs.charges(self.steps, engine, application),
            **({"trap": 0} if program == "explicit" else {}),
            "offload": self.nic.offload_ns,
            "pcie": self.nic.pcie_ns,
            "megabits": self.nic.megabits_per_second,
            "link_delay": self.link_delay_ns,
            "workers": self.workers,
            "unithreads": self.unithreads,
            "pages": self.pages,
            "local_pages": self.local_pages(program, local_share),
            "application": application,
            "list_pages": FAISS_LIST_PAGES,
            "policy": policy,
            "crypto": engine,
            "prefetch": "auto" if prefetch else "none",
        }
