"""MapReduce word count, in which every input, shuffle and result is a region that changes owner."""

import functools
import random
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import click
import numpy as np

from farseal.handoff import Region
from local_cluster import LEADER, Node, running


def region_of(node: Node, data: bytes) -> Region:
    region = node.monitor.create(len(data) + 1)
    region.array()[:] = np.frombuffer(data + b"\n", np.uint8)
    return region


def encoded(counts: Iterable[tuple[bytes, int]]) -> bytes:
    return b"".join(b"%s %d " % pair for pair in counts)


def merged(node: Node, regions: int) -> Counter[bytes]:
    total: Counter[bytes] = Counter()
    for _ in range(regions):
        fields = node.receive().array().tobytes().split()
        total.update(dict(zip(fields[::2], map(int, fields[1::2]), strict=True)))
    return total


def mapper(reducers: int, node: Node) -> None:
    counts = Counter(node.receive().array().tobytes().split())
    for reducer in range(reducers):
        share = (pair for pair in counts.items() if zlib.crc32(pair[0]) % reducers == reducer)
        node.send(region_of(node, encoded(share)), f"reducer{reducer}")


def reducer(mappers: int, node: Node) -> None:
    node.send(region_of(node, encoded(merged(node, mappers).items())), LEADER)


def synthetic_text() -> bytes:
    generator = random.Random(1)
    words = [b"w%d" % int(generator.paretovariate(0.2)) for _ in range(600_000)]
    return b"\n".join(b" ".join(words[start : start + 10]) for start in range(0, len(words), 10))


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--mappers", type=click.IntRange(1, 16), default=2, show_default=True)
@click.option("--reducers", type=click.IntRange(1, 16), default=2, show_default=True)
@click.option("--move-pages", is_flag=True, help="As if the nodes shared no memory node.")
def main(files: tuple[Path, ...], mappers: int, reducers: int, move_pages: bool) -> None:
    """Count the words of FILES, or of a synthetic text."""
    text = b"\n".join(file.read_bytes() for file in files) if files else synthetic_text()
    jobs = {f"mapper{index}": functools.partial(mapper, reducers) for index in range(mappers)}
    jobs |= {f"reducer{index}": functools.partial(reducer, mappers) for index in range(reducers)}
    with running(jobs, move_pages) as leader:
        lines = text.splitlines()
        for index in range(mappers):
            leader.send(region_of(leader, b"\n".join(lines[index::mappers])), f"mapper{index}")
        counts = merged(leader, reducers)
    if counts != Counter(text.split()):
        raise click.ClickException("the counts differ from those of a single process")
    for word, count in counts.most_common(5):
        click.echo(f"{count:>9} {word.decode(errors='replace')}")
    click.echo(f"{counts.total()} words, {len(counts)} distinct: the same as in a single process")


if __name__ == "__main__":
    main()
