"""FAISS's options, and the server and the workload that they describe."""

import functools
import stat
import struct
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from farseal import child, machine, native
from farseal.command_line.options import Command
from farseal.errors import FarsealError
from farseal.node import ComputeNode
from farseal.paging import Paging
from farseal.units import format_size

if TYPE_CHECKING:
    from farseal_loadgen.faiss_workload import FaissWorkload

_COMPONENT_BYTES = {".bvecs": 1, ".fvecs": 4, ".ivecs": 4}
_DIMENSION = struct.Struct("<i")
_ID_BYTES = 8
_MAX_DIMENSION = 4096
_MAX_LISTS = 16384


@dataclass(frozen=True)
class FaissOptions:
    vectors: Path | None = None  # None means synthetic vectors
    queries: Path | None = None
    ground_truth: Path | None = None
    lists: int | None = None
    nprobe: int | None = None

    def check(self, app: str) -> None:
        if app != "faiss" and self != DEFAULT_FAISS:
            given = next(field.name for field in fields(self) if getattr(self, field.name) is not None)
            raise click.UsageError(f"--{given.replace('_', '-')} is only for faiss")
        if self.ground_truth and not self.queries:
            raise click.UsageError("--ground-truth needs the --queries that it is for")

    def data_size(self, size_bytes: int) -> int:
        """The bytes to load, given --size. A --vectors file is loaded whole unless --size asks for less."""
        if self.vectors is None:
            return size_bytes
        whole = shape_of(self.vectors).index_bytes
        source = click.get_current_context().get_parameter_source("size")
        return whole if source == click.core.ParameterSource.DEFAULT else min(size_bytes, whole)

    def node(
        self, host: str, size_bytes: int, seed: int, paging: Paging, accelerator: str | None = None
    ) -> ComputeNode:
        argv = [str(native.app_path("faiss", host)), *self._index_flags(size_bytes, seed)]
        if self.vectors is None:
            return ComputeNode(host, argv, paging, pin=True, accelerator=accelerator)
        if host == "linux":
            return ComputeNode(host, [*argv, "--vectors", str(self.vectors)], paging, pin=True)
        argv += ["--vectors", "-", "--format", self.vectors.suffix[1:]]
        return _GuestWithInput(argv, paging, self.vectors, accelerator)

    def workload(self, size_bytes: int, seed: int) -> "FaissWorkload":
        from farseal_loadgen.faiss_workload import FaissWorkload

        if size_bytes > machine.ram_bytes():
            raise FarsealError(
                f"faiss's replies are checked against an all-local run, and {format_size(size_bytes)}"
                " of data does not fit in this machine's memory; lower --size"
            )
        files = {"--vectors": self.vectors, "--queries": self.queries, "--ground-truth": self.ground_truth}
        given = {flag: path for flag, path in files.items() if path}
        flags = self._index_flags(size_bytes, seed) + [str(word) for pair in given.items() for word in pair]
        reference = _run_reference(tuple(flags), tuple(path.stat().st_mtime_ns for path in given.values()))
        workload = FaissWorkload(reference, _name_of(self.vectors, "synthetic"))
        workload.conditions["ground_truth"] = _name_of(self.ground_truth, "brute force")
        return workload

    def _index_flags(self, size_bytes: int, seed: int) -> list[str]:
        numbers = {"--size": size_bytes, "--seed": seed, "--lists": self.lists, "--nprobe": self.nprobe}
        return [str(word) for pair in numbers.items() if pair[1] is not None for word in pair]


DEFAULT_FAISS = FaissOptions()


class _GuestWithInput(ComputeNode):
    """A guest that reads the vectors from standard input, since their file may be too large for an image."""

    def __init__(self, argv: list[str], paging: Paging, path: Path, accelerator: str | None) -> None:
        super().__init__("unikernel", argv, paging, pin=True, accelerator=accelerator)
        self._path = path

    def __enter__(self) -> ComputeNode:
        self._input = self._path.open("rb")
        self._streams = (self._input.fileno(), 1, 2)
        try:
            return super().__enter__()
        except BaseException:
            self._input.close()
            raise

    def __exit__(self, *outcome: Any) -> None:
        with self._input:
            super().__exit__(*outcome)


@functools.lru_cache(maxsize=4)
def _run_reference(flags: tuple[str, ...], _file_versions: tuple[int, ...]) -> bytes:
    """Cached, since every node of a sweep has the same answers. `_file_versions` is only a cache key."""
    argv = [str(native.built("libexec/faiss-reference")), *flags]
    process = child.start(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with process:
        try:
            output, errors = process.communicate()
        finally:
            process.kill()
    if process.returncode != 0:
        reason = errors.decode(errors="replace").strip().removeprefix("farseal: faiss-reference: ")
        raise FarsealError(reason or f"the all-local run of faiss ended with status {process.returncode}")
    return output


def _name_of(path: Path | None, otherwise: str) -> str:
    """The file's name as valid UTF-8, which the results need and a name on disk need not be."""
    return click.format_filename(path.name) if path else otherwise


class VectorShape(NamedTuple):
    vectors: int  # with a last one that is cut short
    dimension: int
    is_whole: bool

    @property
    def entry_bytes(self) -> int:
        return 4 * self.dimension + _ID_BYTES

    @property
    def index_bytes(self) -> int:
        """What all the vectors take in the index."""
        return self.vectors * self.entry_bytes


def shape_of(path: Path, most_dimension: int = _MAX_DIMENSION) -> VectorShape:
    """Only the first dimension field is checked here; the faiss programs check the rest as they read."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise FarsealError(f"{path} is not a regular file, and it has to be read more than once")
        with path.open("rb") as file:
            header = file.read(_DIMENSION.size)
    except OSError as error:
        raise FarsealError(f"cannot read {path}: {error.strerror}") from error
    if len(header) < _DIMENSION.size:
        problem = "is truncated: it ends inside its first dimension field" if header else "is empty"
        raise FarsealError(f"{path} {problem}")
    dimension: int = _DIMENSION.unpack(header)[0]
    if not 1 <= dimension <= most_dimension:
        raise FarsealError(f"{path} has the dimension {dimension}, which is not from 1 to {most_dimension}")
    count, rest = divmod(path.stat().st_size, _DIMENSION.size + dimension * _COMPONENT_BYTES[path.suffix])
    return VectorShape(count + bool(rest), dimension, not rest)


def check_ending(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix not in _COMPONENT_BYTES:
        raise click.BadParameter(f"{path} is not named .bvecs, .fvecs or .ivecs")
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
        file("--vectors", help="faiss: the base, as .bvecs, .fvecs or .ivecs. By default, synthetic."),
        file("--queries", help="faiss: the vectors to search for."),
        file("--ground-truth", help="faiss: the queries' true neighbours, as .ivecs."),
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
