"""The paging options in a TOML file. docs/commands.md has the rules."""

import json
import os
import re
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from farseal.errors import FarsealError
from farseal.files.toml_file import Place, TomlFile
from farseal.memnode.daemon import checked_pool, checked_url
from farseal.paging import EMBEDDED, Option, option_table, parse_nic_model
from farseal.units import SIZE, TIME

FORMAT = 1

_LARGEST_FILE_BYTES = 64 << 10
_POOL_FILE = re.compile(r"(?<=[?&])(cacert|cert|key|password-file)=([^&]+)")
_EXAMPLES = {"size": '"256M"', "time": '"5s"', "count": "2", "nodes": '["tcp://HOST:PORT"]'}


class ConfigFile:
    """Every value is checked when the file is read, whichever host it is for."""

    def __init__(self, path: Path) -> None:
        try:
            self._file = TomlFile(path, "config file", _LARGEST_FILE_BYTES)
        except FarsealError as error:
            is_bare_text = re.search("not TOML: (Invalid value|Expected newline)", str(error))
            hint = '. Text needs quotes, as in local = "256M"' if is_bare_text else ""
            raise FarsealError(f"{error}{hint}") from None
        self._folder = path.absolute().parent
        document = dict(self._file.document)
        if type(version := document.pop("format", FORMAT)) is not int or version != FORMAT:
            self._file.refuse(("format",), f"this Farseal reads only `format = {FORMAT}`")
        self._values = {
            name: self._value(self._option(name, value), value) for name, value in document.items()
        }

    def under(self, typed: Mapping[str, Any], host: str) -> dict[str, Any]:
        """The values, by name, that the host takes, that `typed` leaves open, and that have an effect."""
        table = option_table()
        values = {
            name: value for name, value in self._values.items() if host in table[name].hosts and value != ()
        }
        unused = set(typed)
        if EMBEDDED in typed.get("memnode", ()):
            unused |= {"pool", "replicas"}
        elif "memnode" in typed or "pool" in typed:
            unused |= {"backing", "memnode"} if EMBEDDED in values.get("memnode", ()) else {"backing"}
        merged = {name: value for name, value in values.items() if name not in unused} | dict(typed)
        has = {
            "nothing": True,
            "network": "pool" in merged or any(url != EMBEDDED for url in merged.get("memnode", ())),
            "tree": merged.get("freshness") == "tree",
        }
        taken = {
            name: value for name, value in values.items() if name not in unused and has[table[name].needs]
        }
        for name, value in taken.items():
            if table[name].type.endswith("_file"):
                self._check_path(table[name], value)
        return taken

    def _check_path(self, option: Option, path: Path) -> None:
        try:
            click.Path(exists=option.type == "input_file", dir_okay=False).convert(path, None, None)
        except click.BadParameter as error:
            self._file.refuse((option.name,), error.message)

    def _option(self, name: str, value: object) -> Option:
        if option := option_table().get(name):
            return option
        if isinstance(value, dict):
            self._file.refuse((name,), "the file has no sections; put each option at its top level")
        if name == "metrics":
            self._file.refuse((name,), "it is not a paging option; give each job its own --metrics")
        import difflib

        close = difflib.get_close_matches(name.lower()[:50], [*option_table(), "format"], n=1)
        self._file.refuse(
            (name,), "there is no such option" + (f". Did you mean `{close[0]}`?" if close else "")
        )

    def _value(self, option: Option, value: object) -> Any:
        if option.type != "nodes":
            return self._single((option.name,), option, value)
        if not isinstance(value, list):
            return (self._single((option.name,), option, value),)
        return tuple(self._single((option.name, index), option, each) for index, each in enumerate(value))

    def _single(self, place: Place, option: Option, value: object) -> Any:
        is_number = type(value) is int and option.type in ("size", "time", "count")
        if option.type == "time" and type(value) in (int, float) and value != 0:
            self._file.refuse(place, f'a time needs a unit, as in "{value}s" or "{value}ms"')
        if not is_number and not (isinstance(value, str) and value.strip() and "\0" not in value):
            wanted = _EXAMPLES.get(option.type) or (option.choices and json.dumps(option.choices[0]))
            self._file.refuse(
                place, f"it takes a value such as {wanted}" if wanted else "it takes text in quotes"
            )
        try:
            return self._parsed(option, str(value))
        except click.BadParameter as error:
            self._file.refuse(place, error.message)
        except FarsealError as error:
            self._file.refuse(place, str(error).removeprefix(f"--{option.name} "))

    def _parsed(self, option: Option, text: str) -> Any:
        word = text.strip().lower()
        match option.type:
            case "size" | "time" | "count":
                kind = {"size": SIZE, "time": TIME, "count": click.INT}[option.type]
                if option.least <= (number := kind.convert(text, None, None)) <= option.most:
                    return number
                unit = "; a bare number is in bytes" if option.type == "size" and word.isdigit() else ""
                raise FarsealError(f"it takes {option.values}{unit}")
            case "choice" if word not in option.choices:
                raise FarsealError(f"it takes {option.values}")
            case "choice":
                return word
            case "nodes":
                return word if word == EMBEDDED else checked_url(text.strip())
            case "pool":
                return checked_pool(_POOL_FILE.sub(self._pool_file, text.strip()))
            case "nic_model":
                parse_nic_model(text)
                return "".join(word.split())
        return self._path(text)

    def _path(self, text: str) -> Path:
        return self._folder / os.path.expanduser(text)

    def _pool_file(self, parameter: "re.Match[str]") -> str:
        path = self._path(urllib.parse.unquote(parameter[2], errors="surrogateescape"))
        return f"{parameter[1]}={urllib.parse.quote(os.fsencode(path))}"
