"""What `swap on` has done so far. It is saved at every step, so whatever a crash leaves can be undone."""

import contextlib
import dataclasses
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from farseal.errors import FarsealError
from farseal.files.output_file import replacing

FOLDER = Path("/run/farseal-swap")
_STATE = FOLDER / "state.json"
_LOCK = FOLDER / "lock"
_PRIVATE = FOLDER / "private"
SOCKET = _PRIVATE / "nbd"
DEVICE_LINK = _PRIVATE / "device"  # tells the server which device must be idle before it stops
GIVE_UP_LINK = _PRIVATE / "give-up"  # while its target exists, the server lets reads fail during a swapoff


@dataclass
class State:
    size_bytes: int
    memnodes: list[str]
    uses_pool: bool
    replicas: int
    metrics: str | None  # their URL
    server: int | None = None
    server_start: int | None = None  # tells the server from a later process with its id
    client: int | None = None  # the id of nbd-client, which the kernel shows beside the device
    reserve_kib: list[int] | None = None  # vm.min_free_kbytes before and after, if it was raised

    def save(self) -> None:
        with replacing(_STATE) as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(json.dumps({"format": 1, **dataclasses.asdict(self)}).encode())


def load() -> State | None:
    try:
        record = json.loads(_STATE.read_bytes())
        if record.pop("format") != 1:
            raise ValueError("its format is not 1")
        return State(**record)
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise FarsealError(
            f"{_STATE} cannot be read ({error}); once /proc/swaps shows no device of Farseal's, remove it"
        ) from error


def begin(state: State) -> None:
    clear()
    _PRIVATE.mkdir(0o700)
    state.save()


def clear() -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(_PRIVATE)
    _STATE.unlink(missing_ok=True)


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Only one command at a time changes the state."""
    FOLDER.mkdir(exist_ok=True)
    FOLDER.chmod(0o755)
    with open(os.open(_LOCK, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FarsealError(
                "another `farseal swap on` or `off` is at work; let it end, or interrupt it"
            ) from None
        yield
