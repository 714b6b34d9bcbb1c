"""Debian's Prometheus, unpacked into a cache, since installing it would start a server."""

import fcntl
import shutil
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from farseal.guests import debian_kernel


def tool(name):
    """`prometheus` or `promtool`, which has a package of its own from Debian 13 on."""
    if installed := shutil.which(name):
        return Path(installed)
    if not shutil.which("apt-get"):
        pytest.skip(f"{name} is not installed, and there is no apt to fetch it with")
    kept = debian_kernel.cache_folder() / "prometheus" / name
    kept.parent.mkdir(parents=True, exist_ok=True)
    with kept.with_name("lock").open("w") as lock, tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kept.exists():
            archive = debian_kernel.download(Path(scratch), "prometheus", instead=name)
            subprocess.run(["dpkg", "-x", archive, scratch], check=True)
            for program in Path(scratch, "usr/bin").iterdir():
                program.rename(kept.with_name(program.name))
    return kept


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as page:
        return page.read().decode()


def samples(page):
    return [sample for family in text_string_to_metric_families(page) for sample in family.samples]


def value(url, name):
    [found] = [sample.value for sample in samples(get(url)) if sample.name == name]
    return found
