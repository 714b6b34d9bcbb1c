"""A sweep of several servers: lists, repeats, the curves' names, and what a failure leaves behind."""

import contextlib
import itertools
import json
import re
from pathlib import Path

import click
import pytest

from farseal.command_line.swept_paging import swept_paging_options
from farseal.errors import FarsealError
from farseal.measuring.subject import Remote, Server, Setup
from farseal.measuring.sweeping import Sweep, run_sweep
from farseal.paging import Paging
from farseal.units import MIB
from farseal_loadgen.address import Address
from farseal_loadgen.errors import UnfitError
from farseal_loadgen.histogram import Histogram
from helpers import run_farseal

POINT = json.loads((Path(__file__).parent / "stored/sweep-0.1.0/results.json").read_text())["points"][0]
TWO = [Setup("linux", Paging(size)) for size in (MIB, 2 * MIB)]


def pagings(*words, lists=True):
    command = click.command()(swept_paging_options("boot", lists)(lambda pagings: pagings))
    return command.main(list(words), standalone_mode=False)


@pytest.mark.parametrize(
    ("words", "caps_mib"),
    [
        ([], [20]),
        (["--local", "50%"], [50]),
        (["--local", "10%,20%,50%"], [10, 20, 50]),
        (["--local", " 12.5 % , 1mb,200%"], [12.5, 1, 200]),
        (["--local", "20%,20M"], [20]),
    ],
)
def test_local_takes_sizes_and_shares(words, caps_mib):
    assert [each.local_bytes / MIB for each in pagings(*words).for_data(100 * MIB)] == caps_mib


def test_lists_make_every_combination():
    typed = pagings("--local", "1M,50%", "--prefetch", "none, Trend", "--eviction", "fifo,clock,fifo")
    made = [(each.local_bytes, each.prefetch, each.eviction) for each in typed.for_data(8 * MIB)]
    assert made == list(itertools.product((MIB, 4 * MIB), ("none", "trend"), ("fifo", "clock")))
    assert typed.shares_of(8 * MIB) == {4 * MIB: 0.5}


@pytest.mark.parametrize(
    ("local", "size", "cause"),
    [
        ("0%", MIB, "not a share"),
        ("-5%", MIB, "not a share"),
        ("1001%", MIB, "not a share"),
        ("10% 20%", MIB, "as in 10%,20%,50%"),
        ("1M,,2M", MIB, "not a size"),
        ("10,50%", MIB, "256K"),
        ("10%", MIB, "10% of 1 MiB is 102.4 KiB, and must be a size from 256K"),
        ("10%", None, "size is not known"),
    ],
)
def test_a_bad_cap_is_refused(local, size, cause):
    with pytest.raises(click.UsageError, match=cause):
        pagings("--local", local).for_data(size)


def test_one_server_takes_a_share_and_no_list():
    assert pagings("--local", "25%", lists=False).for_data(8 * MIB) == [Paging(2 * MIB)]
    with pytest.raises(click.UsageError, match="as in 20%"):
        pagings("--local", "10%,20%", lists=False)


class Scripted:
    """A subject and its generator. Each server is faster than the last. Check number `fails_at` raises."""

    first_wrong = "key 7 was stale"

    def __init__(self, fails_at=None, error=None, wrong_replies=0):
        self.events, self.wrong_replies = [], wrong_replies
        self._fails_at, self._error, self._checks = fails_at, error, itertools.count(1)

    @contextlib.contextmanager
    def started(self, setup, name, options):
        assert options.curve == name
        self._log = options.log
        self.events.append(name)
        yield Server(self, {"host": setup.host, "local_bytes": setup.paging.local_bytes}, self._check)
        self.events.append("gone")

    def peak(self, _duration_ns):
        return 1000 * len(self.events)

    def measure(self, rate_rps, _duration_ns):
        self._log.write(1, 2, Histogram(), Histogram())
        measured = {
            name: value for name, value in POINT.items() if name not in ("host", "local_bytes", "target")
        }
        return measured | {"offered_rps": rate_rps}

    def _check(self):
        if next(self._checks) == self._fails_at:
            raise self._error


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setattr("farseal_loadgen.results.render_plot", lambda *_: b"new")  # drawing takes a second

    def sweep(subject, places=TWO, rates=(100,), **more):
        run_sweep(Sweep(subject, places, rates, 10**8, tmp_path, **more))
        return json.loads((tmp_path / "results.json").read_text())["points"]

    return sweep


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_repeats_take_turns_on_fresh_servers_at_the_first_ones_rates(sweep, tmp_path):
    subject = Scripted()
    points = sweep(subject, rates=None, repeats=2, local_shares={MIB: 0.1})
    curves = ("1 MiB local (10%)", "2 MiB local")
    assert subject.events[::2] == [f"{curve}, repeat {n} of 2" for n in (1, 2) for curve in curves]
    assert subject.events[1::2] == ["gone"] * 4
    servers = [points[first : first + 7] for first in range(0, 28, 7)]
    assert [(its[0]["curve"], its[0]["repeat"]) for its in servers] == [
        (c, n) for n in (1, 2) for c in curves
    ]
    assert [its[0]["peak_rps"] for its in servers] == [1000, 3000, 5000, 7000]
    assert [its[-1]["offered_rps"] for its in servers] == [1100, 3300, 1100, 3300]
    assert re.findall(r"Tag=point-(\d+)", (tmp_path / "latency.hlog").read_text()) == list(
        map(str, range(28))
    )
    assert points[0]["few_samples"] == {"p50_us": False, "p99_us": True, "p999_us": True}


