"""A site of three machines: a compute node for the servers, a memory node, and one that makes the load."""

import contextlib
import functools
import secrets
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from farseal.errors import FarsealError
from farseal.figures import checks
from farseal.figures.profiles import Settings
from farseal.figures.servers import Load, Server
from farseal.figures.site import MachineLostError, Site
from farseal.figures.store import Record
from farseal.figures.testbed.file import Layout
from farseal.figures.testbed.machines import Machines
from farseal.measuring.faiss_options import FaissOptions
from farseal.page import PAGE_BYTES
from farseal.units import GIB, MIB, format_size
from farseal_loadgen.accounting import Fields
from farseal_loadgen.address import Address
from farseal_loadgen.progress import stage

_CHECK_SECONDS = 20  # for any one check
_PATH_BYTES = GIB  # ample for the panels that have no server
_WARM_UP_ROUND_NS = 250_000_000
_WARM_UP_SECONDS = 120


class Testbed(Site):
    """Logs in only when it is first asked something, so that a redraw needs no machine."""

    def __init__(self, layout: Layout, stack: contextlib.ExitStack) -> None:
        self._layout = layout
        self._stack = stack
        self._memnode = layout.listen  # with its real port, once it is up

    @functools.cached_property
    def _machines(self) -> Machines:
        with stage("logging in to the testbed", only_if_slow=True):
            return Machines(self._layout.logins, self._stack)

    def describe(self) -> Record:
        machines = {role: facts["machine"] for role, facts in self._machines.facts.items()}
        return {"machine": machines["compute"], "machines": machines}

    def accelerator(self) -> str:
        return str(self._machines.facts.get("compute", {}).get("accelerator", "tcg"))

    def engines(self, settings: Settings) -> set[str]:
        return checks.engines(self._machines.facts.get("compute", {"engines": ["rnic"]}), settings)

    def vector_bytes(self, faiss: FaissOptions) -> int | None:
        if "compute" not in self._machines.facts:
            return None
        found: int | None = self._machines.call("compute", "vector_bytes", faiss, seconds=_CHECK_SECONDS)
        return found

    def check(self, panels: Sequence[str], settings: Settings) -> None:
        """Also starts the memory node, since only a real one shows that it can be reached."""
        machines, name = self._machines, str(self._layout.logins["compute"])
        servers = checks.servers_of(panels, settings, self.engines(settings))
        problems = [*machines.problems, *self._ram_problems(servers)]
        if compute := machines.facts.get("compute"):
            problems += checks.host_problems(compute, panels, settings, name)
        with stage("checking the testbed", only_if_slow=True):
            for found in (
                self._file_problems(servers, settings),
                self._memory_problems(servers),
                self._udp_problems() if servers else (),
            ):
                try:
                    problems.extend(found)
                except FarsealError as error:
                    problems.append(str(error))
                if not machines.is_usable:
                    break
        checks.refuse(problems)
        checks.warn(machines.facts["compute"], panels, settings, name)

    def _ram_problems(self, servers: Sequence[Server]) -> Iterator[str]:
        needs = {
            "compute": [
                (server.near_bytes, f"{server.program}'s {server.curve} server") for server in servers
            ],
            "memory": [(server.far_bytes, f"{server.program}'s far data") for server in servers],
            "load": [
                (server.data_bytes, "faiss's right answers") for server in servers if server.app == "faiss"
            ],
        }
        for role, facts in self._machines.facts.items():
            needed, purpose = max(needs[role], default=(0, ""))
            if needed > checks.usable_bytes(facts):
                yield (
                    f"{self._layout.logins[role]} has {format_size(facts['machine']['ram_bytes'])} of RAM,"
                    f" and needs {format_size(int(needed / checks.USABLE_SHARE_OF_RAM))} for {purpose}"
                )

    def _file_problems(self, servers: Sequence[Server], settings: Settings) -> Iterator[str]:
        apps = sorted({server.app for server in servers})
        programs = {
            "compute": [f"libexec/{app}-{settings.host}" for app in apps],
            "load": ["libexec/faiss-reference"] if "faiss" in apps else [],
        }
        # Only the load machine, which finds the right answers, reads the queries.
        files = {"compute": FaissOptions(settings.faiss.vectors), "load": settings.faiss}
        for role in [role for role in programs if role in self._machines.facts]:
            found = self._machines.call(role, "unbuilt", programs[role], seconds=_CHECK_SECONDS)
            if settings.faiss.vectors:
                size = settings.profile.experiments["faiss"].data_bytes
                found += self._machines.call(
                    role, "vector_problems", files[role], size, seconds=_CHECK_SECONDS
                )
            yield from (f"on {self._layout.logins[role]}: {problem}" for problem in found)

    def _memory_problems(self, servers: Sequence[Server]) -> Iterator[str]:
        machines, secret = self._machines, secrets.token_hex(16)
        if "memory" not in machines.facts:
            return
        call = functools.partial(machines.call, seconds=_CHECK_SECONDS)
        ample = _PATH_BYTES + sum(server.ample_bytes for server in servers if server.far_bytes)
        size = min(ample, checks.usable_bytes(machines.facts["memory"])) // (2 * MIB) * (2 * MIB)
        call("memory", "hold_secret", secret)
        self._memnode = call("memory", "start_memory_node", self._layout.listen, size)
        if "compute" in machines.facts:
            call("compute", "hold_secret", secret)
            if problem := call("compute", "memory_node_problem", self._memnode):
                yield f"{self._layout.logins['compute']} cannot use the memory node: {problem}"

    def _udp_problems(self) -> Iterator[str]:
        machines, host = self._machines, self._layout.address
        if "compute" not in machines.facts:
            return
        call = functools.partial(machines.call, seconds=_CHECK_SECONDS)
        address = Address(host, call("compute", "start_echo", host))
        if "load" in machines.facts and (problem := call("load", "echo_problem", address)):
            yield (
                f"UDP from {self._layout.logins['load']} does not reach the compute node at {host}:"
                f" {problem}; check `address` and any firewall, which must allow every port"
            )

    def fit(self, servers: Collection[Server]) -> bool:
        room = {role: checks.usable_bytes(facts) for role, facts in self._machines.facts.items()}
        near, far = sum(each.near_bytes for each in servers), sum(each.far_bytes for each in servers)
        if self._layout.logins["compute"].destination == self._layout.logins["memory"].destination:
            return near + far <= room["compute"]
        return near <= room["compute"] and far <= room["memory"]

    def path_repeat(self, name: str, settings: Settings) -> Record:
        return dict(self._machines.call("compute", "path_repeat", name, self._there(settings)))

    @contextlib.contextmanager
    def serve(self, server: Server, settings: Settings) -> Iterator[Load]:
        machines, layout, settings = self._machines, self._layout, self._there(settings)
        try:
            port = machines.call("compute", "start_server", server, settings, layout.address)
            address = Address(layout.address, port)
            machines.call("load", "connect", server, settings, address, layout.nic_timestamps)
            load = _RemoteLoad(machines, server)
            load.warm_up()
            yield load
        finally:
            for role in ("load", "compute"):
                if machines.is_usable:  # or the run is ending, and with it the sessions
                    machines.call(role, "stop", server)

    def _there(self, settings: Settings) -> Settings:
        return replace(settings, memnode=self._memnode, nic_keys=self._layout.nic_keys)


