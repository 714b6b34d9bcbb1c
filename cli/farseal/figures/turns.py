"""The servers of one panel, kept up together so that they can take turns."""

import contextlib
import io
import time
from collections.abc import Iterator, Mapping

from farseal.errors import FarsealError
from farseal.figures.profiles import Settings
from farseal.figures.servers import Load, Server, servers_for
from farseal.figures.site import Site

# A worker spins for 50 ms after its last request, and a guest for 100, on the core that the next one needs.
HAND_OVER_SECONDS = {"linux": 0.06, "unikernel": 0.11}

_WAKING_RPS, _WAKING_NS = 1000, 10_000_000


class Servers:
    """Starts each server when it is first needed."""

    def __init__(self, settings: Settings, site: Site) -> None:
        self._settings = settings
        self._site = site
        self._stack = contextlib.ExitStack()
        self._up: dict[Server, Load] = {}
        self._last: Server | None = None

    def close(self) -> None:
        self._up.clear()
        self._stack.close()

    def of(self, program: str, local_share: float | None = None) -> dict[str, Server]:
        return servers_for(program, self._settings, self._site.engines(self._settings), local_share)

    def groups(self, servers: Mapping[str, Server]) -> Iterator[dict[str, Server]]:
        """Brings up as many at a time as fit in memory, which is all of them except at the paper's sizes."""
        groups: list[dict[str, Server]] = [{}]
        for name, server in servers.items():
            if groups[-1] and not self._site.fit([*groups[-1].values(), server]):
                groups.append({})
            groups[-1][name] = server
        for group in groups:
            if not self._site.fit({*self._up, *group.values()}):
                self.close()
            for server in group.values():
                if server not in self._up:
                    self._up[server] = self._stack.enter_context(self._site.serve(server, self._settings))
                    self._last = server
            yield group
            if wrong := sum(load.wrong_replies for load in self._up.values()):
                raise FarsealError(f"{wrong:,} replies had the wrong content")

    def turn(self, server: Server) -> Load:
        """The server's load generator, once the last server has gone to sleep."""
        load = self._up[server]
        if server != self._last:
            time.sleep(HAND_OVER_SECONDS[self._settings.host])
            if self._settings.host == "unikernel":
                # A resting guest naps for up to 20 ms, which is longer than a short point's warm-up.
                with contextlib.redirect_stderr(io.StringIO()):
                    load.measure(_WAKING_RPS, _WAKING_NS)
        self._last = server
        return load
