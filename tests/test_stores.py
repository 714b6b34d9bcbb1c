"""`farseal load` and `farseal sweep` with Redis and memcached."""

import json
import os
import signal
import subprocess

import pytest

from farseal import native
from helpers import run_farseal
from in_process import usage_error
from key_value_servers import imitation_redis, scripted, started, wait_for
from running import needs_privilege

RECORDS = 977  # in 1M


def load_words(url, app, folder, *more):
    usual = ["--size", "1M", "--rate", "2k", "--duration", "200ms", "--warm-up", "0", "--out", folder / "out"]
    return ["load", url, "--app", app, *usual, *more]


def load(url, app, folder, *more, **options):
    return run_farseal(*load_words(url, app, folder, *more), **options)


def start_load(url, app, folder, *more):
    argv = [native.built("bin/farseal"), *map(str, load_words(url, app, folder, *more))]
    return subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def points(result, folder):
    assert result.returncode == 0, result.stderr
    found = json.loads((folder / "out/results.json").read_text())["points"]
    assert all(point["completed"] > 0 and point["wrong"] == point["stray_replies"] == 0 for point in found)
    return found


def sent(point, *classes):
    return sum(each["completed"] + each["lost"] for name, each in point["classes"].items() if name in classes)


def assert_refused(result, folder, cause):
    [message] = result.stderr.decode().splitlines()
    assert (result.returncode, result.stdout) == (1, b"")
    assert cause in message
    assert not list(folder.glob("out/latency.*g"))


@pytest.mark.parametrize("mix", "adef")
def test_redis_counts_what_we_count_and_keeps_only_its_own_keys(mix, tmp_path):
    with started("redis", tmp_path) as server:
        server.redis("mset", "farseal:theirs", "1", "farseal:" + "0" * 42, "2")
        [point] = points(load(server.url, "redis", tmp_path, "--mix", f"ycsb-{mix}"), tmp_path)
        calls = server.calls()
        assert calls.get("get", 0) == sent(point, "get", "rmw")
        assert calls["set"] == RECORDS + sent(point, "set", "insert", "rmw")
        assert calls.get("zrangebyscore", 0) == calls.get("mget", 0) == sent(point, "scan")
        assert sorted(server.redis("keys", "*").split()) == ["farseal:" + "0" * 42, "farseal:theirs"]
    assert (point["mix"], point["connections"], point["timestamp_source"]) == (f"ycsb-{mix}", 32, "socket")
    assert point["wire"]["samples"] == point["completed"]
    assert point["wire"]["p50_us"] <= point["p50_us"]


def test_memcached_counts_what_we_count_and_keeps_only_its_own_keys(tmp_path):
    with started("memcached", tmp_path) as server:
        server.memcached(b"set theirs 0 0 1\r\nx\r\n")
        [point] = points(load(server.url, "memcached", tmp_path, "--mix", "ycsb-f"), tmp_path)
        counts = server.statistics()
        assert counts["get_hits"] == counts["cmd_get"] == sent(point, "get", "rmw")
        assert counts["cmd_set"] == 1 + RECORDS + sent(point, "rmw")
        assert counts["curr_items"] == 1
        assert b"VALUE theirs" in server.memcached(b"get theirs\r\n")


@pytest.mark.parametrize(("app", "value_size", "rate"), [("memcached", "17", "50k"), ("redis", "512K", "1k")])
def test_reads_that_race_with_writes_to_a_few_keys_are_right(app, value_size, rate, tmp_path):
    more = [
        "--mix",
        "ycsb-a",
        "--keys",
        "zipf:3",
        "--threads",
        "2",
        "--value-size",
        value_size,
        "--rate",
        rate,
    ]
    with started(app, tmp_path) as server:
        [point] = points(load(server.url, app, tmp_path, *more), tmp_path)
    assert point["generator_threads"] == 2


def test_an_honest_imitation_passes_without_info(tmp_path):
    with imitation_redis() as url:
        assert points(load(url, "redis", tmp_path, "--mix", "ycsb-a"), tmp_path)


