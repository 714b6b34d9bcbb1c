"""`farseal bench gateway`: a gateway's cost for each size, mode and setting, in a namespace of our own."""

import ctypes
import dataclasses
import ipaddress
import itertools
import os
import tempfile
from pathlib import Path

from farseal.benchmarks import programs
from farseal.benchmarks.programs import Cases
from farseal.errors import FarsealError
from farseal.gateway import config, control, data_plane, links

_CLONE_NEWNET = 0x40000000
_HEADLINE_BYTES = 4096
_SETTINGS = {f"setting.{n}x{m}": (n, m) for n, m in itertools.product(config.BLOCKS, config.ROUNDS)}
_PAIRS = {"pair": "gcm", "pair_ctr": "ctr"}


def _site(number: int, interface: str, secret: bytes, mode: str) -> config.Config:
    other = 3 - number
    networks = [ipaddress.ip_network(f"10.{other}.0.0/16")]
    peer = config.Peer(f"site{other}", networks, {1: secret}, 1, mode, frozenset({mode}))
    return config.Config(f"site{number}", interface, [peer])


def _make_paths(record: Path) -> list[str]:
    """Makes a veth pair for each case. The pairs and their gateways vanish when this process ends."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET) != 0:
        raise FarsealError(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    kinds = {
        "plain": "intact",
        "gcrypt": "gcrypt_ctr",
        "gcrypt_gcm": "gcrypt_gcm",
        "gcm": "gcm",
        "ctr": "ctr",
    }
    kinds |= dict.fromkeys(_PAIRS, "intact") | dict.fromkeys(_SETTINGS, "ctr")  # the paper's are for CTR
    paths = []
    for number, (name, kind) in enumerate(kinds.items()):
        near, far = f"near{number}", f"far{number}"
        links.run("ip", "link", "add", near, "type", "veth", "peer", "name", far)
        for end in (near, far):
            links.run("ip", "link", "set", end, "mtu", 9000, "up")
        secret = os.urandom(config.SECRET_BYTES)
        if name in _PAIRS:
            control.attach(_site(1, near, secret, _PAIRS[name]), record)
            control.attach(_site(2, far, secret, _PAIRS[name]), record)
        elif kind in config.WIRE_FORMATS:
            site = _site(1, near, secret, kind)
            blocks, rounds = _SETTINGS.get(name, (site.blocks, site.rounds))
            control.attach(dataclasses.replace(site, blocks=blocks, rounds=rounds), record)
        paths.append(f"{name}:{kind}:{near}:{far}")
    return paths


def run() -> Cases:
    data_plane.check_machine()
    with tempfile.TemporaryDirectory() as folder:
        paths = _make_paths(Path(folder, "keys"))
    times: dict[str, dict[int, float]] = {}
    for case, result in programs.run("gateway", *paths)["cases"].items():
        name, _, size = case.rpartition(".")
        times.setdefault(name, {})[int(size)] = result["value"]

    ranked = sorted(_SETTINGS, key=lambda name: times[name][_HEADLINE_BYTES])
    chosen = {"dataplane": ranked[0], "serial": next(name for name in ranked if _SETTINGS[name][0] == 1)}
    times = {role: times[name] for role, name in chosen.items()} | times

    def rate(name: str, size: int) -> dict[str, float | str]:
        return {"value": round(1000 * size / times[name][size], 1), "unit": "MB/s"}

    cases = {name: rate(name, _HEADLINE_BYTES) for name in times if name not in _SETTINGS}
    for role, name in chosen.items():
        for unit, count in zip(("blocks", "rounds"), _SETTINGS[name], strict=True):
            cases[f"{role}.{unit}"] = {"value": count, "unit": unit}
    for name, by_size in times.items():
        cases |= {f"{name}.{size}": rate(name, size) for size in by_size}
        if name != "plain":
            for size, time in by_size.items():
                added = round((time - times["plain"][size]) / 1000, 3)
                cases[f"{name}.{size}.added"] = {"value": added, "unit": "us"}
    return cases
