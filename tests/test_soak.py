"""A slice of `make soak`."""

import os
import re
import subprocess
import sys

import pytest

from farseal.units import MIB
from soak.subject import HOSTS, Ended, Subject
from soak.victims import POOL_BYTES, Pool


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_short_campaign_finds_nothing():
    result = subprocess.run(
        [sys.executable, "-m", "soak", "--trials=9", "--length=5", "--jobs=2", "--rdma-trials=0"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) faults, 0 failed trials\n$", result.stdout)[1]) >= 21
    for host in HOSTS:
        assert re.search(rf"^shm {host} +0 +0 +1 +0$", result.stdout, re.MULTILINE)
        assert re.search(rf"^tcp {host} +[1-9]\d* +\d +1 +0$", result.stdout, re.MULTILINE)


def test_the_model_does_see_stale_pages_when_nothing_is_sealed(tmp_path):
    pool = Pool(tmp_path / "pool")
    options = {"local": MIB, "crypto": "none", "memnode-size": POOL_BYTES, "backing": pool.path}
    with Subject("library", 1, options, patience=120) as subject:
        subject.check()
        earlier = pool.read()
        subject.work(600)
        pool.damage("stale", earlier, None)
        with pytest.raises(Ended):
            subject.check()
        assert subject.status() == 1
        assert "WRONG BYTES" in subject.errors()
