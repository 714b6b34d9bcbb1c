"""One repeat of a panel that times the secure path alone."""

import json
import os

from farseal import native
from farseal.benchmarks import programs
from farseal.errors import FarsealError
from farseal.figures.profiles import VARIANTS, Settings
from farseal.figures.store import Record
from farseal.guests.program_rnics import ProgramRnicNode
from farseal.paging import Paging
from farseal.units import MIB

# The most that bench/explicit/path.cc pages through one RNIC, and keeps local.
_FAR_BYTES = 160 * MIB
_LOCAL_BYTES = 32 * MIB


def path_repeat(mode: str, settings: Settings) -> Record:
    link = Paging(
        link_delay_ns=settings.link_delay_ns,
        nic_model=settings.nic_model,
        memnodes=settings.network_nodes,
        credential=settings.credential,
        nic_keys=settings.nic_keys,
    )
    if settings.host == "unikernel":
        return _in_guest(mode, link, settings.accelerator)
    return programs.run("path", mode, *link.words())


def _in_guest(mode: str, link: Paging, accelerator: str | None) -> Record:
    argv = [str(native.built("libexec/bench-path")), mode]
    paging = link.replaced(local_bytes=_LOCAL_BYTES, crypto="rnic")
    rnics = len(VARIANTS) if mode == "ablation" else 1
    with open(os.devnull) as nothing, open(os.memfd_create("farseal-result"), "w+b") as output:
        streams = (nothing.fileno(), output.fileno(), 2)
        with ProgramRnicNode(argv, paging, rnics * _FAR_BYTES, rnics, streams, accelerator) as node:
            status = node.wait()
        if status != 0:
            raise FarsealError(f"the path benchmark ended with status {status}")
        output.seek(0)
        return dict(json.load(output))
