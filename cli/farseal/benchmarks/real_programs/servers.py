"""The workloads that are servers. Only the server is paged, but its time includes this client's."""

import io
import os
import random
import time
from collections.abc import Sequence

from farseal.benchmarks.real_programs.trial import Trial
from farseal.errors import FarsealError

_KEYS = 40_000
_SAVED_KEYS = 60_000
_BATCH = 200
_REDIS = ("redis-server", "--port", "0", "--unixsocket", "socket", "--save", "")


def _value(key: int, generation: int) -> bytes:
    return b"%07d-%d;" % (key, generation) * 100


def _shuffled(keys: int, seed: int) -> list[int]:
    return random.Random(seed).sample(range(keys), keys)


def _pipelined(stream: io.BufferedRWPair, requests: Sequence[bytes], lines_each: int) -> bytes:
    replies = []
    for first in range(0, len(requests), _BATCH):
        batch = requests[first : first + _BATCH]
        stream.write(b"".join(batch))
        stream.flush()
        replies += [stream.readline() for _ in range(lines_each * len(batch))]
        if not replies[-1]:
            raise ConnectionResetError
    return b"".join(replies)


def _wait_for_dump(trial: Trial, stream: io.BufferedRWPair) -> None:
    """Watches the file, and only seldom asks the server, since asking touches its memory."""
    while True:
        for _ in range(500):
            if (trial.folder / "dump.rdb").exists():
                return
            time.sleep(0.01)
        size = int(_pipelined(stream, [b"INFO persistence\r\n"], 1)[1:])
        if b"rdb_last_bgsave_status:ok" not in stream.read(size + 2):
            raise FarsealError("Redis's BGSAVE failed")


def _wait_until_loaded(stream: io.BufferedRWPair) -> None:
    while _pipelined(stream, [b"DBSIZE\r\n"], 1).startswith(b"-LOADING"):
        time.sleep(0.01)


def redis(trial: Trial) -> bytes:
    """BGSAVE while a quarter of the keys are overwritten; then all are read, and again from the dump."""
    keys = _KEYS // trial.shrink
    fills = [b"SET %d %s\r\n" % (key, _value(key, 1)) for key in range(keys)]
    writes = [b"SET %d %s\r\n" % (key, _value(key, 2)) for key in _shuffled(keys, 2)[: keys // 4]]
    reads = [b"GET %d\r\n" % key for key in _shuffled(keys, 1)]
    with trial.served(_REDIS) as stream:
        _pipelined(stream, fills, 1)
        output = _pipelined(stream, [b"BGSAVE\r\n", *writes], 1) + _pipelined(stream, reads, 2)
        _wait_for_dump(trial, stream)
    with trial.served(_REDIS) as stream:
        _wait_until_loaded(stream)
        return output + _pipelined(stream, reads, 2)


def _fill_by_script(trial: Trial, stream: io.BufferedRWPair) -> bytes:
    script = b"for key = ARGV[1], ARGV[1] + 99 do redis.call('SET', key, ('%09d;'):format(key):rep(100)) end"
    firsts = range(0, _SAVED_KEYS // trial.shrink, 100)
    return _pipelined(stream, [b'EVAL "%s" 0 %d\r\n' % (script, first) for first in firsts], 1)


def bgsave_data(trial: Trial) -> bytes:
    with trial.served(_REDIS) as stream:
        return _fill_by_script(trial, stream)


def bgsave(trial: Trial) -> bytes:
    """An idle server's BGSAVE, whose child reads every key in hash order. A plain server reads the dump."""
    with trial.served(_REDIS) as stream:
        _fill_by_script(trial, stream)
        _pipelined(stream, [b"BGSAVE\r\n"], 1)
        _wait_for_dump(trial, stream)
    with trial.served(_REDIS, paged=False) as stream:
        _wait_until_loaded(stream)
        keys = range(_SAVED_KEYS // trial.shrink)
        return _pipelined(stream, [b"GET %d\r\n" % key for key in keys], 2)


def memcached(trial: Trial) -> bytes:
    keys = _KEYS // trial.shrink
    fills = [b"set %d 0 0 1000\r\n%s\r\n" % (key, _value(key, 1)) for key in range(keys)]
    reads = [b"get %d\r\n" % key for key in _shuffled(keys, 1)]
    user = ["-u", "root"] if os.geteuid() == 0 else []
    with trial.served(["memcached", *user, "-s", "socket", "-m", "256"]) as stream:
        _pipelined(stream, fills, 1)
        return _pipelined(stream, reads, 3)
