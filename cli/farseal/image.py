"""An image: the kernel, then a payload that holds the program and its files. See docs/images.md."""

import dataclasses
import os
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from farseal import native
from farseal.errors import FarsealError
from farseal.packing import elf, payload
from farseal.packing.host_files import Place
from farseal.packing.packer import Packer, default_path, find_program, is_script
from farseal.packing.payload import Bytes, Entry, Payload
from farseal.packing.placing import Placing
from farseal.packing.tree import PROGRAM_MODE, Tree, conflict, unreadable

FORMAT = payload.FORMAT
LARGEST_PROGRAM_BYTES = 1 << 30
LARGEST_STRINGS_BYTES = payload.LARGEST_STRINGS_BYTES
LARGEST_IMAGE_BYTES = payload.LARGEST_BYTES

_LOCATOR = struct.Struct("<32x8sI")  # after the multiboot header: the magic, and where the payload starts
_ISO_MARK_AT, _ISO_MARK = 0x8001, b"CD001"
_START_BYTES = _ISO_MARK_AT + len(_ISO_MARK)
_PIECE_BYTES = 1 << 20
_LARGEST_KERNEL_BYTES = 256 << 20


def _read(path: str | Path, limit_for: Callable[[bytes], int], rule: str) -> bytes:
    """`limit_for` sees the start, so that the wrong kind of file is refused before the rest is read."""
    try:
        with open(path, "rb") as file:
            start = file.read(_START_BYTES)
            limit, size = limit_for(start), os.fstat(file.fileno()).st_size
            if size <= limit:
                if size:
                    file.seek(0)
                    return file.read(size)
                data = bytearray(start)  # a pipe does not tell its size
                while len(data) <= limit and (piece := file.read(_PIECE_BYTES)):
                    data += piece
                if len(data) <= limit:
                    return bytes(data)
    except OSError as error:
        raise unreadable(path, error) from error
    raise FarsealError(f"{path} is too large: {rule}")


def _read_program(path: str) -> bytes:
    def limit_for(start: bytes) -> int:
        if not _starts_like_a_program(start):
            raise FarsealError(f"{path} is not an ELF program")
        return LARGEST_PROGRAM_BYTES

    return _read(path, limit_for, f"a program can have {LARGEST_PROGRAM_BYTES >> 30} GiB")


def _read_payload(path: Path) -> memoryview:
    def limit_for(start: bytes) -> int:
        if not _has_locator(start):
            raise _not_an_image(path, start)
        return min(_payload_at(start), _LARGEST_KERNEL_BYTES) + LARGEST_IMAGE_BYTES

    data = _read(path, limit_for, f"an image can have {LARGEST_IMAGE_BYTES / 2**30:g} GiB")
    return memoryview(data)[_payload_at(data) :]


def _starts_like_a_program(data: bytes) -> bool:
    return data.startswith(elf.MAGIC) or is_script(data)


def _payload_at(data: bytes) -> int:
    return int(_LOCATOR.unpack_from(data)[1])


def kernel_file() -> Path:
    return native.built("lib/farseal-kernel.bin")


def kernel() -> bytes:
    """Padded to where the payload starts."""
    data = kernel_file().read_bytes()
    return data.ljust(_payload_at(data), b"\0")


