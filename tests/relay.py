"""A TCP relay on loopback that can break, stall and corrupt the connections through it."""

import contextlib
import socket
import threading
import time


class Relay:
    def __init__(self, port, host="127.0.0.1"):
        self._node = (host, port)
        self.flowing = threading.Event()  # while it is clear, nothing gets through
        self.flowing.set()
        self.delay = 0  # seconds, before each piece of what the node sends
        self.is_refusing = False
        self.muted_channels = ()  # on these data connections, what the node sends is dropped
        self.muted_pieces = 0
        self.control_pieces = 0  # from the node: mostly its answers to heartbeats
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = []
        self.alter = lambda data: data  # what the node sends on data connections
        self._threads = [threading.Thread(target=self._accept)]
        self._threads[0].start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.delay = 0
        self.flowing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._threads[0].join()
        self.cut()
        for thread in self._threads:
            thread.join()
        for each in (self._listener, *(end for end, _ in self._sockets)):
            each.close()

    def cut(self, only_data=False):
        for end, is_data in list(self._sockets):
            if is_data or not only_data:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def refuse(self):
        """Closes every connection, and each new one while `is_refusing`."""
        self.is_refusing = True
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                tenant, _ = self._listener.accept()
                if self.is_refusing:
                    tenant.close()
                    continue
                self._sockets.append((tenant, False))
                self._start(self._connect, tenant)

    def _start(self, target, *arguments):
        thread = threading.Thread(target=target, args=arguments)
        thread.start()
        self._threads.append(thread)

    def _connect(self, tenant):
        """On a thread of its own, since a tenant may connect well before it speaks."""
        with contextlib.suppress(OSError):
            header = tenant.recv(20, socket.MSG_PEEK | socket.MSG_WAITALL)
            is_data = header[6:7] == b"\x0b"
            channel = int.from_bytes(header[16:], "little") if is_data else None
            self.flowing.wait()
            try:
                node = socket.create_connection(self._node)
            except OSError:
                tenant.shutdown(socket.SHUT_RDWR)
                raise
            for end in (tenant, node):
                self._sockets.append((end, is_data))
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._start(self._copy, node, tenant, channel, True)
            self._copy(tenant, node, None, False)

    def _copy(self, source, sink, channel, delays):
        alters = channel is not None
        with contextlib.suppress(OSError):
            if alters:
                sink.sendall(source.recv(16, socket.MSG_WAITALL))
            while data := source.recv(1 << 18):
                arrived = time.monotonic()
                while delays and time.monotonic() < arrived + self.delay:
                    time.sleep(0.01)
                self.flowing.wait()
                self.control_pieces += delays and not alters
                if channel in self.muted_channels:
                    self.muted_pieces += 1
                else:
                    sink.sendall(self.alter(data) if alters else data)
        self.flowing.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
