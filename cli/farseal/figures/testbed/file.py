"""The testbed file. See docs/figures.md."""

import difflib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farseal.errors import FarsealError
from farseal.files.toml_file import Place, TomlFile
from farseal.memnode.daemon import checked_url

FORMAT = 1
ROLES = {"compute": "the compute node", "memory": "the memory node", "load": "the load machine"}

_TOP = {"format": int, "farseal": str, "ssh_config": str, **dict.fromkeys(ROLES, dict)}
_OWN: dict[str, dict[str, type]] = {
    "compute": {"address": str, "nic_keys": str},
    "memory": {"listen": str},
    "load": {"nic_timestamps": bool},
}
_REQUIRED = {"ssh", "address", "listen", "format", *ROLES}
_KINDS = {int: "a number", str: "text in quotes", bool: "true or false", dict: "a table"}


@dataclass(frozen=True)
class Login:
    role: str
    destination: str  # as ssh takes it
    farseal: str  # the command there
    ssh_config: Path | None

    def __str__(self) -> str:
        return f"{ROLES[self.role]} ({self.destination})"


@dataclass(frozen=True)
class Layout:
    logins: dict[str, Login]  # by role
    address: str  # of the compute node, for the load machine
    listen: str  # the memory node's URL, for the compute node
    nic_keys: Path | None  # on the compute node
    nic_timestamps: bool


def read_layout(path: Path) -> Layout:
    file = TomlFile(path, "testbed file")
    top = file.document
    if top.get("format") != FORMAT:
        file.refuse((), f"it must begin with `format = {FORMAT}`, which is the one this release reads")
    _check_table(file, (), top, _TOP)
    for role in ROLES:
        _check_table(file, (role,), top[role], {"ssh": str, "farseal": str, **_OWN[role]})
        if not re.fullmatch(r"[^-\s]\S*", top[role]["ssh"]):
            file.refuse(
                (role, "ssh"), "give one name, such as node1 or me@node1; options go in ssh's own file"
            )
    compute = top["compute"]
    address = compute["address"].removeprefix("[").removesuffix("]")
    if not re.fullmatch(r"[\w.-]+|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f.:]*", address):
        file.refuse(("compute", "address"), "give a host's name or an IP address, with no port")
    try:
        listen = checked_url(top["memory"]["listen"])
    except FarsealError as error:
        file.refuse(("memory", "listen"), str(error))
    config = path.parent / os.path.expanduser(top["ssh_config"]) if "ssh_config" in top else None
    commands = {role: _remote_path(top[role].get("farseal", top.get("farseal", "farseal"))) for role in ROLES}
    return Layout(
        {role: Login(role, top[role]["ssh"], commands[role], config) for role in ROLES},
        address,
        listen,
        Path(_remote_path(compute["nic_keys"])) if "nic_keys" in compute else None,
        top["load"].get("nic_timestamps", False),
    )


def _remote_path(text: str) -> str:
    """No shell expands it, but ssh starts in the home folder."""
    return re.sub(r"^~/", "./", text)


def _check_table(file: TomlFile, place: Place, table: dict[str, Any], kinds: dict[str, type]) -> None:
    """Also trims each text."""
    for name, value in table.items():
        if name not in kinds:
            close = difflib.get_close_matches(name.lower(), list(kinds), n=1)
            hint = f"did you mean `{close[0]}`?" if close else f"this part takes {', '.join(kinds)}"
            file.refuse((*place, name), f"unknown setting: {hint}")
        if type(value) is not kinds[name]:
            file.refuse((*place, name), f"it must be {_KINDS[kinds[name]]}")
        if isinstance(value, str):
            table[name] = value.strip()
            if not table[name] or not table[name].isprintable():
                file.refuse((*place, name), "it is empty, or holds a control character")
    for name, kind in kinds.items():
        if name in _REQUIRED and name not in table:
            file.refuse(place, f"there is no [{name}]" if kind is dict else f"there is no `{name}`")
