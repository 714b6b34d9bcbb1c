"""Names and numbers as the plots and the page give them."""

import math

from farseal.figures.profiles import CONTROL
from farseal.figures.spread import Spread
from farseal.figures.store import Record
from farseal.units import format_size

TIMES = "\N{MULTIPLICATION SIGN}"
ENGINES = {"none": "Unencrypted", "aesni": "AES-NI", "vaes": "VAES", "gcrypt": "libgcrypt", "rnic": "RNIC"}
SYSTEMS = {"busy": "DiLOS", "yield": "Adios"}
PROGRAMS = {
    "array": "Array, paged",
    "explicit": "Array, trap-free",
    "rocksdb": "RocksDB GETs",
    "faiss": "FAISS (synthetic)",
}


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


def ratio(spread: Spread) -> str:
    median, low, high = (
        f"{value:.2f}" if value < 10 else number(value) for value in (spread.median, spread.low, spread.high)
    )
    return f"{median}{TIMES} ({low} to {high})"


def percent(shares: Spread) -> str:
    return f"{shares.median:.0%} ({shares.low:.0%} to {shares.high:.0%})"


def microseconds(ns: float) -> str:
    return f"{ns / 1000:.2f} µs"


def rate(per_second: float) -> str:
    return f"{number(per_second / 1000)}k" if per_second >= 1000 else number(per_second)


def sizes(panel: Record) -> str:
    experiment = panel["experiment"]
    return f"{format_size(experiment['data_bytes'])}, {format_size(experiment['local_bytes'])} local"


def conditions(run: Record, of_servers: bool) -> str:
    """What a reader must know before taking these for the paper's testbed."""
    settings = run["settings"]
    if of_servers and settings["targets"]:
        return "Servers reached over UDP; their set-up is as their operator named it"
    delay = settings["link_delay_ns"] / 1000
    link = f"{delay:g} µs of added link delay (an input)" if delay else "no added link delay"
    if not settings["memnode"].startswith("shm"):
        link = f"forwarding to {settings['memnode']}, {link}"
    return f"Linux host, software RNIC, {link}, {run['machine']['cores']} cores"