class _RemoteLoad:
    """A generator on the load machine, with the counters of its server on the compute node."""

    def __init__(self, machines: Machines, server: Server) -> None:
        self._machines = machines
        self._server = server

    @property
    def wrong_replies(self) -> int:
        """This is read before a repeat is saved, which it must not be if a machine was lost during it."""
        self._machines.check_all()
        return int(self._machines.call("load", "wrong_replies", self._server))

    def peak(self, duration_ns: int) -> float:
        with self._blaming_a_dead_server():
            return float(self._machines.call("load", "peak", self._server, duration_ns))

    def measure(self, rate_rps: float, duration_ns: int) -> Fields:
        before = self._counters()
        with self._blaming_a_dead_server():
            point: Fields = self._machines.call("load", "measure", self._server, rate_rps, duration_ns)
        after = self._counters()
        measured_share = point["duration_s"] / (point["duration_s"] + point["warm_up_s"])
        return point | {
            "fetches": round((after["fetches"] - before["fetches"]) * measured_share),
            "rnic": "mlx5" if after["nic_sealed_pages"] else "software",
        }

    def warm_up(self) -> None:
        """Loads the server until the dirty pages that filling it left behind have been replaced."""
        deadline = time.monotonic() + _WARM_UP_SECONDS
        fetches = self._counters()["fetches"]
        enough = fetches + 1.5 * self._server.local_bytes / PAGE_BYTES
        while fetches < enough and time.monotonic() < deadline:
            requests = self.peak(_WARM_UP_ROUND_NS) * _WARM_UP_ROUND_NS / 1e9
            before, fetches = fetches, self._counters()["fetches"]
            if fetches - before < 0.02 * requests:  # the data is all local
                return

    def _counters(self) -> dict[str, int]:
        """Raises if the server has ended."""
        return dict(self._machines.call("compute", "counters", self._server))

    @contextlib.contextmanager
    def _blaming_a_dead_server(self) -> Iterator[None]:
        try:
            yield
        except FarsealError as error:
            if not isinstance(error, MachineLostError):
                self._counters()
            raise
