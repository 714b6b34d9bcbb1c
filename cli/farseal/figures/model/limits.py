"""The panels that only the model has: where offload wins, how far it scales, and what other inputs change."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from farseal.figures.model import costs, node
from farseal.figures.model.systems import ADIOS_UNITHREADS, UNITHREADS, Testbed
from farseal.figures.store import Record
from farseal.page import PAGE_BYTES

# A system is how a worker waits, and for how many requests at once.
SYSTEMS = {"busy": ("busy", 1), "yield_few": ("yield", ADIOS_UNITHREADS), "yield": ("yield", UNITHREADS)}
COMPARED = tuple(f"{policy}.{engine}" for policy in ("busy", "yield") for engine in ("vaes", "rnic"))
SWEPT = {"array": (*COMPARED, "busy.none", "yield.none"), "rocksdb": COMPARED}
CLOCKS = ("paper", "today")
MARKED_ENGINES = ("gcrypt", "vaes")
RESOURCES = ("link", "dispatcher", "eviction", "workers")

_REQUESTS = 30_000
_CIPHER_NS = tuple(50 << power for power in range(8))
_OFFLOAD_NS = tuple(125 << power for power in range(8))
_WORKERS = (1, 2, 4, 8, 16, 32, 64)
_GIGABITS = (100, 400)
_PAPERS_READ_SHARE = 0.77  # of the RNIC's time, that a READ takes with VAES (its section 5.1)


def _peak_rps(testbed: Testbed, program: str, curve: str, seed: int) -> float:
    with node.start(testbed.server(program, curve)) as server:
        return server.peak_rps(seed, _REQUESTS)


def _with_steps(testbed: Testbed, **changed: float) -> Testbed:
    return replace(testbed, steps={**testbed.steps, **changed})


def _with_cipher(testbed: Testbed, ns: float) -> Testbed:
    return _with_steps(testbed, **{"cipher.vaes": ns, "pull": 0})


def _with_offload(testbed: Testbed, ns: float) -> Testbed:
    return replace(testbed, nic=testbed.nic._replace(offload_ns=round(ns)))


def _map_at(testbed: Testbed, seed: int) -> Record:
    """Only the CPU's peak depends on the cipher, and only the NIC's on its delay: two rows make a grid."""

    def peak_rps(job: tuple[str, str, int]) -> float:
        system, engine, ns = job
        policy, unithreads = SYSTEMS[system]
        changed = (_with_offload if engine == "rnic" else _with_cipher)(testbed, ns)
        return _peak_rps(replace(changed, unithreads=unithreads), "array", f"{policy}.{engine}", seed)

    engine_ns = {engine: costs.cipher_ns(testbed.steps, engine) for engine in MARKED_ENGINES}
    axes = {"vaes": (*_CIPHER_NS, *engine_ns.values()), "rnic": (*_OFFLOAD_NS, testbed.nic.offload_ns)}
    peaks = node.on_every_core(
        peak_rps, [(system, engine, ns) for system in SYSTEMS for engine in axes for ns in axes[engine]]
    )
    return {
        "megahertz": testbed.steps["clock"],
        "engine_ns": engine_ns,
        "systems": {
            system: {
                "cpu_rps": [peaks[system, "vaes", ns] for ns in _CIPHER_NS],
                "rnic_rps": [peaks[system, "rnic", ns] for ns in _OFFLOAD_NS],
                "marked_gains": {
                    engine: round(
                        peaks[system, "rnic", testbed.nic.offload_ns] / peaks[system, "vaes", ns], 3
                    )
                    for engine, ns in engine_ns.items()
                },
            }
            for system in SYSTEMS
        },
    }


def _map(testbed: Testbed, seed: int) -> Record:
    return {
        "cipher_ns": _CIPHER_NS,
        "offload_ns": _OFFLOAD_NS,
        "own_offload_ns": testbed.nic.offload_ns,
        "paper": _map_at(testbed, seed),
        "today": _map_at(replace(testbed, steps=costs.MEASURED), seed),
    }


def _with_nothing_serial(testbed: Testbed) -> Testbed:
    """The same work, as if every worker could evict and dispatch at once. Farseal's cannot."""
    steps = testbed.steps
    moved = {"fetch": steps["fetch"] + steps["evict"], "array.request": steps["dispatch"]}
    return _with_steps(testbed, evict=0, dispatch=0, **moved)


