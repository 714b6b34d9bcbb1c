"""farseal serve, with plain sockets and with farseal load and sweep."""

import contextlib
import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from farseal.measuring import applications
from farseal_loadgen.layers import FarsealReply, FarsealRequest
from farseal_loadgen.workloads import seeded_words
from helpers import run_farseal
from udp_servers import bind, client_of, served

pytestmark = pytest.mark.alone

DATA = "--size 4M --seed 7"
ARRAY = f"array --host linux {DATA}"


@pytest.fixture(scope="module")
def array():
    with served(ARRAY) as server:
        yield server


def check_reply(client, index):
    reply = FarsealReply(client.recv(4096))
    assert (reply.id, reply.status) == (index, 0)
    assert bytes(reply.payload) == seeded_words(7, np.array([index], np.uint64)).tobytes()


def ask(client, index):
    client.send(bytes(FarsealRequest(id=index, index=index)))


def points_of(words, folder):
    run = run_farseal(*words.split(), "--out", folder)
    assert run.returncode == 0, run.stderr
    return json.loads((folder / "results.json").read_text())["points"]


def test_many_clients_each_get_their_own_replies(array):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(client_of(array.url)) for _ in range(100)]
        for number, client in enumerate(clients):
            ask(client, 1000 * number)
        for number, client in enumerate(clients):
            check_reply(client, 1000 * number)


@pytest.mark.parametrize(("host", "stop"), [("127.0.0.1", signal.SIGINT), ("::1", signal.SIGTERM)])
def test_a_signal_ends_it_cleanly_with_its_drops_counted(tmp_path, host, stop):
    bind(host).close()
    listen = f"udp://[{host}]:0" if ":" in host else f"udp://{host}:0"
    with served(f"{ARRAY} --stats {tmp_path}/stats", listen) as server, client_of(server.url) as client:
        for junk in (b"", bytes(2033), bytes(60_000)):
            client.send(junk)
        ask(client, 5)
        check_reply(client, 5)
        server.send_signal(stop)
        assert server.wait(30) == 0
    stats = json.loads((tmp_path / "stats").read_text())
    assert [stats[name] for name in ("udp_received", "udp_oversized", "udp_replies")] == [4, 2, 1]
    assert stats["writebacks"] > 0


def test_an_idle_server_sleeps_and_still_wakes(array):
    def rnic_is_asleep():
        threads = [(task / "stat").read_text().split() for task in Path(f"/proc/{array.pid}/task").iterdir()]
        [state] = [fields[2] for fields in threads if fields[1] == "(farseal-rnic)"]
        time.sleep(0.01)
        return state == "S"

    with client_of(array.url) as client:
        client.send(b"too short")  # and so never answered
        assert any(all(rnic_is_asleep() for _ in range(10)) for _ in range(200))
        ask(client, 9)
        check_reply(client, 9)


def test_an_address_in_use_is_refused(array):
    run = run_farseal("serve", *ARRAY.split(), "--listen", array.url)
    assert run.returncode == 1
    assert run.stderr.decode().startswith(f"farseal: cannot listen on {array.url}")


def test_a_server_whose_program_dies_says_so():
    with served(ARRAY) as server:
        [program] = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
        os.kill(int(program), signal.SIGKILL)
        assert server.wait(30) == 1
        assert "array-linux ended" in server.stderr.read()


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--app array --size 4M", "--seed"),
        ("--app array --size 3M --seed 7", "give --size 4M"),
        ("--app array --size 5M --seed 7 --keys zipf", "give --size 4M"),
        (f"--app rocksdb {DATA}", "does not serve rocksdb"),
        ("--app echo", "no echo server"),
    ],
)
def test_a_mismatch_is_named_before_any_load(array, tmp_path, options, advice):
    run = run_farseal("load", array.url, "--rate", 100, "--out", tmp_path, *options.split())
    assert run.returncode == 1
    assert advice in run.stderr.decode()
    assert not list(tmp_path.iterdir())


def test_a_sweep_of_a_target_invents_nothing_about_it(array, tmp_path):
    words = f"sweep --app array {DATA} --target {array.url} --rates 300,600 --duration 200ms --keys zipf:1.1"
    points = points_of(words, tmp_path)
    assert [point["offered_rps"] for point in points] == [300, 600]
    for point in points:
        assert point["completed"] == point["scheduled"] > point["wrong"] == 0
        assert (point["target"], point["keys"], point["seed"]) == (array.url, "zipf:1.1", 7)
        unknown = "host fetch crypto accelerator fabric link_delay_us local_bytes fetches shed workers"
        assert {point[name] for name in unknown.split()} == {None}


def test_the_remote_generator_finds_a_peak(array):
    with applications.remote_generator(array.url, "array", 4 << 20, 7) as generator:
        assert generator.peak(10**8) > 0
    assert generator.wrong_replies == 0


@pytest.mark.parametrize(
    ("app", "host"),
    [
        ("rocksdb", "unikernel"),
        ("faiss", "linux"),
        pytest.param("faiss", "unikernel", marks=pytest.mark.long),
    ],
)
def test_the_other_applications_answer_rightly(tmp_path, app, host):
    with served(f"{app} --host {host} --size 8M --crypto rnic") as server:
        [point] = points_of(f"load {server.url} --app {app} --size 8M --rate 20 --duration 500ms", tmp_path)
    assert point["completed"] > point["wrong"] == 0
