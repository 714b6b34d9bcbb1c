"""Yielding is safe for ordinary code. Each request of tests/programs/yielding.cc is forced to fault."""

import pytest

from farseal import machine
from farseal.errors import FarsealError
from farseal.node import HOSTS, ComputeNode
from farseal.paging import Paging
from farseal.units import MIB
from helpers import STOPPED, program

REQUESTS = 12
POOL_THREADS = 32
STATE = ["thread_local", "errno", "exception", "rounding_mode", "vector_registers", "red_zone", "flags"]
STATE += ["integer_registers", "signal_mask"]
PTHREAD_LOCKS = ["mutex", "recursive_mutex", "rwlock"]
OTHER_WAITS = ["spin_lock", "sleeping_lock", "stdio_lock", "static_initialiser", "condition_variable"]

pytestmark = [pytest.mark.alone, pytest.mark.parametrize("host", HOSTS)]


def server(host, fetch):
    # The delay holds each page back while the other requests start.
    paging = Paging(local_bytes=4 * MIB, fetch=fetch, link_delay_ns=5_000_000, prefetch="none")
    return ComputeNode(host, [program(f"yielding-{host}")], paging)


def force_faults(host, place, fetch="yield"):
    if place == "vector_registers" and "avx" not in machine.cpu_flags():
        pytest.skip("this CPU has no AVX")
    with server(host, fetch) as node:
        node.wait_until_serving()
        before = node.counters()
        replies = node.exchange([place.encode()] * REQUESTS)
        change = {name: value - before[name] for name, value in node.counters().items()}
    assert node.wait() == 0
    assert set(replies) <= {b"alone", b"overlapped"}
    assert change["requests"] == REQUESTS
    return replies, change


@pytest.mark.parametrize("place", STATE)
def test_state_survives_a_yield(host, place):
    replies, change = force_faults(host, place)
    assert change["yields"] + change["yields_skipped"] + change["yield_fallbacks"] >= REQUESTS
    assert b"overlapped" in replies


@pytest.mark.parametrize("place", PTHREAD_LOCKS)
def test_a_fault_under_a_lock_keeps_the_lock(host, place):
    _, change = force_faults(host, place)
    # On Linux the holder busy-waits; in the unikernel it yields and the others park.
    assert change["yield_fallbacks"] >= REQUESTS if host == "linux" else change["yields"] > 0


@pytest.mark.parametrize("place", OTHER_WAITS)
def test_waiting_for_a_suspended_request_does_not_deadlock(host, place):
    _, change = force_faults(host, place)
    assert change["fetches"] >= REQUESTS
    assert change["yields"] > 0


def test_a_sleep_is_not_cut_short(host):
    _, change = force_faults(host, "sleep")
    assert change["yields"] > 0


def test_requests_for_one_page_share_its_fetch(host):
    _, change = force_faults(host, "same_page")
    assert change["fetches"] == 1 or host == "unikernel"  # where stacks are far too


@pytest.mark.parametrize("place", ["thread_local", "mutex", "condition_variable"])
def test_busy_waiting_never_yields(host, place):
    _, change = force_faults(host, place, fetch="busy")
    assert change["fetches"] >= REQUESTS
    assert change["yields"] == change["yields_skipped"] == change["yield_fallbacks"] == 0


def test_a_lone_request_does_not_switch(host):
    with server(host, "yield") as node:
        node.wait_until_serving()
        if host == "unikernel":  # which serves while it is still starting the threads of its pool
            node.exchange([b"gather"] * POOL_THREADS)
        before = node.counters()
        assert node.exchange([b"errno"]) == [b"alone"]
        after = node.counters()
    assert after["yields_skipped"] > before["yields_skipped"]
    assert after["yields"] == before["yields"]


def test_a_request_may_go_unanswered(host):
    with server(host, "yield") as node:
        node.wait_until_serving()
        assert node.exchange([b"", b"x" * 2032, b"errno"], replies=1) in ([b"alone"], [b"overlapped"])


def test_a_handler_knows_its_core(host):
    force_faults(host, "own_core")


def test_a_robust_mutex_works_or_stops_the_program(host, capfd):
    with server(host, "yield") as node:
        node.wait_until_serving()
        if host == "unikernel":
            assert node.exchange([b"robust"]) == [b"taken"]
        else:
            with pytest.raises(FarsealError, match=f"status {STOPPED}"):
                node.exchange([b"robust"])
            assert "cannot take a robust" in capfd.readouterr().err


def test_an_oversized_reply_stops_the_program(host, capfd):
    with server(host, "yield") as node:
        node.wait_until_serving()
        with pytest.raises(FarsealError, match=f"status {STOPPED}"):
            node.exchange([b"oversized_reply"])
    assert "a reply holds at most 2032" in capfd.readouterr().err


def test_a_raw_madvise_on_an_absent_page_empties_it_or_stops_the_program(host, capfd):
    with server(host, "yield") as node:
        node.wait_until_serving()
        if host == "unikernel":
            assert node.exchange([b"raw_madvise"]) == [b"\0"]
        else:
            with pytest.raises(FarsealError, match=f"status {STOPPED}"):
                node.exchange([b"raw_madvise"])
            assert "by a raw system call or io_uring" in capfd.readouterr().err


def test_a_fault_with_sigbus_blocked_works_or_is_explained(host):
    with server(host, "yield") as node:
        node.wait_until_serving()
        if host == "unikernel":
            assert node.exchange([b"raw_sigprocmask"]) == [b"\x5a"]
        else:
            with pytest.raises(FarsealError, match=r"status 135, a bus error.* blocked SIGBUS"):
                node.exchange([b"raw_sigprocmask"])
