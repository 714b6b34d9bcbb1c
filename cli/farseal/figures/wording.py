"""Names and numbers as the plots and the page give them."""

import math
from collections.abc import Callable

from farseal.figures.profiles import CONTROL, MODEL
from farseal.figures.spread import Spread
from farseal.figures.store import Record
from farseal.paging import parse_nic_model
from farseal.units import format_size

TIMES = "\N{MULTIPLICATION SIGN}"
ENGINES = {"none": "Unencrypted", "aesni": "AES-NI", "vaes": "VAES", "gcrypt": "libgcrypt", "rnic": "RNIC"}
SYSTEMS = {"busy": "DiLOS", "yield": "Adios"}
PROGRAMS = {
    "array": "Array, paged",
    "explicit": "Array, trap-free",
    "rocksdb": "RocksDB GETs",
    "faiss": "FAISS",
}


def program_name(run: Record, program: str) -> str:
    settings = run["settings"]
    if program != "faiss" or is_modelled(run) or settings["targets"] or settings["vectors"]:
        return PROGRAMS[program]
    return f"{PROGRAMS[program]} (synthetic)"


def curve_name(curve: str) -> str:
    if curve == CONTROL:
        return "All local (control)"
    if "." not in curve:
        return curve.capitalize()
    fetch, engine, *prefetch = curve.split(".")
    return f"{SYSTEMS[fetch]}-{ENGINES[engine].replace('-', '')}{' + prefetch' if prefetch else ''}"


def number(value: float) -> str:
    """Three significant digits, and no exponent."""
    return "∞" if math.isinf(value) else f"{float(f'{value:.3g}'):,.10g}"


def _with_range(spread: Spread, show: Callable[[float], str], unit: str = "") -> str:
    median, low, high = map(show, (spread.median, spread.low, spread.high))
    return f"{median}{unit}" if low == high else f"{median}{unit} ({low} to {high})"


def ratio(spread: Spread) -> str:
    return _with_range(spread, lambda value: f"{value:.2f}" if value < 10 else number(value), TIMES)


def percent(shares: Spread) -> str:
    return _with_range(shares, "{:.0%}".format)


def microseconds(nanoseconds: Spread) -> str:
    return _with_range(nanoseconds, lambda ns: f"{ns / 1000:.2f}", " µs")


def rate(per_second: float) -> str:
    return f"{number(per_second / 1000)}k" if per_second >= 1000 else number(per_second)


def rates(per_second: Spread) -> str:
    return _with_range(per_second, rate)


def count(amount: int, noun: str) -> str:
    return f"{amount} {noun}{'s' if amount != 1 else ''}"


def sizes(panel: Record) -> str:
    experiment = panel["experiment"]
    return f"{format_size(experiment['data_bytes'])}, {format_size(experiment['local_bytes'])} local"


def is_modelled(run: Record) -> bool:
    return bool(run["settings"]["host"] == MODEL)


def is_emulated(run: Record) -> bool:
    return bool(run["settings"]["accelerator"] == "tcg")


def has_nic_model(run: Record) -> bool:
    return is_modelled(run) or any(parse_nic_model(run["settings"]["nic_model"]))


def kind(run: Record) -> str:
    """The least that a figure must say of where it came from."""
    if is_modelled(run):
        return "Modelled"
    if run["settings"]["targets"] and not is_emulated(run):
        return "Measured"
    host = "the unikernel" if run["settings"]["host"] == "unikernel" else "Linux"
    how = "Emulated in" if is_emulated(run) else "Measured on"
    return f"{how} {host}{', with a NIC model' if has_nic_model(run) else ''}"


def conditions(run: Record, of_servers: bool) -> str:
    """What a reader must know before taking these for the paper's testbed."""
    settings = run["settings"]
    if of_servers and settings["targets"]:
        return "Servers reached over UDP; their set-up is as their operator named it"
    if is_modelled(run):
        parts = ["Modelled in virtual time"]
    else:
        host = "Unikernel" if settings["host"] == "unikernel" else "Linux host"
        parts = [f"{host} under QEMU's emulation" if is_emulated(run) else host, "software RNIC"]
    if not settings["memnode"].startswith("shm"):
        parts.append(f"forwarding to {settings['memnode']}")
    delay = settings["link_delay_ns"] / 1000
    parts.append(f"{delay:.10g} µs of added link delay (an input)" if delay else "no added link delay")
    if has_nic_model(run):
        parts.append(parse_nic_model(settings["nic_model"]).describe())
    if of_servers:
        parts.append(count(settings["workers"], "worker"))
    if not is_modelled(run):
        parts.append(count(run["machine"]["cores"], "core"))
    return ", ".join(parts)
