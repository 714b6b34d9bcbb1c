"""Redis and memcached on loopback, and imitations that misbehave."""

import contextlib
import socket
import socketserver
import subprocess
import threading
import time
from dataclasses import dataclass

from farseal.measuring.hosts import free_port


@dataclass
class Started:
    port: int
    process: subprocess.Popen

    @property
    def url(self):
        return f"tcp://127.0.0.1:{self.port}"

    def redis(self, *words):
        return subprocess.check_output(
            ["redis-cli", "-p", str(self.port), *words], text=True, timeout=30
        ).strip()

    def calls(self):
        """Redis's own count of each command."""
        lines = self.redis("info", "commandstats").splitlines()[1:]
        return {line.split(":")[0][8:]: int(line.split("=")[1].split(",")[0]) for line in lines}

    def memcached(self, request):
        with socket.create_connection(("127.0.0.1", self.port), timeout=30) as client:
            client.sendall(request + b"quit\r\n")
            return client.makefile("rb").read()

    def statistics(self):
        rows = map(str.split, self.memcached(b"stats\r\n").decode().splitlines()[:-1])
        return {row[1]: int(row[2]) for row in rows if row[2].isdigit()}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def started(app, folder, *flags):
    port = free_port("tcp")
    argv = {
        "redis": ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""],
        "memcached": ["memcached", "-l", "127.0.0.1", "-p", str(port), "-u", "root"],
    }[app]

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*argv, *flags], cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(listens)
            yield Started(port, process)
        finally:
            process.kill()


@contextlib.contextmanager
def scripted(converse):
    """Gives the URL of a server that calls converse(reader, send) for each connection."""

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            with contextlib.suppress(ConnectionError):
                converse(self.rfile, self.wfile.write)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"tcp://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def imitation_redis(
    read=lambda histories, key: histories[key][-1], ranged=lambda keys: keys, stalls_for_gets=0
):
    """`read` gets each key's values so far, and `ranged` the right keys of a scan. A connection's first GET
    is answered only once `stalls_for_gets` have come."""
    histories, members, lock = {}, set(), threading.Lock()

    def string(value):
        return b"$-1\r\n" if value is None else b"$%d\r\n%s\r\n" % (len(value), value)

    def array(values):
        return b"*%d\r\n" % len(values) + b"".join(map(string, values))

    def answer(command, *words):
        match command:
            case b"PING":
                return b"+PONG\r\n"
            case b"SET":
                histories.setdefault(words[0], []).append(words[1])
                return b"+OK\r\n"
            case b"GET":
                return string(read(histories, words[0]) if words[0] in histories else None)
            case b"MGET":
                return array([read(histories, key) for key in words])
            case b"ZADD":
                members.add((int(words[1]), words[2]))
                return b":1\r\n"
            case b"ZRANGEBYSCORE":
                keys = [key for score, key in sorted(members) if score >= int(words[1])]
                return array(ranged(keys[: int(words[-1])]))
            case b"DEL":
                return b":1\r\n"
        return b"-ERR unknown command\r\n"

    def converse(reader, send):
        gets, unsent = 0, b""
        while line := reader.readline():
            words = [reader.read(int(reader.readline()[1:]) + 2)[:-2] for _ in range(int(line[1:]))]
            with lock:
                unsent += answer(*words)
            gets += words[0] == b"GET"
            if not 0 < gets < stalls_for_gets:
                send(unsent)
                unsent = b""

    return scripted(converse)
