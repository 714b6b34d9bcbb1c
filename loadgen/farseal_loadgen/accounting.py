"""Turns the trace of a run into counts and percentiles."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farseal_loadgen.loop import Outcome, Trace
from farseal_loadgen.protocol import Operation, Words
from farseal_loadgen.schedule import NS_PER_SECOND

Fields = dict[str, Any]

_THOUSANDTHS = {"p50_us": 500, "p99_us": 990, "p999_us": 999}


def percentiles(delays_ns: Words, population: int) -> dict[str, float | None]:
    """Nearest-rank percentiles. Members of the population with no delay are slower than all that have one."""
    ordered = np.sort(delays_ns)
    ranks = {name: -(-population * share // 1000) for name, share in _THOUSANDTHS.items()}
    return {
        name: int(ordered[rank - 1]) / 1000 if 0 < rank <= len(ordered) else None
        for name, rank in ranks.items()
    }


def completion_rate(trace: Trace, start_ns: int, end_ns: int) -> float:
    """Replies a second within the interval, whenever their requests were due."""
    within = trace.answered & (trace.received_ns >= start_ns) & (trace.received_ns < end_ns)
    return int(np.count_nonzero(within)) * NS_PER_SECOND / (end_ns - start_ns)


def summarize(trace: Trace, start_ns: int, end_ns: int, operations: Iterable[Operation]) -> Fields:
    """Accounts for the requests due from `start_ns` on. Those before it were the warm-up."""
    measured = trace.due_ns >= start_ns
    sent = measured & (trace.outcomes != Outcome.UNSENT)
    lag = percentiles(trace.sent_ns[sent] - trace.due_ns[sent], int(np.count_nonzero(measured)))
    return {
        "achieved_rps": round(completion_rate(trace, start_ns, end_ns), 1),
        **_account(trace, measured),
        "classes": {
            operation.name.lower(): _account(trace, measured & (trace.operations == operation))
            for operation in operations
        },
        "sender_lag": lag,
        "stray_replies": trace.stray_replies,
    }


def _account(trace: Trace, chosen: NDArray[np.bool_]) -> Fields:
    outcomes = np.bincount(trace.outcomes[chosen], minlength=len(Outcome)).tolist()
    completed = chosen & trace.answered
    return {
        "scheduled": sum(outcomes),
        "completed": outcomes[Outcome.RIGHT] + outcomes[Outcome.WRONG],
        "lost": outcomes[Outcome.LOST],
        "unsent": outcomes[Outcome.UNSENT],
        "wrong": outcomes[Outcome.WRONG],
        **percentiles(trace.received_ns[completed] - trace.due_ns[completed], sum(outcomes)),
    }
