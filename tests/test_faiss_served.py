"""Searches of several packets over the network."""

import json

import pytest
from scapy.utils import rdpcap

from farseal_loadgen.layers import FarsealPart, FarsealReply, FarsealRequest
from helpers import run_farseal
from smt_peers import Listening
from udp_servers import served
from vector_files import normal, save

pytestmark = pytest.mark.alone


@pytest.fixture
def data(tmp_path):
    return f"--vectors {save(tmp_path / 'base.npy', normal(100, 4096, 1))} --lists 4 --metric ip"


def load(url, words, out):
    command = f"load {url} --app faiss --rate 40 --duration 500ms {words}"
    run = run_farseal(*command.split(), "--out", out)
    assert run.returncode == 0, run.stderr
    [point] = json.loads((out / "results.json").read_text())["points"]
    assert point["completed"] > point["wrong"] == 0
    return point


def test_parts_cross_udp_and_are_captured(data, tmp_path):
    with served(f"faiss --host linux {data}") as server:
        load(server.url, f"{data} --pcap {tmp_path}/parts.pcap", tmp_path)
        other = run_farseal(
            "load",
            server.url,
            "--app",
            "faiss",
            "--rate",
            1,
            *data.split()[:-1],
            "l2",
            "--out",
            tmp_path / "l2",
        )
    assert other.returncode == 1
    assert b"--metric" in other.stderr
    packets = rdpcap(str(tmp_path / "parts.pcap"))
    reply = next(packet[FarsealReply] for packet in packets if FarsealReply in packet)
    parts = [
        packet[FarsealPart]
        for packet in packets
        if FarsealPart in packet and reply.answers(packet[FarsealPart])
    ]
    assert [part.offset for part in parts] == list(range(0, 16416, 1408))
    request = FarsealRequest(b"".join(bytes(part.payload) for part in parts))
    assert (request.id, request.count, len(request.payload)) == (reply.id, 4096, 16384)


@pytest.mark.parametrize("host", ["linux", pytest.param("unikernel", marks=pytest.mark.long)])
def test_every_part_gets_a_response_over_smt(host, data, tmp_path):
    certs = tmp_path / "certs"
    assert run_farseal("smt", "certs", certs).returncode == 0
    serve = ("serve", "faiss", "--host", host, *data.split(), "--stats", tmp_path / "stats")
    with Listening(*serve, "--listen", "smt://127.0.0.1:0", "--identity", certs / "server.pem") as server:
        assert load(server.url, f"{data} --identity {certs}/client.pem", tmp_path)["lost"] == 0
        server.process.terminate()
        assert server.process.wait(60) == 0
    if host == "linux":
        stats = json.loads((tmp_path / "stats").read_text())
        assert stats["smt_responses"] == stats["smt_requests"] > 12
