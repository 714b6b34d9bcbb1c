"""The sessions of a testbed's three machines."""

import contextlib
import time
from typing import Any

from farseal import __version__
from farseal.errors import FarsealError
from farseal.figures.site import MachineLostError
from farseal.figures.store import Record
from farseal.figures.testbed.file import Login
from farseal.figures.testbed.ssh import PROTOCOL, Session

_LOGIN_SECONDS = 25
_PING_SECONDS = 30


class Machines:
    """Logs in to all of them at once. One that cannot be used has a problem and no facts."""

    def __init__(self, logins: dict[str, Login], stack: contextlib.ExitStack) -> None:
        self.facts: dict[str, Record] = {}  # by role
        self.problems: list[str] = []
        self.is_usable = True  # not once a call has been abandoned, since its reply may yet come
        self._sessions: dict[str, Session] = {}
        started = {}
        for role in ("memory", "compute", "load"):  # so that each outlives its users
            started[role] = stack.enter_context(contextlib.closing(Session(logins[role])))
        deadline = time.monotonic() + _LOGIN_SECONDS
        for role in logins:
            try:
                self.facts[role] = _greet(started[role], deadline)
                self._sessions[role] = started[role]
            except FarsealError as error:
                self.problems.append(str(error))

    def call(self, role: str, name: str, *arguments: object, seconds: float | None = None) -> Any:
        """One of Agent's methods."""
        try:
            return self._call(role, name, arguments, seconds)
        except MachineLostError:
            raise
        except FarsealError:
            self.check_all()  # a lost machine is the cause of whatever the others complain of
            raise

    def check_all(self) -> None:
        """Raises if any machine is lost. Otherwise it passes on their warnings."""
        for role in self._sessions:
            self._call(role, "ping", (), _PING_SECONDS)
        for session in self._sessions.values():
            session.show_errors()

    def _call(self, role: str, name: str, arguments: tuple[object, ...], seconds: float | None) -> Any:
        session = self._sessions[role]
        self.is_usable = False
        session.send((name, arguments))
        try:
            result = session.receive(seconds, [each for each in self._sessions.values() if each != session])
        except FarsealError as error:
            self.is_usable = not isinstance(error, MachineLostError)
            raise
        self.is_usable = True
        return result


def _greet(session: Session, deadline: float) -> Record:
    hello = session.receive(max(1, deadline - time.monotonic()))
    if hello != {"farseal": __version__, "protocol": PROTOCOL}:
        theirs = hello.get("farseal") if isinstance(hello, dict) else None
        other = f"Farseal {theirs}" if theirs != __version__ else "another build of Farseal"
        raise FarsealError(
            f"{session.login} has {other}, and this is {__version__}; install the same on both"
        )
    session.send(("survey", ()))
    facts = dict(session.receive(_PING_SECONDS))
    session.show_errors()
    return facts
