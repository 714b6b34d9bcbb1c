"""The lines of a tenants file, edited so that every other byte stays as it was saved."""

import re
import time
from collections import Counter

from farseal.files.text_file import decode
from farseal.units import MIB

LARGEST_FILE_BYTES = MIB  # that a node reads: see base/posix/word_file.cc

# Without it, a file that was cut at the end of a line would pass for whole.
CLOSING_LINE = "# end of tenants"
_HEADING = ("format 1", "# NAME SECRET [QUOTA]")
_NO_TENANTS = ["no", "tenants"]
# What a node takes for a blank. The fourth is Latin-1's no-break space, as it is escaped in decoding.
_BLANKS = " \t\xa0\udca0\ufeff"
_WORD = re.compile(f"[^{_BLANKS}\r\n]+")


def revocation(name: str) -> str:
    """A tenant's absence alone may be an accident, such as an older copy of the file.

    The line is a comment, so that nodes of every release read the file."""
    return f"# revoked {name} {time.strftime('%Y-%m-%d %H:%M:%S UTC', time.gmtime())}"


def _words(line: str) -> list[re.Match[str]]:
    return list(_WORD.finditer(line.partition("#")[0]))


def _plain(line: str) -> list[str]:
    return [word[0].lower() for word in _words(line)]


def _closes(line: str) -> bool:
    return [word.lower() for word in _WORD.findall(line)] == CLOSING_LINE.split()


class TenantsText:
    """Checks nothing: a tenant that is named must be listed."""

    def __init__(self, raw: bytes) -> None:
        _, self._encoding = decode(raw)
        self._errors = "surrogateescape" if self._encoding == "utf-8" else "surrogatepass"
        whole = len(raw) if self._encoding == "utf-8" else len(raw) // 2 * 2
        text = raw[:whole].decode(self._encoding, self._errors)
        self._mark = "\ufeff" * text.startswith("\ufeff")
        self._ending = found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"
        self._lines: list[str] = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text.removeprefix(self._mark))

    def to_bytes(self) -> bytes:
        return (self._mark + "".join(self._lines)).encode(self._encoding, self._errors)

    def add(self, entry: str) -> None:
        if not self._lines:
            self._lines = [line + self._ending for line in _HEADING]
        elif not self._is_ended():
            self._lines[-1] += self._ending
        kept = [line for line in self._lines if _plain(line) != _NO_TENANTS and not _closes(line)]
        self._lines = [*kept, entry + self._ending, CLOSING_LINE + self._ending]

    def revoke(self, name: str) -> None:
        """A comment on its line goes with it."""
        lines = [revocation(name), *[" ".join(_NO_TENANTS)] * (len(self._names()) == 1)]
        index = self._index(name)
        self._lines[index : index + 1] = [line + self._ending for line in lines]

    def set_secret(self, name: str, secret: str) -> None:
        line = self._lines[index := self._index(name)]
        start, end = _words(line)[1].span()
        self._lines[index] = line[:start] + secret + line[end:]

    def set_quota(self, name: str, quota: str) -> None:
        line = self._lines[index := self._index(name)]
        _, secret, *old = words = _words(line)
        gap = line[secret.end() : old[0].start()] if old else " "
        self._lines[index] = line[: secret.end()] + (quota and gap + quota) + line[words[-1].end() :]

    def is_cut_from(self, whole: "TenantsText") -> bool:
        """Whether it seems to be only the beginning of `whole`, or of an edit of that."""
        if any(map(_closes, self._lines)):
            return False
        if any(map(_closes, whole._lines)):
            return not self._is_ended() or not set(whole._names()) <= set(self._names())
        if self._is_ended():
            return False
        last = self._lines[-1]
        former = {line.rstrip("\r\n") for line in whole._lines}
        lost_tail = not set(whole._names()[-1:]) <= set(self._names())
        is_shortened = any(line.startswith(last) and _plain(line) != _plain(last) for line in former)
        return last not in former and (lost_tail or is_shortened)

    def accounted_for(self, earlier: "TenantsText") -> set[str]:
        """The names that it lists or newly revokes, and those that `earlier` had revoked already."""
        newly = {words[0] for words in self._revocations() - earlier._revocations()}
        already = {words[0] for words in earlier._revocations()} - set(earlier._names())
        return {*self._names(), *newly, *already}

    def _revocations(self) -> Counter[tuple[str, ...]]:
        """The words of each, from the name on."""
        comments = (_plain(re.sub("[#,:;]", " ", line.partition("#")[2])) for line in self._lines)
        return Counter(tuple(words[1:]) for words in comments if words[1:] and words[0] == "revoked")

    def _is_ended(self) -> bool:
        return not self._lines or self._lines[-1].endswith(("\r", "\n"))

    def _names(self) -> list[str]:
        return [name for name in map(self._name_on, self._lines) if name]

    def _index(self, name: str) -> int:
        return list(map(self._name_on, self._lines)).index(name.lower())

    @staticmethod
    def _name_on(line: str) -> str | None:
        words = _plain(line)
        return words[0] if words and words[0] != "format" and words != _NO_TENANTS else None
