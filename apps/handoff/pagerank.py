"""PageRank by gather, apply and scatter. Each round, a worker lends the others what it scatters."""

import functools
import queue
import threading
from dataclasses import dataclass

import click
import numpy as np
from numpy.typing import NDArray

from farseal.handoff import Region
from local_cluster import LEADER, PATIENCE_S, Node, running

DAMPING = 0.85
EDGES_PER_VERTEX = 8
Ranks = NDArray[np.float64]


@dataclass(frozen=True)
class Job:
    vertices: int
    workers: int
    rounds: int

    def edges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Sources and targets of a synthetic graph with skewed degrees. Every vertex has an edge out."""
        generator = np.random.default_rng(1)
        more = generator.integers(self.vertices, size=(EDGES_PER_VERTEX - 1) * self.vertices)
        sources = np.concatenate([np.arange(self.vertices), more])
        return sources, (generator.random(len(sources)) ** 3 * self.vertices).astype(np.int64)

    def names(self) -> list[str]:
        return [f"worker{index}" for index in range(self.workers)]


def worker(job: Job, node: Node) -> None:
    peers = [name for name in job.names() if name != node.name]
    inboxes: dict[str, queue.Queue[Region]] = {name: queue.Queue() for name in peers}

    def sort_arrivals() -> None:
        for _ in range(job.rounds * len(peers)):
            region = node.receive()
            inboxes[region.sender].put(region)

    threading.Thread(target=sort_arrivals, daemon=True).start()

    index = job.names().index(node.name)
    first, end = (job.vertices * side // job.workers for side in (index, index + 1))
    sources, targets = job.edges()
    degrees = np.bincount(sources)[first:end]
    is_ours = (first <= targets) & (targets < end)
    sources, targets = sources[is_ours], targets[is_ours] - first

    ranks = np.full(end - first, 1 / job.vertices)
    own = node.monitor.create(ranks.nbytes)
    for _ in range(job.rounds):
        own.array(float)[:] = ranks / degrees
        for peer in peers:
            node.send(own, peer, copy=True)
        regions = [
            own if name == node.name else inboxes[name].get(timeout=PATIENCE_S) for name in job.names()
        ]
        scattered = np.concatenate([region.array(float) for region in regions])
        gathered = np.bincount(targets, scattered[sources], end - first)
        ranks = (1 - DAMPING) / job.vertices + DAMPING * gathered
    own.array(float)[:] = ranks
    node.send(own, LEADER)


def in_one_process(job: Job) -> Ranks:
    sources, targets = job.edges()
    degrees = np.bincount(sources)
    ranks = np.full(job.vertices, 1 / job.vertices)
    for _ in range(job.rounds):
        shares = DAMPING * ranks[sources] / degrees[sources]
        ranks = np.full(job.vertices, (1 - DAMPING) / job.vertices)
        np.add.at(ranks, targets, shares)
    return ranks


@click.command()
@click.option("--vertices", type=click.IntRange(16, 10**7), default=500_000, show_default=True)
@click.option("--workers", type=click.IntRange(1, 16), default=3, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--move-pages", is_flag=True, help="As if the nodes shared no memory node.")
def main(vertices: int, workers: int, rounds: int, move_pages: bool) -> None:
    """Rank the vertices of a synthetic graph."""
    job = Job(vertices, workers, rounds)
    with running(dict.fromkeys(job.names(), functools.partial(worker, job)), move_pages) as leader:
        parts = {
            region.sender: region.array(float).copy() for region in (leader.receive() for _ in job.names())
        }
    ranks = np.concatenate([parts[name] for name in job.names()])
    if not np.allclose(ranks, in_one_process(job), rtol=1e-9, atol=0):
        raise click.ClickException("the ranks differ from those of a single process")
    click.echo(f"vertex {ranks.argmax()} leads with {ranks.max():.6f}: the same as in a single process")


if __name__ == "__main__":
    main()
