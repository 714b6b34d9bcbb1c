"""farseal load against servers that the test scripts."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader
from scapy.layers.inet import UDP
from scapy.utils import rdpcap

from farseal import native
from farseal.benchmarks import client_rates
from farseal.benchmarks import load as load_benchmark
from farseal_loadgen import probe
from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError
from farseal_loadgen.layers import FarsealReply, FarsealRequest
from farseal_loadgen.loop import FIRST_ID
from farseal_loadgen.workloads import EchoWorkload
from helpers import run_farseal
from udp_servers import client_of, scripted

pytestmark = pytest.mark.alone


def load(url, folder, words, status=0):
    run = run_farseal("load", url, "--app", "echo", "--out", folder, *words.split())
    assert run.returncode == status, run.stderr
    return run.stderr.decode()


def point_in(folder):
    [point] = json.loads((folder / "results.json").read_text())["points"]
    assert point["scheduled"] == point["completed"] + point["lost"] + point["unsent"]
    return point


def number_of(datagram):
    """A request's place in the run. A probe's is negative."""
    return int.from_bytes(datagram[8:16], "little") - FIRST_ID


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_an_echo_server_is_measured_logged_and_captured(tmp_path, host):
    seen = []
    with scripted(lambda datagram: seen.append(datagram) or [datagram], host) as url:
        load(url, tmp_path, f"--rate 300 --duration 400ms --warm-up 0 --seed 9 --pcap {tmp_path}/run.pcap")
    point = point_in(tmp_path)
    assert point["completed"] == point["scheduled"] > point["wrong"] == 0
    assert (point["seed"], point["warm_up_s"], point["data_bytes"]) == (9, 0, None)
    assert (point["timestamps"], point["timestamp_source"]) == ("software", "kernel")
    assert point["wire"]["samples"] > 0
    assert point["wire"]["p50_us"] > 0

    for name, count in (("latency.hlog", point["completed"]), ("wire.hlog", point["wire"]["samples"])):
        reader = HistogramLogReader(tmp_path / name, HdrHistogram(1, 2**47, 3))
        assert reader.get_next_interval_histogram().get_total_count() == count
        reader.close()

    packets = rdpcap(str(tmp_path / "run.pcap"))
    port = int(url.rpartition(":")[2])
    sent = [packet[FarsealRequest] for packet in packets if packet[UDP].dport == port]
    assert [bytes(request) for request in sent] == [datagram for datagram in seen if number_of(datagram) >= 0]
    assert len(packets) == 2 * point["scheduled"]
    assert abs(packets[0].time - time.time()) < 600
    for packet in packets:
        rebuilt = packet.copy()
        del rebuilt[UDP].chksum, rebuilt.chksum
        assert bytes(rebuilt) == bytes(packet)


def test_the_threads_are_used_and_recorded(tmp_path):
    heard = []
    with scripted(heard=heard) as url:
        load(url, tmp_path, "--rate 500 --duration 200ms --threads 3")
    point = point_in(tmp_path)
    assert point["generator_threads"] == len({port for _, port in heard}) == 3
    assert point["wire"]["samples"] == point["scheduled"]
    assert point["wire"]["p999_us"] >= point["wire"]["p50_us"] > 0


def test_threads_that_cannot_be_had_are_refused(tmp_path):
    with scripted() as url:
        assert "not in the range" in load(url, tmp_path, "--rate 100 --threads 0", 2)
        assert "for a udp:// or tcp:// server" in load(
            url.replace("udp", "smt"), tmp_path, "--rate 100 --threads 2", 2
        )


def test_losses_duplicates_and_wrong_replies_are_told_apart(tmp_path):
    def answer(datagram):
        spoiled = datagram[:-1] + b"?"
        return {3: [], 4: [], 5: [spoiled], 6: [datagram] * 4}.get(number_of(datagram), [datagram])

    with scripted(answer) as url:
        assert "1 replies had the wrong" in load(url, tmp_path, "--rate 200 --duration 200ms --warm-up 0", 1)
    point = point_in(tmp_path)
    assert [point[name] for name in ("lost", "wrong", "stray_replies", "p99_us")] == [2, 1, 3, None]


def test_the_warm_up_is_sent_and_left_out(tmp_path):
    with scripted(lambda datagram: [] if 0 <= number_of(datagram) < 20 else [datagram]) as url:
        load(url, tmp_path, "--rate 200 --duration 100ms --warm-up 300ms")
    point = point_in(tmp_path)
    assert 0 < point["completed"] == point["scheduled"] < 40


def test_no_server_is_an_error_and_not_a_plot(tmp_path):
    with scripted(lambda _: None) as url:
        assert f"no server at {url}" in load(url, tmp_path, f"--rate 100 --pcap {tmp_path}/run.pcap", 1)
    assert not list(tmp_path.iterdir())


def test_a_silent_server_is_given_up_on(monkeypatch):
    monkeypatch.setattr(probe, "_PATIENCE_SECONDS", 0.1)
    with (
        scripted(lambda _: []) as url,
        client_of(url) as client,
        pytest.raises(LoadError, match=f"no server at {url}: nothing answered"),
    ):
        probe.check_server(client, Address.parse(url), "echo", EchoWorkload())


def test_a_server_of_another_version_is_named(tmp_path):
    with scripted(lambda request: [b"FSRP\2\1\2\0" + request[8:16]]) as url:
        assert "does not speak version 1" in load(url, tmp_path, "--rate 100 --app array", 1)


def test_a_server_that_goes_away_fails_the_run(tmp_path):
    with scripted(lambda datagram: [datagram] if number_of(datagram) < 10 else None) as url:
        assert "went away" in load(url, tmp_path, "--rate 200 --duration 2s --warm-up 0", 1)
    assert point_in(tmp_path)["completed"] == 10


def test_an_echo_server_is_not_taken_for_an_application(tmp_path):
    with scripted() as url:
        assert "give --app echo" in load(url, tmp_path, "--rate 100 --app array", 1)


def test_a_capture_that_cannot_be_written_is_an_error(tmp_path):
    with scripted() as url:
        assert "cannot write" in load(url, tmp_path, f"--rate 100 --pcap {tmp_path}/missing/run.pcap", 1)


def load_with_a_pause(folder, flood):
    """Stops the generator for a while early in its run, and sends it `flood` meanwhile."""

    def answer(datagram):
        yield datagram
        if number_of(datagram) == 5:
            generator.send_signal(signal.SIGSTOP)
            time.sleep(0.3)
            yield from flood
            generator.send_signal(signal.SIGCONT)

    with scripted(answer) as url:
        words = f"load {url} --app echo --rate 200 --duration 1500ms --warm-up 0 --out {folder}"
        generator = subprocess.Popen([native.built("bin/farseal"), *words.split()], stderr=subprocess.PIPE)
        return generator.communicate(timeout=120)[1].decode()


def test_a_generator_that_is_held_up_says_that_it_fell_behind(tmp_path):
    assert "fell behind" in load_with_a_pause(tmp_path, [])
    point = point_in(tmp_path)
    assert point["fell_behind"]
    assert point["sender_lag"]["p99_us"] > 200_000


def test_a_generator_whose_own_socket_overflows_says_so(tmp_path):
    assert "its own socket dropped" in load_with_a_pause(tmp_path, [bytes(60_000)] * 600)
    assert point_in(tmp_path)["dropped_replies"] > 0


def test_scapy_is_imported_only_for_its_layers():
    imports = f"import sys; sys.path[:] = {sys.path!r}; import farseal.measuring.serving"
    script = f"{imports}; sys.exit('scapy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_layers_hide_no_protocol_that_is_imported_later():
    script = (
        f"import sys; sys.path[:] = {sys.path!r}; import farseal_loadgen.layers as ours\n"
        "from scapy.contrib.roce import BTH\n"
        "assert BTH in ours.UDP(bytes(ours.UDP(sport=40_000, dport=4791) / bytes(16)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_layers_are_found_by_their_magic():
    def dissect(payload):
        return UDP(bytes(UDP(sport=40_000, dport=40_001) / payload))

    request = dissect(FarsealRequest(operation="scan", id=3, count=100))[FarsealRequest]
    reply = dissect(FarsealReply(id=3, status="bad_index"))[FarsealReply]
    assert (request.operation, request.count, reply.status) == (3, 100, 5)
    assert reply.answers(request)
    assert dissect(b"FSRQ, but short").lastlayer().name == "Raw"


@pytest.mark.long
@pytest.mark.longest
def test_a_stall_of_one_second_in_ten_gives_a_p99_near_nine_tenths(tmp_path):
    def answer(datagram):
        if number_of(datagram) == 800:
            time.sleep(1)
        return [datagram]

    with scripted(answer) as url:
        load(url, tmp_path, "--rate 200 --duration 10s --warm-up 0")
    point = point_in(tmp_path)
    assert point["lost"] == 0
    assert 750_000 < point["p99_us"] < 1_300_000


@pytest.mark.long
@pytest.mark.longest
def test_memory_does_not_grow_with_the_length_of_the_run(tmp_path):
    peaks_kib = []
    with load_benchmark.echo_server() as address:
        for seconds in (6, 14):
            words = f"load {address} --app echo --rate 50k --duration {seconds}s --out {tmp_path}"
            process = subprocess.Popen([native.built("bin/farseal"), *words.split()])
            _, process.returncode, usage = os.wait4(process.pid, 0)
            assert process.returncode == 0
            peaks_kib.append(usage.ru_maxrss)
    assert peaks_kib[1] - peaks_kib[0] < 16 << 10  # keeping the extra requests would take 33 MiB


def test_the_benchmark_has_its_cases(monkeypatch):
    for module in (load_benchmark, client_rates):
        monkeypatch.setattr(module, "REPEATS", 1)
        monkeypatch.setattr(module, "REPEAT_NS", 5 * 10**7)
    monkeypatch.setattr(client_rates, "_MOST_STEPS", 1)
    monkeypatch.setattr(load_benchmark, "_PAPERS_RPS", 10_000)
    cases = load_benchmark.run()
    closed = ["generator", "floor", "plain_server.generator", "plain_server.floor", "no_offload.floor"]
    assert set(cases) >= {*closed, "poisson", "plain_server.poisson"}
    assert all(cases[name]["value"] > 0 and cases[name]["unit"] == "rps" for name in closed)
