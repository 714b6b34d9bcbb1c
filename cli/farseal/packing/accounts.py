"""An /etc/passwd and an /etc/group for a program that looks a user up by name."""

import contextlib
import grp
import os
import pwd
import stat

from farseal.packing.payload import Entry
from farseal.packing.tree import Tree

_NOBODY = 65534


def add(tree: Tree, user: str, group: str) -> None:
    """They get root, nobody, and the numbers that those two names have here. The user's own files stay."""
    users = {"root": (0, 0), "nobody": (_NOBODY, _NOBODY)}
    groups = {"root": 0, "nogroup": _NOBODY, "nobody": _NOBODY}
    with contextlib.suppress(KeyError, ValueError):  # the program will say that there is no such name
        users[user] = pwd.getpwnam(user)[2:4]
    with contextlib.suppress(KeyError, ValueError):
        groups[group] = grp.getgrnam(group).gr_gid
    homes = {"root": "/root:/bin/sh"}
    texts = {
        "/etc/passwd": [
            f"{name}:x:{number}:{first_group}:{name}:{homes.get(name, '/nonexistent:/usr/sbin/nologin')}\n"
            for name, (number, first_group) in users.items()
        ],
        "/etc/group": [f"{name}:x:{number}:\n" for name, number in groups.items()],
    }
    for path, lines in texts.items():
        if tree.kind(place := tree.place_for(path)) is None:
            tree.put(Entry(place, stat.S_IFREG | 0o644, os.fsencode("".join(lines))))
