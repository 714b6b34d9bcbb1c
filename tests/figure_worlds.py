"""Made-up measurements, for the tests of `farseal figures`."""

import random
from contextlib import nullcontext

from farseal import machine
from farseal.figures import site, turns
from farseal.figures.profiles import PROFILES, Settings, figures_of
from farseal.figures.run import run_figures
from farseal.figures.store import open_store

MEASURED = figures_of("quick")
SETTINGS = Settings(PROFILES["quick"], 3300)

# Peaks in requests a second, and latencies in ns.
LIKE_THE_PAPER = {
    "peaks": {"busy.aesni": 350e3, "busy.vaes": 450e3, "busy.rnic": 400e3, "yield.aesni": 550e3}
    | {"yield.vaes": 650e3, "yield.gcrypt": 600e3, "yield.rnic": 900e3, "local": 2500e3},
    "faiss": {"yield.vaes": 1000, "yield.rnic": 1020},
    "means": {"none": 3300, "aesni": 3900, "vaes": 3800, "gcrypt": 3850, "rnic": 4100},
    "cost_without": 1.3,
}
UNLIKE_THE_PAPER = {
    "peaks": {"busy.aesni": 350e3, "busy.vaes": 400e3, "busy.rnic": 600e3, "yield.aesni": 550e3}
    | {"yield.vaes": 650e3, "yield.gcrypt": 600e3, "yield.rnic": 450e3, "local": 2500e3},
    "faiss": {"yield.vaes": 1000, "yield.rnic": 700},
    "means": {"none": 3300, "aesni": 7000, "vaes": 6500, "gcrypt": 6800, "rnic": 6000},
    "cost_without": 0.8,
}


class Queue:
    """A server whose latency grows as its load nears its peak, and which loses requests beyond it."""

    wrong_replies = 0

    def __init__(self, peak_rps, jitter=lambda: 1):
        self._peak_rps, self._jitter = peak_rps, jitter

    def peak(self, _duration_ns):
        return self._peak_rps * self._jitter()

    def measure(self, rate_rps, duration_ns):
        slack = 1 - rate_rps / self._peak_rps
        count = round(rate_rps * duration_ns / 1e9)
        point = {"offered_rps": rate_rps, "achieved_rps": rate_rps, "timestamps": "software", "classes": {}}
        point |= {"scheduled": count, "completed": count, "lost": 0, "unsent": 0, "fetches": count}
        tail = 2 * self._jitter() / slack**2 if slack > 0 else None
        return point | {"p50_us": self._jitter() / max(slack, 0.01), "p999_us": tail}


class World:
    """Stands in for every program that would be measured."""

    def __init__(self, monkeypatch, facts):
        self.path_calls = 0
        self.fail_at_call = None
        self.failure = KeyboardInterrupt()
        self._facts = facts
        self._random = random.Random(1)
        monkeypatch.setattr(site, "path_repeat", self.path)
        monkeypatch.setattr(site.Site, "serve", lambda _, server, __: nullcontext(self._server(server)))
        monkeypatch.setattr(turns, "HAND_OVER_SECONDS", {"linux": 0, "unikernel": 0})
        monkeypatch.setattr(machine, "has_engine", lambda _: True)

    def _jitter(self):
        return self._random.uniform(0.995, 1.005)

    def _server(self, server):
        if server.program == "faiss":
            return Queue(self._facts["faiss"].get(server.curve, 800), self._jitter)
        return Queue(self._facts["peaks"][server.curve], self._jitter)

    def path(self, mode, _settings):
        self.path_calls += 1
        if self.path_calls == self.fail_at_call:
            raise self.failure
        if mode == "latency":
            return {
                operation: {name: self._latency(name, mean) for name, mean in self._facts["means"].items()}
                for operation in ("read", "write")
            }
        cases = {}
        for variant in ("all", "no_batching", "no_unsignaled", "no_pool", "none_of_them"):
            cost = self._jitter() * (1 if variant == "all" else self._facts["cost_without"])
            cases |= {f"idle.{variant}": {"value": 4000 * cost}, f"yield.{variant}": {"value": 1e6 / cost}}
        return {"cases": cases}

    def _latency(self, engine, mean_ns):
        mean_ns *= self._jitter()
        crypto_ns = 0 if engine in ("none", "rnic") else 500
        tails = {"p50_ns": mean_ns, "p99_ns": 1.3 * mean_ns, "p999_ns": 3 * mean_ns, "samples": 20_000}
        return {"mean_ns": mean_ns, "crypto_ns": crypto_ns, "transfer_ns": mean_ns - crypto_ns, **tails}


def run(folder, *figures, settings=SETTINGS):
    run_figures(figures or MEASURED, settings, folder, "farseal figures")


def saved_panels(folder, settings=SETTINGS):
    with open_store(folder, settings, "") as store:
        return store.finished_panels()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