def starts_like_an_image(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return _has_locator(file.read(_LOCATOR.size))


def _has_locator(data: bytes) -> bool:
    return len(data) >= _LOCATOR.size and _LOCATOR.unpack_from(data)[0] == payload.MAGIC


def _not_an_image(path: Path, data: bytes) -> FarsealError:
    if data.startswith(_ISO_MARK, _ISO_MARK_AT):
        return FarsealError(
            f"{path} is an ISO, which a machine's firmware boots. Write it to a USB stick, or try it with\n"
            f"  qemu-system-x86_64 -cpu max,-vaes -m 1G -nographic -nic user,model=e1000e -cdrom {path}"
        )
    hint = f"; to run a program, write `-- {path}`" if _starts_like_a_program(data) else ""
    return FarsealError(f"{path} is not a Farseal image{hint}")


@dataclass(frozen=True)
class Image:
    program: bytes
    argv: tuple[str, ...]
    environment: tuple[str, ...] = ()
    path: str | None = None  # the program's, in the guest; by default argv[0], under /
    files: tuple[Entry, ...] = ()  # everything but the program
    sources: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)  # read from the host
    working_folder: str = "/"
    program_flags: int = 0  # of its entry, since a --file may cover the program too
    # What the program's configuration names, and only the host has. It is not stored.
    unpacked: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    @classmethod
    def of_program(
        cls,
        argv: Sequence[str],
        environment: Sequence[str] = (),
        files: Sequence[str] = (),
        working_folder: str = "",
        shares: Sequence[Placing] = (),
    ) -> "Image":
        """argv[0] is a path, or a name to find in PATH. Each of `files` is as --file takes it.

        `working_folder` is as --cwd takes it. `shares` are the folders that the guest will get at boot."""
        found = find_program(argv[0])
        if found is None:
            raise FarsealError(f"{argv[0]} is not in PATH; for a file in this folder write ./{argv[0]}")
        program = _read_program(found)
        packer = Packer(environment, working_folder=working_folder)
        path = packer.add_program(found, program, argv[1:])
        packer.add_files(files)
        packer.expect_shares(shares)
        entries = packer.finish()
        # Python looks for its library and its virtual environment from argv[0], and the guest has no PATH.
        name = found if os.path.basename(found).startswith("python") else argv[0]
        if working_folder and "/" in name:
            name = os.path.join("/", name.removeprefix("./"))  # so that it still leads to the program
        image = cls(
            program,
            (name, *packer.arguments),
            tuple(packer.environment),
            path,
            sources=packer.sources,
            unpacked=tuple(packer.unpacked),
        )
        return image._holding(entries, packer.tree.resolve(path)).starting_in(working_folder or "/")

    @classmethod
    def load(cls, path: Path) -> "Image":
        """Takes the payload alone, so that an image made by any release boots on today's kernel."""
        found = payload.unpack(_read_payload(path), str(path))
        sources = frozenset([str(path)])
        if not found.path:
            return cls(bytes(found.entries[0].data), found.argv, found.environment, sources=sources)
        tree = Tree(found.entries)
        place = tree.file_at(found.path)
        if place is None:
            raise FarsealError(f"{path} is damaged: it does not hold its program, {found.path}")
        program = bytes(tree.data(place))
        image = cls(program, found.argv, found.environment, found.path, (), sources, found.working_folder)
        return image._holding(found.entries, place)

    def with_files(self, files: Sequence[str]) -> "Image":
        """They replace files of the same name, but not the program."""
        if not files:
            return self
        packer = Packer(self.environment, self.entries())
        place = packer.tree.place_for(self.program_path)
        packer.add_files(files)
        entries = packer.finish()
        if packer.tree.data(place) != self.program:
            raise conflict(place, f"{packer.tree.sources[place]} would replace the program")
        return dataclasses.replace(self, sources=self.sources | packer.sources)._holding(entries, place)

    def starting_in(self, folder: str) -> "Image":
        """A relative path is under /. The guest resolves links and `..`."""
        names = [name for name in folder.split("/") if name not in ("", ".")]
        return dataclasses.replace(self, working_folder="/" + "/".join(names))

    def with_folders_for(self, placings: Sequence[Placing]) -> tuple["Image", list[Place]]:
        """Makes a folder wherever --file would put each of the host's, packs none, and says where."""
        if not placings:
            return self, []
        tree = Tree(self.entries())
        places = []
        for placing in placings:
            places.append(placing.place_in(tree))
            tree.add_folder(places[-1].guest)
        return self._holding(tree.finish(), tree.resolve(self.program_path)), places

    def _holding(self, entries: Sequence[Entry], program_place: str | None) -> "Image":
        return dataclasses.replace(
            self,
            path=self.program_path,
            files=tuple(entry for entry in entries if entry.path != program_place),
            program_flags=next(entry.flags for entry in entries if entry.path == program_place),
        )

    def check(self) -> None:
        """Raises FarsealError if the guest could not start the program."""
        if is_script(self.program):
            if not self.files:
                raise FarsealError(f"{self.argv[0]} is a script, and the image lacks its interpreter")
        elif elf.check_program(self.program, self.argv[0]).interpreter and not self.files:
            raise FarsealError(f"{self.argv[0]} is dynamically linked, and the image lacks its libraries")

    def entries(self) -> list[Entry]:
        """The guest's files, with the program."""
        tree = Tree(self.files)
        tree.put(
            Entry(tree.place_for(self.program_path), PROGRAM_MODE, self.program, flags=self.program_flags)
        )
        return tree.finish()

    def payload_pieces(self) -> list[Bytes]:
        return payload.pack(
            Payload(self.program_path, self.argv, self.environment, self.entries(), self.working_folder)
        )

    def pieces(self) -> list[Bytes]:
        """What pack() joins."""
        return [kernel(), *self.payload_pieces()]

    def pack(self) -> bytes:
        return b"".join(self.pieces())

    @property
    def program_path(self) -> str:
        return self.path or default_path(self.argv[0])
