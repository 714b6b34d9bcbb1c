"""Memory nodes, with the means to harm them."""

import contextlib
import mmap
import os
import signal
import subprocess

from farseal.units import MIB
from helpers import PAGE, SLOT
from memnodes import Node
from relay import Relay

POOL_BYTES = 24 * MIB
DAMAGES = ("flipped", "zeroed", "moved", "stale")
RDMA_LINK = "wire"  # a dummy one, in a guest of our own


class Pool:
    """A node's backing file."""

    def __init__(self, path):
        self.path = path

    def read(self):
        data = mmap.mmap(-1, POOL_BYTES, mmap.MAP_PRIVATE)
        with self.path.open("rb") as file:
            file.readinto(data)
        return data

    def damage(self, how, earlier, random):
        """`earlier` is what read() gave some time ago."""
        # No copy of the pool is made under Python's lock, which would hold up the relays of healthy nodes.
        data = earlier if how == "stale" else bytes(POOL_BYTES) if how == "zeroed" else self.read()
        pieces = [data]
        if how == "moved":
            pieces = [memoryview(data)[SLOT:], memoryview(data)[:SLOT]]
        if how == "flipped":
            start, bit = random.randrange(PAGE), 1 << random.randrange(8)
            data[start::PAGE] = bytes(byte ^ bit for byte in data[start::PAGE])
        with self.path.open("r+b") as file:
            file.writelines(pieces)


class Victim:
    def __init__(self, folder, name, listen, patience):
        self.pool = Pool(folder / name)
        self._options = {"backing": self.pool.path, "tenants": folder / "tenants", "patience": patience}
        self.node = Node(POOL_BYTES, listen, **self._options)

    def begin_drain(self):
        self.node.process.send_signal(signal.SIGUSR1)

    def restart(self):
        self.node.__exit__()
        self.node = Node(POOL_BYTES, self.node.url, **self._options)

    def close(self):
        self.node.__exit__()


class TcpVictim(Victim):
    """The program reaches it through a relay, which is the network."""

    def __init__(self, folder, number, patience):
        # An address of its own, so that no connection can take its port while it is down.
        host = f"127.{os.getpid() >> 8 & 127}.{os.getpid() & 255}.{10 + number}"
        super().__init__(folder, f"pool-{number}", f"tcp://{host}:0", patience)
        self._relay = Relay(self.node.port, host)
        self.url = self._relay.url

    def break_connections(self, only_data):
        self._relay.cut(only_data)

    def cut_off(self):
        self._relay.flowing.clear()

    def reconnect(self):
        """What was on the way arrives now, however late."""
        self._relay.flowing.set()
        self._relay.is_refusing = False

    def reset(self):
        self._relay.refuse()

    def delay(self, seconds):
        self._relay.delay = seconds

    @contextlib.contextmanager
    def garbling(self, place):
        """Flips one bit of the next reply."""
        flipped = []

        def alter(data):
            if flipped:
                return data
            flipped.append(at := int(place * len(data)))
            return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

        self._relay.alter = alter
        yield
        self._relay.alter = lambda data: data

    def close(self):
        self._relay.__exit__()
        super().close()


class RdmaVictim(Victim):
    def __init__(self, folder, number, patience):
        self._host = f"192.0.2.{10 + number}"
        self.reconnect()
        super().__init__(folder, f"pool-{number}", f"rdma://{self._host}:0", patience)
        self.url = self.node.url

    def _address(self, verb):
        subprocess.run(["ip", "address", verb, f"{self._host}/32", "dev", RDMA_LINK], check=True)

    def cut_off(self):
        self._address("delete")

    def reconnect(self):
        self._address("replace")
