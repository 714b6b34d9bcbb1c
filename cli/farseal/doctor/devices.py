"""RDMA devices and network cards."""

import socket
from collections.abc import Iterator
from pathlib import Path

from farseal import native
from farseal.doctor import nic_check
from farseal.doctor.finding import Finding, lacks, ok
from farseal_loadgen.timestamps import Nic

RDMA_DEVICES = Path("/sys/class/infiniband")

_NO_OFFLOAD = "until then the software RNIC or the CPU seals pages"


def _crypto(name: str, checks: list[nic_check.Check], error: str | None) -> Finding:
    """Says what paging will do with the device."""
    failed = {check.name: check.detail for check in checks if not check.passed}
    if problem := failed.get("abilities", error):
        fix = (
            f"use a ConnectX-6 Dx or later with crypto enabled (`farseal check-nic` says more); {_NO_OFFLOAD}"
        )
        return lacks("rdma-crypto", problem, fix)
    fix = "see `farseal check-nic`, or choose a CPU engine with --crypto"
    if problem := failed.get("fall-back"):
        return lacks("rdma-crypto", f"{name} fails its known-answer test: {problem}", fix)
    fell_back = failed.pop("known-answer", None)
    if failed:
        check, problem = next(iter(failed.items()))
        return lacks("rdma-crypto", f"{name} is used, but fails the check {check}: {problem}", fix)
    if fell_back:
        detail = f"{name} does the cipher, and the CPU makes and checks each trailer, since {fell_back}"
        return ok("rdma-crypto", detail)
    return ok("rdma-crypto", f"{name} seals and opens pages as the CPU does")


def _rdma_device(name: str, nic_keys: Path | None) -> Iterator[Finding]:
    if not any("ACTIVE" in state.read_text() for state in (RDMA_DEVICES / name).glob("ports/*/state")):
        fix = "connect it and bring its interface up; InfiniBand also needs a subnet manager (opensm)"
        yield lacks("rdma", f"{name} has no active port", fix)
        return
    checks, error = nic_check.run(name, nic_keys)
    if not checks or not checks[0].passed:
        fix = (
            "install ibverbs-providers, let this user open /dev/infiniband, and give the interface an address"
        )
        yield lacks("rdma", f"{name} does not work: {checks[0].detail if checks else error}", fix)
        return
    yield ok("rdma", checks[0].detail)
    yield _crypto(name, checks, error)


def rdma(nic_keys: Path | None) -> Iterator[Finding]:
    if off := native.features_off().get("rdma"):
        yield lacks("rdma", off.problem, off.fix)
        return
    names = sorted(device.name for device in RDMA_DEVICES.glob("*"))
    for name in names:
        yield from _rdma_device(name, nic_keys)
    if not names:
        yield lacks(
            "rdma",
            "there is no RDMA device, so no rdma:// or NIC cryptography; tcp:// needs neither",
            "load the NIC's driver, or add Soft-RoCE: sudo rdma link add rxe0 type rxe netdev INTERFACE",
        )


def timestamps() -> Iterator[Finding]:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        able = [nic for _, name in socket.if_nameindex() if (nic := Nic(name, handle)).can_stamp()]
        for nic in able:
            if nic.config().stamps_everything:
                yield ok("timestamps", f"{nic.name} stamps every packet")
            else:
                fix = "give `farseal load` --enable-nic-timestamps, as root"
                yield lacks("timestamps", f"{nic.name} can stamp packets, but that is turned off", fix)
    if not able:
        yield lacks(
            "timestamps",
            "no NIC can stamp every packet, so latencies over a network come from the kernel's stamps",
            "use a NIC for which `ethtool -T` lists hardware-transmit, hardware-receive and the filter `all`",
        )
