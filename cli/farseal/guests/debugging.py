"""A guest under gdb."""

import json
import shlex
import socket

from farseal import native
from farseal.guests.network import LOOPBACK
from farseal.packing import elf

_ANSWER_SECONDS = 2


def gdb_command(port: int, program: bytes, program_file: str | None) -> str:
    words = ["gdb", str(native.built("lib/farseal-kernel.elf"))]
    if program_file and elf.has_fixed_address(program):
        words += ["-ex", "set confirm off", "-ex", f"add-symbol-file {shlex.quote(program_file)}"]
    return shlex.join([*words, "-ex", f"target remote {LOOPBACK}:{port}"])


def is_paused(monitor: socket.socket) -> bool:
    """Only QEMU knows whether gdb has resumed the guest. No answer from QEMU counts as paused."""
    try:
        monitor.settimeout(_ANSWER_SECONDS)
        # qmp_capabilities is needed only once; on later calls it fails harmlessly.
        monitor.sendall(b'{"execute": "qmp_capabilities"}{"execute": "query-status", "id": "status"}')
        with monitor.makefile("rb", buffering=0) as answers:
            for answer in map(json.loads, answers):
                if answer.get("id") == "status":
                    return not answer.get("return", {}).get("running")
    except (OSError, ValueError):
        pass
    return True
