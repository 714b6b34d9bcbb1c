"""rocksdb_load.py URL CREDENTIAL: loads RocksDB as it pages to that node, and prints one point as JSON.

It is `farseal sweep` without the plots, which take over a minute in an emulated guest.
"""

import json
import sys
from pathlib import Path

from farseal import native
from farseal.measuring.applications import application_node
from farseal.paging import Paging
from farseal.units import MIB
from farseal_loadgen.generator import LoadGenerator
from farseal_loadgen.schedule import NS_PER_SECOND
from farseal_loadgen.workloads import RocksDbWorkload

SIZE = 8 * MIB
SEED = 7


def measure(url, credential):
    paging = Paging(
        SIZE // 5,
        crypto="rnic",
        timeout_ns=60 * NS_PER_SECOND,
        shed_after_ns=0,
        memnodes=(url,),
        credential=Path(credential),
    )
    with application_node("rocksdb", "linux", SIZE, SEED, paging) as node:
        node.wait_until_serving()
        generator = LoadGenerator(native.library(), node, RocksDbWorkload(SIZE, SEED), SEED)
        generator.warm_up(paging.local_bytes)
        return generator.measure(50, 3 * NS_PER_SECOND) | {"all_wrong": generator.wrong_replies}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