@pytest.mark.parametrize(
    ("mix", "fault", "found"),
    [
        ("a", {"read": lambda values, key: values[key][-2:][0]}, "a value that had been overwritten"),
        ("f", {"read": lambda values, key: values[key][0]}, "a value that had been overwritten"),
        ("c", {"read": lambda values, key: next(iter(values.values()))[0]}, "a value that was never written"),
        (
            "d",
            {"read": lambda values, key: None if key.endswith(b"977") else values[key][0]},
            "a missing record",
        ),
        ("e", {"read": lambda values, key: values[key][0][:-1]}, "a value that was never written"),
        ("e", {"ranged": lambda keys: keys[:-1]}, "a scan that missed a record"),
    ],
)
def test_a_wrong_reply_is_counted_and_described(mix, fault, found, tmp_path):
    with imitation_redis(**fault) as url:
        result = load(url, "redis", tmp_path, "--mix", f"ycsb-{mix}", "--connections", "1")
    assert result.returncode == 1
    assert "replies had the wrong content" in result.stderr.decode()
    assert found in result.stderr.decode()


@pytest.mark.parametrize(
    ("running", "flags", "app", "cause"),
    [
        ("redis", [], "memcached", "it seems to be Redis, so check --app"),
        ("memcached", [], "redis", "it seems to be memcached, so check --app"),
        ("redis", ["--min-replicas-to-write", "1"], "redis", "it refuses writes: -NOREPLICAS"),
        ("redis", ["--requirepass", "x"], "redis", "wants a password: set REDISCLI_AUTH"),
        (
            "redis",
            ["--maxmemory", "2mb", "--maxmemory-policy", "allkeys-lru"],
            "redis",
            "left under its limit",
        ),
    ],
)
def test_an_unfit_server_gets_one_message_and_no_plot(running, flags, app, cause, tmp_path):
    with started(running, tmp_path, *flags) as server:
        assert_refused(load(server.url, app, tmp_path), tmp_path, cause)


def test_a_record_whose_index_entry_is_refused_is_removed(tmp_path):
    with started("redis", tmp_path) as server:
        server.redis("acl", "setuser", "default", "-zadd")
        assert_refused(load(server.url, "redis", tmp_path, "--mix", "ycsb-e"), tmp_path, "-NOPERM")
        assert server.redis("dbsize") == "0"


def test_inserts_that_would_evict_other_keys_are_not_sent(tmp_path):
    with started("redis", tmp_path, "--maxmemory", "8mb", "--maxmemory-policy", "allkeys-lru") as server:
        server.redis("set", "theirs", "1")
        result = load(server.url, "redis", tmp_path, "--mix", "ycsb-d", "--rate", "50k", "--duration", "4s")
        assert_refused(result, tmp_path, "10,000 more records and their replies need about 20")
        assert server.redis("keys", "*") == "theirs"


def test_the_replies_of_an_overload_evict_no_other_keys(tmp_path):
    with started("redis", tmp_path, "--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru") as server:
        server.redis("set", "theirs", "1")
        more = ["--mix", "ycsb-c", "--value-size", "100K", "--rate", "200k", "--duration", "20ms"]
        assert points(load(server.url, "redis", tmp_path, *more), tmp_path)
        assert server.redis("keys", "*") == "theirs"


def test_loading_stops_at_an_eviction(tmp_path):
    with started("memcached", tmp_path, "-m", "8", "-o", "slab_automove=0") as server:
        # Slabs of another size take all of its memory, though they are then empty.
        sets = [b"set %d 0 0 100 noreply\r\n%s\r\n" % (key, b"x" * 100) for key in range(60_000)]
        server.memcached(b"".join(sets) + b"".join(b"delete %d noreply\r\n" % key for key in range(60_000)))
        assert_refused(
            load(server.url, "memcached", tmp_path, "--size", "4M"), tmp_path, "ran short of memory"
        )


@pytest.mark.parametrize(
    ("app", "greeting", "cause"),
    [
        ("redis", b"HTTP/1.1 400 \x1b\r\n", r"'HTTP/1.1 400 \x1b'"),
        ("redis", b"", "closed"),
        ("memcached", b"ERROR Too many open connections\r\n", "refuses commands: 'ERROR Too many"),
    ],
)
def test_an_unexpected_greeting_is_quoted(app, greeting, cause, tmp_path):
    with scripted(lambda reader, send: (reader.read1(), send(greeting))) as url:
        assert_refused(load(url, app, tmp_path), tmp_path, cause)


