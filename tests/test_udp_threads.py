"""The generator's threads, segmented sends and stamps, over loopback."""

import os
import socket
from contextlib import contextmanager

import numpy as np
import pytest

from farseal import native
from farseal.benchmarks.load import echo_server
from farseal_loadgen import cores, remote
from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError
from farseal_loadgen.generator import PointOptions
from farseal_loadgen.loop import FIRST_ID, Outcome
from farseal_loadgen.workloads import EchoWorkload
from udp_servers import scripted

pytestmark = pytest.mark.alone

SO_NO_CHECK = 11  # the kernel refuses to segment for a socket that has it


@contextmanager
def generator_for(url, threads, pcap=None):
    address = Address.parse(str(url))
    with remote.connect(
        native.library(), address, "echo", EchoWorkload(), 5, PointOptions(0), pcap, threads=threads
    ) as generator:
        yield generator


def traced(generator, rate_rps, duration_ns):
    """One point's fields, and the slots of its requests."""
    point, slots = generator.new_point(rate_rps, duration_ns), []
    account = point.tally.add
    point.tally.add = lambda trace: (slots.append(trace.slots.copy()), account(trace))
    generator.take_turn(point)
    return point.fields(), np.concatenate(slots)


def number_of(datagram):
    return int.from_bytes(datagram[8:16], "little") - FIRST_ID


def is_poisson(times_ns, rate_rps):
    """Exponential gaps by Kolmogorov and Smirnov's test at 1%, and no correlation between neighbours."""
    gaps = np.diff(times_ns.astype(float)) * rate_rps / 1e9
    distance = np.abs(1 - np.exp(-np.sort(gaps)) - np.arange(len(gaps)) / len(gaps)).max()
    return max(distance / 1.63, abs(np.corrcoef(gaps[1:], gaps[:-1])[0, 1]) / 3) < len(gaps) ** -0.5


def test_any_number_of_threads_send_one_poisson_schedule_and_none_of_it_early():
    runs = {}
    for threads in (1, 4):
        heard = []
        with scripted(heard=heard) as url, generator_for(url, threads) as generator:
            point, slots = traced(generator, 1000, 4 * 10**8)
            started_ns = int(generator._loop.started_at * 1e9) - 1000  # a float has it only so finely
        assert point["generator_threads"] == threads
        assert point["completed"] == point["scheduled"] == point["wire"]["samples"]
        assert np.all(slots["wire_sent_ns"] >= slots["due_ns"] + np.uint64(started_ns))

        heard = sorted(
            (each for each in heard if number_of(each[0]) >= 0), key=lambda each: number_of(each[0])
        )
        requests, ports = [request for request, _ in heard], np.array([port for _, port in heard])
        assert list(map(number_of, requests)) == list(range(len(slots)))
        assert len(set(ports)) == threads
        assert is_poisson(slots["due_ns"], 1000)
        assert all(is_poisson(slots["due_ns"][ports == port], 1000 / threads) for port in set(ports))
        assert not is_poisson(slots["due_ns"][::4], 250)  # which taking turns would have given a socket
        runs[threads] = (requests, slots["due_ns"].tolist())
    assert runs[1] == runs[4]


def test_every_thread_checks_its_replies():
    def answer(datagram):
        number = number_of(datagram)
        return [datagram[:-1] + b"?" if number >= 0 and number % 3 == 0 else datagram]

    with scripted(answer) as url, generator_for(url, 3) as generator:
        _, slots = traced(generator, 100_000, 10**6)
    assert slots["outcome"].tolist() == [Outcome.RIGHT if n % 3 else Outcome.WRONG for n in range(len(slots))]


def test_threads_share_a_ring_that_is_shorter_than_the_run(monkeypatch):
    monkeypatch.setattr(remote.RemoteGenerator, "_capacity", lambda *_: 100)
    with scripted() as url, generator_for(url, 3) as generator:
        point, slots = traced(generator, 1000, 3 * 10**8)
    assert np.all(np.diff(slots["due_ns"].astype(np.int64)) >= 0)
    assert np.any(slots["outcome"][100:] == Outcome.RIGHT)
    assert point["wrong"] == point["stray_replies"] == 0


@pytest.mark.parametrize("means", ["offload", "plain"])
@pytest.mark.parametrize("threads", [1, 2])
def test_every_answered_request_of_a_fast_run_is_stamped(means, threads):
    with echo_server(means) as address, generator_for(address, threads) as generator:
        point, slots = traced(generator, 2_000_000, 10**5)
        assert generator.peak(10**7) > 0
    assert point["wire"]["samples"] == point["completed"] > generator.wrong_replies == 0
    assert len(set(slots["wire_sent_ns"].tolist())) < len(slots)  # some left together


def test_a_socket_that_cannot_segment_still_sends_and_stamps_everything(monkeypatch):
    connect = Address.connect

    def without_checksums(address):
        connected = connect(address)
        connected.setsockopt(socket.SOL_SOCKET, SO_NO_CHECK, 1)
        return connected

    monkeypatch.setattr(Address, "connect", without_checksums)
    with scripted() as url, generator_for(url, 1) as generator:
        point, slots = traced(generator, 10**7, 10**4)
    assert point["wire"]["samples"] == point["completed"] == point["scheduled"] > point["wrong"] == 0
    assert np.all(np.diff(slots["wire_sent_ns"].astype(np.int64)) > 0)


def test_a_capture_has_one_thread(tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "free_cores", lambda: 9)
    with scripted() as url:
        for pcap, threads in ((None, 4), (tmp_path / "one.pcap", 1)):
            with generator_for(url, None, pcap) as generator:
                assert generator.new_point(1, 1).conditions["generator_threads"] == threads
        with (
            pytest.raises(LoadError, match="--pcap needs --threads 1"),
            generator_for(url, 2, tmp_path / "two"),
        ):
            pass
    assert not (tmp_path / "two").exists()


@pytest.mark.parametrize(("free", "near", "far"), [(0, 1, 1), (2, 1, 1), (4, 1, 3), (8, 3, 7), (64, 8, 8)])
def test_the_default_leaves_cores_for_others(monkeypatch, free, near, far):
    monkeypatch.setattr(cores, "free_cores", lambda: free)
    assert (cores.default_threads(True), cores.default_threads(False)) == (near, far)


def test_cores_that_are_busy_forbidden_or_over_the_quota_are_not_free(tmp_path, monkeypatch):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def count_free():
        def stat(ticks):
            rows = [f"cpu{n} {ticks * (n < 2)} 0 5 {ticks * (n >= 2)} 0 0 0 0 0 0" for n in range(8)]
            write("proc/stat", "\n".join(["cpu  1 2 3 4 5 6 7 8 0 0", *rows, "intr 1 2"]))

        stat(100)
        monkeypatch.setattr(cores.time, "sleep", lambda _: stat(110))
        return cores.free_cores(tmp_path)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(1, 7)))
    assert count_free() == 5
    write("proc/self/cgroup", "0::/jobs/ours\n")
    write("sys/fs/cgroup/jobs/ours/cpu.max", "max 100000\n")
    write("sys/fs/cgroup/jobs/cpu.max", "350000 100000\n")
    assert count_free() == 3
