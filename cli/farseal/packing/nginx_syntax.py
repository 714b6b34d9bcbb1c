"""Reads nginx's command line, its configuration, and the defaults that are compiled into it."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from farseal.packing.payload import Bytes

_TOKEN = re.compile(
    r"""\#[^\n]*
      | (?P<end>[;{}])
      | "(?P<double>(?:\\.|[^"\\])*)" | '(?P<single>(?:\\.|[^'\\])*)'
      | (?P<bare>(?:\\.|\$\{|[^\s;{\\])+)""",
    re.VERBOSE | re.DOTALL,
)
_WITH_VALUE = "pecgs"


class Option(NamedTuple):
    value: str
    word: int  # the index of the argument that ends in the value


def directives(text: str) -> Iterator[tuple[bool, list[str]]]:
    """Whether each is outside any block, and its words. nginx itself will report bad syntax."""
    words: list[str] = []
    depth = 0
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "end":
            if words and token["end"] == ";":
                yield depth == 0, words
            depth += {"{": 1, "}": -1, ";": 0}[token["end"]]
            words = []
        elif token.lastgroup:
            words.append(re.sub(r"""\\(["'\\])""", r"\1", token[token.lastgroup]))


def options(arguments: Sequence[str]) -> dict[str, Option]:
    """By letter. Letters can share a dash, a value can follow at once, and the last one counts."""
    found = {}
    words = iter(enumerate(arguments))
    for index, word in words:
        for end, letter in enumerate(word[1:] if word.startswith("-") else "", start=2):
            if letter in _WITH_VALUE:
                last, value = (index, word[end:]) if word[end:] else next(words, (index, ""))
                found[letter] = Option(value, last)
                break
            found[letter] = Option("", index)
    return found


def build_options(program: Bytes) -> dict[str, str] | None:
    """What `nginx -V` would list, by name without the dashes. None if the program is not nginx."""
    match = re.search(rb"configure arguments:([^\0]*)", program)
    if not match or not re.search(rb"nginx version: ", program):
        return None
    pairs = re.findall(r" --([\w-]+)=('[^']*'|\S*)", os.fsdecode(bytes(match[1])))
    return {name: value.strip("'") for name, value in pairs}