def test_a_password_comes_from_the_variable_that_redis_cli_reads(tmp_path):
    with started("redis", tmp_path, "--requirepass", "two wörds") as server:
        result = load(server.url, "redis", tmp_path, env=os.environ | {"REDISCLI_AUTH": "two wörds"})
        assert points(result, tmp_path)
        assert server.redis("--no-auth-warning", "-a", "two wörds", "dbsize") == "0"


@pytest.mark.parametrize(
    ("interfere", "status", "message"),
    [
        (lambda server, client: client.send_signal(signal.SIGINT), 130, ""),
        (
            lambda server, client: server.redis("config", "set", "maxmemory", "1"),
            1,
            "it refuses writes: -OOM",
        ),
    ],
)
def test_a_run_that_stops_early_removes_its_keys(interfere, status, message, tmp_path):
    with (
        started("redis", tmp_path) as server,
        start_load(server.url, "redis", tmp_path, "--mix", "ycsb-d", "--duration", "100s") as client,
    ):
        wait_for(lambda: int(server.redis("dbsize")) > RECORDS)
        interfere(server, client)
        assert message in client.communicate(timeout=60)[1].decode()
        assert client.returncode == status
        assert server.redis("dbsize") == "0"
    assert not list(tmp_path.glob("out/latency.*g"))


def test_a_server_that_dies_is_named_with_the_keys_that_it_may_hold(tmp_path):
    with (
        started("redis", tmp_path) as server,
        start_load(server.url, "redis", tmp_path, "--duration", "100s") as client,
    ):
        wait_for(lambda: "get" in server.calls())
        server.process.kill()
        warning, error = client.communicate(timeout=60)[1].decode().splitlines()
    assert client.returncode == 1
    assert "keys that start with farseal:" in warning
    assert server.url in error


def test_the_load_keeps_coming_while_the_server_stalls(tmp_path):
    with imitation_redis(stalls_for_gets=50) as url:
        more = ["--mix", "ycsb-c", "--connections", "1", "--rate", "500"]
        [point] = points(load(url, "redis", tmp_path, *more), tmp_path)
    assert point["unsent"] == 0
    assert point["p99_us"] > 50_000  # the 50 are due over about 100 ms


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("load tcp://127.0.0.1:1 --app memcached --mix ycsb-e --rate 1", "cannot scan"),
        ("load udp://127.0.0.1:1 --app redis --rate 1", "needs a tcp:// address"),
        ("load tcp://127.0.0.1:1 --app rocksdb --rate 1", "needs a udp:// or smt:// address"),
        ("load tcp://127.0.0.1:1 --app redis --rate 1 --pcap x", "are for udp://"),
        ("sweep --app redis --host linux", "and not linux"),
        ("sweep --app rocksdb --host run", "and not run"),
        ("sweep --app rocksdb --connections 2", "for a TCP server"),
    ],
)
def test_options_that_do_not_fit_are_refused_before_anything_starts(words, cause):
    assert cause in usage_error(*words.split())


@pytest.mark.parametrize("host", [pytest.param("run", marks=needs_privilege), "unikernel"])
@pytest.mark.parametrize("app", ["redis", "memcached"])
def test_a_sweep_starts_the_server_on_far_memory(app, host, tmp_path):
    (tmp_path / "dump.rdb").write_text("somebody's, which Redis would fail to load")
    words = [
        "--app",
        app,
        "--host",
        host,
        "--mix",
        "ycsb-a",
        "--size",
        "24M",
        "--local",
        "8M",
        "--rates",
        "500",
    ]
    result = run_farseal("sweep", *words, "--duration", "500ms", "--out", "out", cwd=tmp_path)
    [point] = points(result, tmp_path)
    assert (point["app"], point["host"], point["local_bytes"]) == (app, host, 8 << 20)
    assert point["fetches"] > point["completed"] / 10
    assert point["write_backs"] > 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dump.rdb", "out"]


@pytest.mark.long
def test_the_unikernel_has_room_for_every_connection(tmp_path):
    words = ["--app", "redis", "--size", "1M", "--local", "64M", "--connections", "2000", "--rates", "100"]
    result = run_farseal("sweep", *words, "--duration", "200ms", "--out", "out", cwd=tmp_path, timeout=280)
    assert points(result, tmp_path)[0]["connections"] == 2000
