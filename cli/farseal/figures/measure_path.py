"""One repeat of a panel that times the secure path alone."""

import json
import subprocess

from farseal import child, native
from farseal.errors import FarsealError
from farseal.figures.store import Record


def path_repeat(mode: str, link_delay_ns: int) -> Record:
    argv = [str(native.built("libexec/bench-path")), mode, str(link_delay_ns)]
    with child.start(argv, stdout=subprocess.PIPE) as process:
        try:
            output, _ = process.communicate()
        finally:
            process.kill()
    if process.returncode != 0:
        raise FarsealError(f"bench-path {mode} ended with status {process.returncode}")
    return dict(json.loads(output))
