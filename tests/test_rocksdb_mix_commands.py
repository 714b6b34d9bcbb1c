"""--mix and --value-size, through `farseal serve`, `load` and `sweep`."""

import json

import pytest

from farseal.smt import make_certificates
from helpers import run_farseal
from udp_servers import served

DATA = "--size 2M --value-size 3000"


def run(words, out):
    return run_farseal(
        *words.split(), "--app", "rocksdb", "--duration", "200ms", "--out", out, text=True, input=""
    )


def point_of(words, out):
    result = run(words, out)
    assert result.returncode == 0, result.stderr
    [point] = json.loads((out / "results.json").read_text())["points"]
    assert point["completed"] > point["wrong"] == 0
    return point


def refusal(words, out):
    result = run(words, out)
    assert (result.returncode, out.exists() and any(out.iterdir())) == (1, False)
    [message] = result.stderr.splitlines()
    return message


@pytest.mark.long
def test_a_sweep_records_the_mix_and_its_write_backs(tmp_path):
    point = point_of("sweep --host linux --mix ycsb-a --size 4M --local 256K --rates 5k", tmp_path)
    assert (point["mix"], point["value_bytes"], point["keys"]) == ("ycsb-a", 1024, "zipfian")
    assert set(point["classes"]) == {"get", "set"}
    assert point["write_backs"] > 0


@pytest.mark.long
def test_one_load_after_another_finds_nothing_wrong(tmp_path):
    with served(f"rocksdb --host linux --mix ycsb-a {DATA}") as server:
        load = f"load {server.url} {DATA} --rate 1k"
        assert point_of(load, tmp_path)["mix"] is None
        for mix in "afde":
            point_of(f"{load} --mix ycsb-{mix} --threads 3", tmp_path)
        assert "has been written to" in refusal(load, tmp_path / "none")


@pytest.mark.parametrize(
    "host",
    [
        pytest.param("linux", marks=pytest.mark.long),
        pytest.param("unikernel", marks=[pytest.mark.long, pytest.mark.longest]),
    ],
)
def test_writes_go_over_smt(host, tmp_path):
    make_certificates(tmp_path / "certs", "server", "client")
    serve = f"rocksdb --host {host} --mix ycsb-f {DATA} --local 4M --identity {tmp_path}/certs/server.pem"
    with served(serve, "smt://127.0.0.1:0") as server:
        identity = f"--identity {tmp_path}/certs/client.pem"
        point_of(f"load {server.url} {DATA} --mix ycsb-f --rate 200 {identity}", tmp_path)


def test_a_server_that_does_not_fit_gets_one_message_and_no_results(tmp_path):
    with served(f"rocksdb --host linux {DATA}") as server:
        for words, cause in (
            (f"{DATA} --mix ycsb-a", "is read-only"),
            ("--size 2M --mix ycsb-c", "give --value-size 3000"),
            ("--size 2M", "give --value-size 3000"),
            ("--value-size 3000 --size 3M --mix ycsb-c", "give --size 2M"),
            (f"{DATA} --mix ycsb-c --seed 2", "give --seed 1"),
        ):
            assert cause in refusal(f"load {server.url} --rate 1k {words}", tmp_path / "out")
    with served("array --host linux --size 2M") as server:
        assert "check --app" in refusal(f"load {server.url} --rate 1k --mix ycsb-a", tmp_path / "out")
