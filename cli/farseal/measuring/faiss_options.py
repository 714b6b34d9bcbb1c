"""FAISS's options, and the server and the workload that they describe."""

import contextlib
import functools
import subprocess
from collections.abc import Callable, Generator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from farseal import child, machine, native
from farseal.command_line.options import Command
from farseal.errors import FarsealError
from farseal.node import ComputeNode
from farseal.paging import Paging
from farseal.units import MIB, format_size
from farseal.vectors.endings import VECTOR_ENDINGS, ending_of, is_hdf5
from farseal.vectors.feed import Feed

if TYPE_CHECKING:
    from farseal.vectors.data_set import Base, Searches
    from farseal_loadgen.faiss_workload import FaissWorkload

METRICS = ("l2", "ip", "cosine")

_MAX_LISTS = 16384
_CHECK_FEED_SECONDS = 0.1


@dataclass(frozen=True)
class FaissOptions:
    vectors: Path | None = None  # None means synthetic vectors
    queries: Path | None = None
    ground_truth: Path | None = None
    lists: int | None = None
    nprobe: int | None = None
    metric: str | None = None  # None means the one that the base's file names, or else l2

    def check(self, app: str | None) -> None:
        if app != "faiss" and self != DEFAULT_FAISS:
            given = next(field.name for field in fields(self) if getattr(self, field.name) is not None)
            raise click.UsageError(f"--{given.replace('_', '-')} is only for faiss")
        if self.ground_truth and not self.queries and not is_hdf5(self.vectors):
            raise click.UsageError("--ground-truth needs the --queries that it is for")

    def data_size(self, size_bytes: int) -> int:
        """The bytes to load, given --size. A --vectors file is loaded whole unless --size asks for less."""
        if self.vectors is None:
            return size_bytes
        from farseal.vectors.data_set import whole_index_bytes

        whole = whole_index_bytes(self.vectors)
        source = click.get_current_context().get_parameter_source("size")
        size_bytes = whole if source == click.core.ParameterSource.DEFAULT else min(size_bytes, whole)
        self._index(size_bytes, 0)  # a file that is cut short is the cause to name, ahead of a lack of memory
        return size_bytes

    def node(
        self, host: str, size_bytes: int, seed: int, paging: Paging, accelerator: str | None = None
    ) -> ComputeNode:
        base, flags = self._index(size_bytes, seed)
        argv = [str(native.app_path("faiss", host)), *flags]
        if self.vectors is None:
            return ComputeNode(host, argv, paging, pin=True, accelerator=accelerator)
        return _FedNode(host, argv, paging, base, accelerator)

    def workload(self, size_bytes: int, seed: int) -> "FaissWorkload":
        from farseal.vectors.data_set import Searches
        from farseal_loadgen.faiss_workload import FaissWorkload

        if size_bytes > machine.ram_bytes():
            raise FarsealError(
                f"faiss's replies are checked against an all-local run, and {format_size(size_bytes)}"
                " of data does not fit in this machine's memory; lower --size"
            )
        base, flags = self._index(size_bytes, seed)
        searches = Searches.of(base, self.queries, self.ground_truth)
        paths = filter(None, (self.vectors, self.queries, self.ground_truth))
        reference = _run_reference(flags, base, searches, tuple(path.stat().st_mtime_ns for path in paths))
        workload = FaissWorkload(reference, _name_of(self.vectors, "synthetic"))
        workload.conditions["ground_truth"] = _name_of(searches.ground_truth, "brute force")
        return workload

    def _index(self, size_bytes: int, seed: int) -> tuple["Base", tuple[str, ...]]:
        """The base, and the flags from which the server and the reference build one index of it."""
        from farseal.vectors.data_set import Base, choose_metric

        base = Base.of(self.vectors, size_bytes, least_size_bytes=MIB)
        flags = {
            "--size": size_bytes,
            "--seed": seed,
            "--lists": self.lists,
            "--nprobe": self.nprobe,
            "--metric": choose_metric(self.metric, self.vectors, self.ground_truth),
            **({"--vectors": "-", "--format": base.format} if self.vectors else {}),
        }
        return base, tuple(str(word) for pair in flags.items() if pair[1] is not None for word in pair)


