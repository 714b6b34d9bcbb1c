"""Runs trials until enough faults have been injected, and prints what came of them."""

import argparse
import concurrent.futures
import itertools
import json
import math
import multiprocessing
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import linux_guest
from soak import leaks
from soak.subject import HOSTS
from soak.trial import Plan, Trial
from soak.victims import RDMA_LINK

_TRIALS_PER_SEED = 100_000


def _plans(fabrics, hosts, seed, length):
    """A round has every host on every fabric. `length` is the faults in a trial with several copies."""
    shapes = {
        "shm": [(1, 0)] * max(length // 6, 1),
        "tcp": [
            (2, length),
            *[(1, length // 8)] * max(length // 12, 1),
            (3, length // 2),
            (1, length // 4, False),
        ],
        "rdma": [(2, length), (1, 0)],
    }
    one_round = [(host, fabric, *shape) for fabric in fabrics for shape in shapes[fabric] for host in hosts]
    return (
        Plan(seed * _TRIALS_PER_SEED + number, *each)
        for number, each in enumerate(itertools.cycle(one_round))
    )


def _attempt(plan):
    """In a process that runs no other trial meanwhile, since it takes all its descendants for this one's."""
    leaks.adopt_orphans()
    outcomes, began = Counter(), time.monotonic()

    def record(fault, outcome):
        outcomes[plan.fabric, plan.host, fault, outcome] += 1

    with tempfile.TemporaryDirectory(prefix="farseal-soak-", dir="/dev/shm") as folder:
        trial = Trial(plan, Path(folder), record)
        try:
            trial.run()
        except Exception:
            record(trial.fault, "FAILED")
            print(f"FAILED: --trial {plan.seed}: {plan}\n{trial.options}", *trial.history[-6:], sep="\n")
            print(traceback.format_exc(), getattr(trial, "messages", "")[-3000:], sep="", flush=True)
    return outcomes, f"trial {plan.seed}, {plan.host} on {plan.fabric}, {time.monotonic() - began:.1f} s"


def _campaign(plans, faults=math.inf, jobs=1):
    outcomes, running = Counter(), set()
    with concurrent.futures.ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as workers:
        while True:
            room = jobs - len(running) if outcomes.total() < faults else 0
            running |= {workers.submit(_attempt, plan) for plan in itertools.islice(plans, room)}
            if not running:
                return outcomes
            ended, running = concurrent.futures.wait(running, return_when=concurrent.futures.FIRST_COMPLETED)
            for more, summary in (trial.result() for trial in ended):
                outcomes += more
                print(f"{outcomes.total():5} faults: {summary}", flush=True)


def _chosen(arguments, fabrics, length, trials):
    plans = _plans(fabrics, arguments.host or HOSTS, arguments.seed, length)
    if arguments.trial is None:
        return itertools.islice(plans, trials)
    number = arguments.trial % _TRIALS_PER_SEED
    return itertools.islice(plans, number, number + 1)


def _campaign_in_a_guest(arguments):
    """Soft-RoCE is in Debian's kernel, and may not be in this machine's."""
    root = Path(__file__).resolve().parents[2]
    with tempfile.TemporaryDirectory() as folder, linux_guest.booted(Path(folder)) as guest:
        guest.shell(
            f"""
            modprobe -a dummy rdma_rxe rdma_ucm
            ip link add {RDMA_LINK} type dummy
            ip link set {RDMA_LINK} up
            rdma link add rxe0 type rxe netdev {RDMA_LINK}
            """
        )
        run = guest.run(
            [sys.executable, "-m", "soak", *sys.argv[1:], "--report", "outcomes"],
            {"PYTHONPATH": ":".join(str(root / part) for part in ("cli", "loadgen", "tests"))},
            timeout=600 + 1200 * arguments.rdma_trials,
        )
        print(run.stdout, run.stderr, sep="", end="")
        return Counter(
            {tuple(key): count for *key, count in json.loads((guest.shared / "outcomes").read_text())}
        )


def _show(outcomes):
    for title, part in (("fabric and host", slice(0, 2)), ("fault", slice(2, 3))):
        rows = {}
        for key, count in sorted(outcomes.items()):
            rows.setdefault(" ".join(key[part]), Counter())[key[3]] += count
        columns = ("survived", "unread", "stopped", "FAILED")
        print(f"{title:<20}", *(f"{column:>9}" for column in columns))
        for name, row in rows.items():
            print(f"{name:<20}", *(f"{row[column]:>9}" for column in columns))
        print()


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=1000, help="on shm:// and tcp://")
    parser.add_argument("--rdma-trials", type=int, default=6, help="on Soft-RoCE, in an emulated guest")
    parser.add_argument("--length", type=int, default=24, help="faults in a long trial")
    parser.add_argument("--trials", type=int, help="stops after so many, even with fewer faults")
    parser.add_argument("--trial", type=int, help="runs only this one, with the other options as they were")
    parser.add_argument("--host", action="append", choices=HOSTS, help="only this one; may be repeated")
    parser.add_argument("--jobs", type=int, default=1, help="trials side by side, on shm:// and tcp://")
    parser.add_argument("--report", type=Path, help=argparse.SUPPRESS)  # we are in that guest
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if arguments.report:
        outcomes = _campaign(_chosen(arguments, ["rdma"], 5, arguments.rdma_trials))
        arguments.report.write_text(json.dumps([[*key, count] for key, count in outcomes.items()]))
        return
    outcomes = Counter()
    if arguments.faults:
        outcomes += _campaign(
            _chosen(arguments, ["shm", "tcp"], arguments.length, arguments.trials),
            arguments.faults,
            arguments.jobs,
        )
    if arguments.rdma_trials:
        outcomes += _campaign_in_a_guest(arguments)
    _show(outcomes)
    failures = sum(count for key, count in outcomes.items() if key[3] == "FAILED")
    print(f"{outcomes.total()} faults, {failures} failed trials")
    sys.exit(failures != 0)


main()