@pytest.mark.parametrize(
    ("places", "names"),
    [
        (TWO[:1], ["linux"]),
        (
            [Setup(host, Paging(MIB, "busy")) for host in ("unikernel", "linux-swap")],
            ["unikernel", "linux-swap"],
        ),
        (
            [
                *(Setup("run", Paging(prefetch=way)) for way in ("none", "trend")),
                Setup("linux-swap", Paging()),
            ],
            ["run, no prefetch", "run, trend prefetch", "linux-swap"],
        ),
        (
            [Setup("linux-swap", Paging(prefetch=way)) for way in ("none", "readahead")],
            ["no prefetch", "readahead prefetch"],
        ),
        # Scripted's points all say `rnic`, as an emulated guest's do.
        ([Setup("run", Paging(crypto=name)) for name in ("auto", "rnic")], ["auto crypto", "rnic crypto"]),
    ],
)
def test_a_curve_has_one_name_everywhere(sweep, capsys, places, names):
    subject = Scripted()
    assert [point["curve"] for point in sweep(subject, places)] == subject.events[::2] == names
    warned = re.findall(r"^(.+): the generator fell behind", capsys.readouterr().out, re.MULTILINE)
    assert warned == (names if len(names) > 1 else [])


def test_an_interrupted_sweep_says_how_many_repeats_each_figure_has(sweep, capsys):
    with pytest.raises(KeyboardInterrupt):
        sweep(Scripted(3, KeyboardInterrupt()), repeats=3)
    table = capsys.readouterr().out
    assert re.search(r"repeats .*\n1 MiB local\n +2 .*\n2 MiB local\n +1 ", table)
    assert "an unfinished run" in table


def test_failures_name_their_curves(sweep):
    with pytest.raises(FarsealError, match=r"^2 MiB local: it ended"):
        sweep(Scripted(2, FarsealError("it ended")))
    with pytest.raises(
        FarsealError, match=r"^6 replies .*\(1 MiB local: 3; 2 MiB local: 3\).*key 7 was stale"
    ):
        sweep(Scripted(wrong_replies=3))


def test_an_unfit_server_leaves_no_table_and_no_plot(sweep, tmp_path, capsys):
    sweep(Scripted(), rates=(1, 2, 3))
    earlier = files_in(tmp_path)
    capsys.readouterr()
    with pytest.raises(FarsealError, match="refuses writes"):
        sweep(Scripted(1, UnfitError("it refuses writes")))
    assert files_in(tmp_path) == earlier

    with pytest.raises(FarsealError, match="refuses writes"):
        sweep(Scripted(2, UnfitError("it refuses writes")))
    left = files_in(tmp_path)
    assert set(left) == {"results.json", "results.csv", "latency.hlog", "wire.hlog"}
    assert len(json.loads(left["results.json"])["points"]) == left["wire.hlog"].count(b"Tag=") == 1
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("places", "repeats", "cause"),
    [
        ([Setup("linux", Paging(stats=Path("file")))], 2, "--stats"),
        ([Setup(host, Paging(trace=Path("file"))) for host in ("linux", "unikernel")], 1, "--trace"),
        ([Remote(Address("localhost", 1), pcap=Path("file"))], 2, "--pcap"),
        ([Setup("linux", Paging(n * MIB)) for n in range(1, 58)], 1, "57 curves"),
    ],
)
def test_servers_that_cannot_share_a_sweep_are_refused(sweep, tmp_path, places, repeats, cause):
    with pytest.raises(click.UsageError, match=cause):
        sweep(Scripted(), places, repeats=repeats)
    assert not files_in(tmp_path)


@pytest.mark.alone
def test_shares_and_repeats_from_the_command_to_a_plot(tmp_path):
    words = "sweep --app array --host linux --size 8M --rates 2k --duration 100ms --local 10%,75% --repeats 2"
    more = "--freshness tree --tree-depth 3 --tree-cache 128K --shed-after 0"
    result = run_farseal(*words.split(), *more.split(), "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    points = json.loads((tmp_path / "results.json").read_text())["points"]
    assert [(each["local_share"], each["repeat"]) for each in points] == [
        (0.1, 1),
        (0.75, 1),
        (0.1, 2),
        (0.75, 2),
    ]
    assert all(tight["fetches"] > 2 * roomy["fetches"] > 0 for tight, roomy in (points[:2], points[2:]))
    assert all(each["write_backs"] is not None for each in points)
    for text in (result.stdout.decode(), (tmp_path / "latency.svg").read_text()):
        assert all(words in text for words in ("819.2 KiB local (10%)", "6 MiB local (75%)", "2 repeats"))
    assert b"tree freshness, trees of depth 3, 128 KiB of tree cache, no shedding" in result.stdout