def _scale(testbed: Testbed, seed: int) -> Record:
    def saturate(job: tuple[bool, int, str, int]) -> Record:
        is_serial, gigabits, curve, workers = job
        nic = testbed.nic._replace(megabits_per_second=1000 * gigabits)
        scaled = replace(testbed if is_serial else _with_nothing_serial(testbed), nic=nic, workers=workers)
        inputs = scaled.server("array", curve)
        with node.start(inputs) as server:
            counts = server.saturate(seed, _REQUESTS)
        busy_ns = (
            counts["reading_ns"],
            counts["requests"] * int(inputs["dispatch"]),
            counts["evictions"] * int(inputs["evict"]),
            counts["worked_ns"] / workers,
        )
        shares = (round(ns / counts["elapsed_ns"], 3) for ns in busy_ns)
        return {
            "serial": is_serial,
            "gigabits": gigabits,
            "curve": curve,
            "workers": workers,
            "peak_rps": node.rate_rps(counts),
            "busy": dict(zip(RESOURCES, shares, strict=True)),
        }

    jobs = itertools.product((True, False), _GIGABITS, COMPARED, _WORKERS)
    return {"rows": list(node.on_every_core(saturate, jobs).values())}


def scale_lines(panel: Record) -> dict[tuple[bool, int], dict[str, list[Record]]]:
    """The rows of the `scale` panel, by whether they are serial and their line rate, and then by curve."""
    lines: dict[tuple[bool, int], dict[str, list[Record]]] = {}
    for row in panel["repeats"][0]["rows"]:
        lines.setdefault((row["serial"], row["gigabits"]), {}).setdefault(row["curve"], []).append(row)
    return lines


def _variants(testbed: Testbed) -> dict[str, Testbed]:
    nic, steps = testbed.nic, testbed.steps
    read_ns = testbed.link_delay_ns + nic.pcie_ns + nic.on_line_ns(PAGE_BYTES)
    vaes_ns = costs.cipher_ns(steps, "vaes")
    return {
        "As in the other figures": testbed,
        "The paper's 23%, by a cheaper cipher": _with_cipher(
            testbed, max(_PAPERS_READ_SHARE * (read_ns + nic.offload_ns) - read_ns, 1)
        ),
        "The paper's 23%, by a slower NIC": _with_offload(
            testbed, (read_ns + vaes_ns) / _PAPERS_READ_SHARE - read_ns
        ),
        "libgcrypt, as in the paper, for VAES": _with_cipher(testbed, costs.cipher_ns(steps, "gcrypt")),
        "Four requests a worker, as in Adios": replace(testbed, unithreads=ADIOS_UNITHREADS),
        "Today's clock": replace(testbed, steps=costs.MEASURED),
        "Twice the cycles for everything": replace(testbed, steps=costs.at_clock(steps, steps["clock"] / 2)),
        "Half the trap's cost": _with_steps(testbed, trap=steps["trap"] / 2),
        "Half of eviction's cost": _with_steps(testbed, evict=steps["evict"] / 2),
        "Cores and NIC near each other": _with_steps(testbed, **costs.NEAR_CORES),
    }


def _sweep(testbed: Testbed, seed: int) -> Record:
    variants = _variants(testbed)
    jobs = [(label, program, curve) for label in variants for program in SWEPT for curve in SWEPT[program]]
    peaks = node.on_every_core(lambda job: _peak_rps(variants[job[0]], job[1], job[2], seed), jobs)
    return {
        "rows": [
            {
                "inputs": label,
                "cipher_ns": costs.cipher_ns(variant.steps, "vaes"),
                "offload_ns": variant.nic.offload_ns,
                **{name: {curve: peaks[label, name, curve] for curve in SWEPT[name]} for name in SWEPT},
            }
            for label, variant in variants.items()
        ]
    }


PANELS: dict[str, Callable[[Testbed, int], Record]] = {"map": _map, "scale": _scale, "sweep": _sweep}
