"""Decides whether an image holds anything that other users could not read for themselves."""

import functools
import os
import stat
from collections.abc import Iterable

from farseal.packing.payload import Entry
from farseal_loadgen.whole_file import has_access_list

_READ = stat.S_IRGRP | stat.S_IROTH
_SEARCH = stat.S_IXGRP | stat.S_IXOTH


def first_secret(environment: Iterable[str], entries: Iterable[Entry], sources: Iterable[str]) -> str | None:
    """Words for one such thing, or None. `sources` are the host's files and folders that were read."""
    for variable in environment:
        if (name := variable.partition("=")[0]) != "PATH":  # which the packer may have added
            return f"the value of {name}"

    @functools.cache
    def is_open(folder: str) -> bool:
        return _grants(folder, _SEARCH) and (folder == "/" or is_open(os.path.dirname(folder)))

    for source in sorted(sources):
        real = os.path.realpath(source)
        if not (_grants(real, _READ) and is_open(os.path.dirname(real))):
            return f"{source}, which not every user can read"
    for entry in entries:  # an earlier image's have only their modes to tell by
        needed = _READ | _SEARCH if stat.S_ISDIR(entry.mode) else _READ
        if entry.mode & needed != needed:
            return f"{entry.path}, which not every user can read"
    return None


def _grants(path: str, rights: int) -> bool:
    """An access list may take the rights from some user. A pipe has no path to look at."""
    try:
        return os.stat(path).st_mode & rights == rights and not has_access_list(path)
    except OSError:
        return False