DEFAULT_FAISS = FaissOptions()


class _FedNode(ComputeNode):
    """A server that reads the base from standard input, since the file may be too large for an image."""

    def __init__(
        self, host: str, argv: list[str], paging: Paging, base: "Base", accelerator: str | None
    ) -> None:
        super().__init__(host, argv, paging, pin=True, accelerator=accelerator)
        self._feed = Feed(base.stream())

    def __enter__(self) -> ComputeNode:
        with contextlib.ExitStack() as stack:
            self._streams = (stack.enter_context(self._feed).descriptor, 1, 2)
            super().__enter__()
            self._feeding = stack.pop_all()
        return self

    def __exit__(self, *outcome: Any) -> None:
        with self._feeding:
            super().__exit__(*outcome)

    def check_alive(self) -> None:
        self._feed.check()
        super().check_alive()


@functools.lru_cache(maxsize=4)
def _run_reference(
    flags: tuple[str, ...], base: "Base", searches: "Searches", _file_versions: tuple[int, ...]
) -> bytes:
    """Cached, since every node of a sweep has the same answers. `_file_versions` is only a cache key."""
    argv = [str(native.built("libexec/faiss-reference")), *flags]
    for flag, path in (("--queries", searches.queries), ("--ground-truth", searches.ground_truth)):
        argv += [flag, str(path)] if path else []

    def pieces() -> Generator[bytes, None, None]:
        yield from searches.read(base)
        yield from base.stream()

    with (
        Feed(pieces()) as feed,
        child.start(argv, stdin=feed.descriptor, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process,
    ):
        try:
            while True:
                feed.check()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output, errors = process.communicate(timeout=_CHECK_FEED_SECONDS)
                    break
        finally:
            process.kill()
    if process.returncode != 0:
        reason = errors.decode(errors="replace").strip().removeprefix("farseal: faiss-reference: ")
        raise FarsealError(reason or f"the all-local run of faiss ended with status {process.returncode}")
    return output


def _name_of(path: Path | None, otherwise: str) -> str:
    """The file's name as valid UTF-8, which the results need and a name on disk need not be."""
    return click.format_filename(path.name) if path else otherwise


def check_ending(_context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """A ground truth may have any name, as big-ann-benchmarks' do."""
    if path and option.name != "ground_truth" and ending_of(path) not in VECTOR_ENDINGS:
        raise click.BadParameter(
            f"{path} is not named {', '.join(VECTOR_ENDINGS[:-1])} or {VECTOR_ENDINGS[-1]}"
        )
    return path


def _check_file(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    check_ending(context, option, path)
    if path and not path.is_file():
        raise click.BadParameter(f"{path} is not a regular file, and it has to be read more than once")
    return path


def faiss_options(command: Command) -> Command:
    """Adds FAISS's options to a command with an `app` parameter, which gets them as one `faiss` argument."""
    file = functools.partial(
        click.option, type=click.Path(exists=True, dir_okay=False, path_type=Path), callback=_check_file
    )
    number = functools.partial(click.option, type=click.IntRange(1, _MAX_LISTS), metavar="N")
    options: list[Callable[[Command], Command]] = [
        file(
            "--vectors", help="faiss: the base, such as .fvecs, .fbin, .npy or .hdf5. By default, synthetic."
        ),
        file("--queries", help="faiss: the vectors to search for."),
        file("--ground-truth", help="faiss: the queries' true neighbours, such as .ivecs or .ibin."),
        click.option(
            "--metric",
            type=click.Choice(METRICS, case_sensitive=False),
            help="faiss: by default, an HDF5 base's own, or l2.",
        ),
        number("--lists", help="faiss: inverted lists. By default, one for each 2M of data."),
        number("--nprobe", help="faiss: lists that a search scans. By default, 1."),
    ]

    @functools.wraps(command)
    def with_faiss(**arguments: Any) -> Any:
        faiss = FaissOptions(**{field.name: arguments.pop(field.name) for field in fields(FaissOptions)})
        faiss.check(arguments["app"])
        return command(faiss=faiss, **arguments)

    decorated: Command = with_faiss
    for add in reversed(options):
        decorated = add(decorated)
    return decorated
