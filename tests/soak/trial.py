"""One program's life: its settings and its faults, all drawn from a seed, and the verdict."""

import contextlib
import random
import time
from dataclasses import dataclass

from farseal import machine
from farseal.units import MIB
from helpers import STOPPED
from memnodes import SECRET, wait_until
from soak import leaks
from soak.subject import Ended, Subject
from soak.victims import DAMAGES, POOL_BYTES, Pool, RdmaVictim, TcpVictim


@dataclass(frozen=True)
class Plan:
    seed: int
    host: str
    fabric: str
    copies: int
    survivable_faults: int  # one that the program cannot survive follows them, unless it has several copies
    has_timeout: bool = True  # without one, an only copy is waited for through an outage


def _options(plan, random):
    engines = ["auto", "rnic", "aesni"] + ([] if plan.host == "unikernel" else ["gcrypt", "vaes"])
    crypto = random.choice(engines)
    options = {
        "local": MIB,
        "crypto": crypto if machine.has_engine(crypto) else "auto",
        "cipher": random.choice(["xts-crc64", "xts-crc64", "aes-gcm"]),
        "fetch": random.choice(["yield", "yield", "busy"]),
        "freshness": random.choice(["local", "local", "tree"]),
    }
    if plan.fabric != "shm":
        options |= {"replicas": plan.copies, "allocation": random.choice(["onesided", "onesided", "rpc"])}
    return options


