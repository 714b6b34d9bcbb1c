"""--freshness tree on every host. tests/native/core/forest_test.cc has the trees themselves."""

import json
import sys

import pytest

from farseal.node import HOSTS
from farseal.units import KIB, MIB
from helpers import SLOT, pages, run_farseal
from memnodes import Node, nodes, wait_until_protected
from running import needs_privilege

pytestmark = pytest.mark.alone

PAGES = 4096
TREE = {"local_bytes": MIB, "freshness": "tree", "tree_cache_bytes": 4 * KIB}


def churn(program):
    program.do("map", PAGES)
    for generation in (1, 2):
        program.do("fill", generation)
        program.do("check", generation)


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize(("crypto", "depth"), [("aesni", 1), ("rnic", 2), ("auto", 4)])
def test_data_survives_with_its_counters_far(host, crypto, depth, tmp_path):
    with pages(host, **TREE, crypto=crypto, tree_depth=depth, stats=tmp_path / "stats") as program:
        churn(program)
        program.do("unmap")
        program.do("map", PAGES)
        program.do("race", 4, 500)
    counters = json.loads((tmp_path / "stats").read_text())
    assert min(counters["tree_fetches"], counters["tree_writebacks"]) > 64
    assert 0 < counters["tree_cache_bytes"] <= 4 * KIB


def test_the_trees_are_replicated_like_pages():
    with (
        nodes(2) as group,
        pages("linux", **TREE, memnodes=tuple(n.url for n in group), replicas=2) as program,
    ):
        churn(program)
        wait_until_protected(lambda name: program.node.counters()[name])
        group[0].kill()
        program.do("check", 2)


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("what", ["pages", "nodes", "both"])
def test_a_rollback_stops_the_program(host, what, tmp_path):
    pool = tmp_path / "pool"
    with pages(host, **TREE, memnode_bytes=32 * MIB, backing=pool) as program:
        churn(program)
        old = pool.read_bytes()
        program.do("fill", 3)
        program.do("check", 3)
        part = {
            "pages": slice(1000 * SLOT, 2000 * SLOT),
            "nodes": slice(28 * MIB, None),
            "both": slice(0, None),
        }
        with pool.open("r+b") as file:
            file.seek(part[what].start)
            file.write(old[part[what]])
        message = program.last_words("check", 3)
    assert message.startswith("farseal: integrity check failed")
    assert what == "both" or ("counter trees" in message) == (what == "nodes")


@needs_privilege
def test_an_unmodified_program_forks_under_the_trees(tmp_path):
    script = (
        "import os; data = bytearray(b'a' * (24 << 20)); child = os.fork(); mark = b'b' if child else b'c';"
        "data[::4096] = mark * 6144; ok = data.count(mark) == 6144 and data.count(b'a') == len(data) - 6144;"
        "os._exit(not ok or bool(child and os.wait()[1]))"
    )
    with Node("256M") as node:
        flags = ("--local", "8M", "--freshness", "tree", "--tree-cache", "4K", "--memnode", node.url)
        result = run_farseal("run", *flags, "--stats", tmp_path / "stats", "--", sys.executable, "-c", script)
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "stats").read_text())["tree_fetches"] > 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tree-depth 3", "needs --freshness tree"),
        ("--freshness tree --tree-depth 5", "--tree-depth"),
        ("--freshness tree --tree-cache 1K", "from 4K to 16G"),
    ],
)
def test_bad_options_are_usage_errors(flags, cause):
    result = run_farseal("boot", *flags.split(), "--", "busybox", "true")
    assert (result.returncode, cause in result.stderr.decode()) == (2, True)
