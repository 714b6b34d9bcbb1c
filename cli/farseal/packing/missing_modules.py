"""Python lists folders to find a module, so no look-up fails. Its message names the module instead."""

import os
import re
from collections.abc import Sequence

_SITE_FOLDER = re.compile(r".*/(site|dist)-packages", re.DOTALL)
_MESSAGE = re.compile(r"No module named '?(\w+(?:\.\w+)*)")


def is_site_folder(path: str) -> bool:
    """Python looks for these at every start, whether or not the program imports from them."""
    return bool(_SITE_FOLDER.fullmatch(path))


def names_in(errors: str) -> list[str]:
    """The modules that the text calls missing, each as a relative path without a suffix."""
    return [name.replace(".", "/") for name in _MESSAGE.findall(errors)]


def own_paths(name: str, argv: Sequence[str], working_folder: str) -> list[str]:
    """Where the guest would have found the module if it were the program's own."""
    folders = [os.path.dirname(word) for word in argv if word.endswith(".py")] or [""]
    return [os.path.join(working_folder, folder, name + end) for folder in folders for end in ("", ".py")]


def holds(site_folder: str, names: Sequence[str]) -> bool:
    """Whether a folder of the host has one of the modules."""
    tops = {name.partition("/")[0] for name in names}
    try:
        return any(each.partition(".")[0] in tops for each in os.listdir(site_folder))
    except OSError:
        return False