class Trial:
    def __init__(self, plan, folder, record):
        """Calls `record(fault, outcome)` for each fault."""
        self._plan, self._folder, self._record = plan, folder, record
        self._random = random.Random(plan.seed)
        self.options = _options(plan, self._random)
        self.history = []
        self.fault = "none"  # the latest
        self.subject = None
        # Soft-RoCE runs only in an emulated guest.
        self._timeout, self._patience = (15, 600) if plan.fabric == "rdma" else (2, 120)

    def run(self):
        with contextlib.ExitStack() as stack:
            self._victims = self._start_nodes(stack)
            idle = {victim.node: leaks.holdings([victim.node.process.pid]) for victim in self._victims}
            options = self.options | (
                {"timeout": f"{self._timeout * 1000}ms"} if self._plan.has_timeout else {}
            )
            self.subject = stack.enter_context(
                Subject(self._plan.host, self._plan.seed, options, self._patience)
            )
            try:
                self._live()
            except Ended:
                raise AssertionError(f"it ended with status {self.subject.status()}") from None
            finally:
                self.messages = self.subject.errors()
            self._check_nodes_are_clean(idle)
        wait_until(lambda: not leaks.descendants(), self._patience, "LEAK: a process is left")

    def _start_nodes(self, stack):
        if self._plan.fabric == "shm":
            self.options |= {"memnode-size": POOL_BYTES, "backing": self._folder / "pool"}
            return []
        (self._folder / "tenants").write_text(f"soak {SECRET}\n")
        kind = TcpVictim if self._plan.fabric == "tcp" else RdmaVictim
        count = self._plan.copies + self._random.randrange(2)
        victims = [
            stack.enter_context(contextlib.closing(kind(self._folder, number, self._patience)))
            for number in range(count)
        ]
        self.options |= {
            "memnode": [victim.url for victim in victims],
            "credential": self._folder / "tenants",
        }
        return victims

    def _live(self):
        self.subject.check()
        self._settle()
        nodes = {victim.node.process.pid for victim in self._victims}
        pagers = [pid for pid, name in leaks.descendants().items() if pid not in nodes and "qemu" not in name]
        at_first = leaks.holdings(pagers)
        for _ in range(self._plan.survivable_faults):
            self._survive()
        wait_until(lambda: not leaks.growth(at_first, pagers), 10, f"LEAK: {leaks.growth(at_first, pagers)}")
        if self._plan.copies == 1:
            self._be_stopped()
        else:
            assert self.subject.status() == 0

    def _settle(self):
        """Until every page has all its copies. A second loss before that would rightly stop the program."""

        def is_whole():
            self.subject.work(60)
            counter = self.subject.counter
            in_reach = counter("memory_nodes") - counter("slow_nodes")
            return in_reach == len(self._victims) and counter("unprotected_bytes") == 0

        self.subject.wait_until(lambda: is_whole() and is_whole(), "all the copies")

    def _survive(self):
        faults = {"paused": self._pause} if self._plan.has_timeout else {"outage": self._wait_out}
        if self._plan.fabric == "tcp":
            faults |= {"connections broken": self._break_connections}
            faults |= {"pinned pages": self._pin} if self.subject.can_pin() else {}
        if self._plan.copies > 1:
            faults |= {"killed": self._kill, "frozen": self._freeze, "cut off": self._cut_off}
            faults |= {"bad pages": self._damage, "latent, restart": self._damage_and_restart}
            if len(self._victims) > self._plan.copies:
                faults |= {"latent, drain": self._damage_and_drain}
            faults |= {"garbled": self._garble, "slow": self._slow_down} if self._plan.fabric == "tcp" else {}
        name, victim = self._random.choice(list(faults)), self._random.choice(self._victims)
        self.fault = name
        self.history.append(f"{name} {victim.url}")
        self.subject.work(self._random.randrange(1, 100))
        self.subject.hurry(300)
        noticed = faults[name](victim)
        self.subject.check()
        self._settle()
        self._record(name, "unread" if noticed is False else "survived")

    def _pause(self, victim):
        victim.node.freeze()
        time.sleep(self._random.uniform(0, self._timeout / 10))
        victim.node.thaw()

    def _wait_out(self, victim):
        """Some outages are longer than the 5 s after which other copies would take over."""
        how = self._random.choice(["frozen", "cut off", "reset"])
        self.history.append(how)
        {"frozen": victim.node.freeze, "cut off": victim.cut_off, "reset": victim.reset}[how]()
        time.sleep(self._random.uniform(1, 8))
        victim.node.thaw()
        victim.reconnect()

    def _pin(self, victim):
        before = self.subject.pin(True)
        self.subject.wait_until(
            lambda: self.subject.work() or self.subject.pin(True) > before + 4, "pinned writes"
        )
        self._break_connections(victim)
        self.subject.work()
        self.subject.check()
        self.subject.pin(False)

    def _slow_down(self, victim):
        """Every answer comes within the timeout. Waiting for them would make the work here a hang."""
        victim.delay(self._random.uniform(0.5, 0.9))
        self.subject.work(1500)
        noticed = self.subject.counter("slow_nodes") > 0
        self.subject.check()
        victim.delay(0)
        return noticed

    def _break_connections(self, victim):
        victim.break_connections(only_data=self._random.random() < 0.5)

    def _lose(self, harm, heal):
        lost = self.subject.counter("nodes_lost")
        harm()
        self.subject.wait_until(lambda: self.subject.counter("nodes_lost") > lost, "the loss to be seen")
        self.subject.work(self._random.randrange(1, 300))
        heal()

    def _kill(self, victim):
        self._lose(victim.node.kill, victim.restart)

    def _freeze(self, victim):
        self._lose(victim.node.freeze, victim.node.thaw)

    def _cut_off(self, victim):
        self._lose(victim.cut_off, victim.reconnect)

    def _deceive(self, victim, lie):
        """A node that has lied is then restarted, since pages that nobody has read may still be bad."""

        def seen():
            return sum(map(self.subject.counter, ("integrity_failures", "repaired_pages", "reconnects")))

        before = seen()
        lie()
        self.subject.check()
        noticed = seen() > before
        self._settle()
        self._kill(victim)
        self._record("killed", "survived")
        return noticed

    def _damage_pool(self, pool, before_damage=lambda: None):
        how, earlier = self._random.choice(DAMAGES), pool.read()
        self.history.append(how)
        self.subject.work(600)
        before_damage()
        pool.damage(how, earlier, self._random)

    def _damage(self, victim):
        return self._deceive(victim, lambda: self._damage_pool(victim.pool))

    def _damage_unseen(self, victim, meanwhile):
        """The program rests, so only rebuilds and the scrub can find it. Another node is then restarted."""
        counter = self.subject.counter
        with contextlib.ExitStack() as stack:
            repaired = counter("repaired_pages")
            self._damage_pool(victim.pool, lambda: stack.enter_context(self.subject.resting()))
            passes = counter("scrub_passes")
            is_gone = meanwhile()
            self.subject.wait_until(
                lambda: (
                    is_gone or counter("repaired_pages") > repaired or counter("scrub_passes") > passes + 1
                ),
                "the scrub",
            )
            self._settle()
            self._kill(self._random.choice([other for other in self._victims if other is not victim]))
            self._settle()
            assert counter("ruined_pages") == 0, "pages were lost"
            return is_gone or counter("repaired_pages") > repaired

    def _damage_and_restart(self, victim):
        def restart_one_of_two_good_nodes():
            if self._plan.copies > 2:
                self._kill(self._random.choice([other for other in self._victims if other is not victim]))
            return False

        return self._damage_unseen(victim, restart_one_of_two_good_nodes)

    def _damage_and_drain(self, victim):
        def drain():
            drained = self._random.choice([victim, *self._victims])
            drained.begin_drain()
            self.subject.wait_until(lambda: drained.node.process.poll() == 0, "the drain")
            drained.restart()
            return drained is victim

        return self._damage_unseen(victim, drain)

    def _garble(self, victim):
        place = self._random.random()

        def lie():
            # A node that has just come back may hold nothing, and then has no reply to garble.
            with victim.garbling(place):
                self.subject.work(300)

        return self._deceive(victim, lie)

    def _be_stopped(self):
        names = ["killed", "frozen", "cut off", "bad pages"] if self._plan.has_timeout else ["restarted"]
        name = self._random.choice(names) if self._victims else "bad pages"
        self.fault = name
        self.history.append(f"every node {name}")
        with contextlib.suppress(Ended):
            self._harm_all(name)
            self.subject.wait_until(self.subject.check, "it to stop")
        status, cause = self.subject.status(), self.subject.errors().rpartition("farseal: ")[2]
        assert status == STOPPED, f"it ended with status {status}"
        assert any(url in cause for url in self.options.get("memnode", ["shm://"])), "no node is named"
        assert ("integrity" in cause) == (name == "bad pages"), "the wrong cause is named"
        self._record(name, "stopped")
        for victim in self._victims:
            victim.node.thaw()
            victim.reconnect()

    def _harm_all(self, name):
        if not self._victims:
            self._damage_pool(Pool(self.options["backing"]))
        for victim in self._victims:
            harms = {"killed": victim.node.kill, "frozen": victim.node.freeze, "cut off": victim.cut_off}
            harms |= {"restarted": victim.restart}
            if name in harms:
                harms[name]()
            else:
                self._damage_pool(victim.pool)

    def _check_nodes_are_clean(self, idle):
        for node in (victim.node for victim in self._victims if victim.node.process.returncode is None):

            def is_empty(node=node):
                return node.metric("sessions") == 0 and node.metric("free_bytes") == node.metric("size_bytes")

            wait_until(is_empty, self._patience, f"LEAK: {node.url} still holds memory")
            if node in idle:
                more = leaks.growth(idle[node], [node.process.pid])
                assert not more, f"LEAK in {node.url}: {more}"
            assert node.stop() == 0, node.errors()
