"""`farseal bench gateway`: a gateway's cost for each payload size and setting, in a namespace of our own."""

import ctypes
import dataclasses
import ipaddress
import itertools
import os

from farseal import bench_native
from farseal.bench_native import Cases
from farseal.errors import FarsealError
from farseal.gateway import config, control, data_plane, links

_CLONE_NEWNET = 0x40000000
_HEADLINE_BYTES = 4096
_SETTINGS = {f"setting.{n}x{m}": (n, m) for n, m in itertools.product(config.BLOCKS, config.ROUNDS)}


def _site(number: int, interface: str, secret: bytes) -> config.Config:
    other = 3 - number
    peer = config.Peer(f"site{other}", [ipaddress.ip_network(f"10.{other}.0.0/16")], {1: secret}, 1)
    return config.Config(f"site{number}", interface, [peer])


def _make_paths() -> list[str]:
    """Each is a veth pair. They all end with this process, and so do their gateways."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET) != 0:
        raise FarsealError(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    secret = os.urandom(config.SECRET_BYTES)
    kinds = {"plain": "intact", "gcrypt": "gcrypt", "pair": "intact"} | dict.fromkeys(_SETTINGS, "encrypted")
    paths = []
    for number, (name, kind) in enumerate(kinds.items()):
        near, far = f"near{number}", f"far{number}"
        links.run("ip", "link", "add", near, "type", "veth", "peer", "name", far)
        for end in (near, far):
            links.run("ip", "link", "set", end, "mtu", 9000, "up")
        if name == "pair":
            control.attach(_site(1, near, secret))
            control.attach(_site(2, far, secret))
        elif name in _SETTINGS:
            blocks, rounds = _SETTINGS[name]
            control.attach(dataclasses.replace(_site(1, near, secret), blocks=blocks, rounds=rounds))
        paths.append(f"{name}:{kind}:{near}:{far}")
    return paths


def run() -> Cases:
    data_plane.check_machine()
    times: dict[str, dict[int, float]] = {}
    for case, result in bench_native.run("gateway", *_make_paths())["cases"].items():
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
