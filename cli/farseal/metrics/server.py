"""The HTTP server that jobs and memory nodes share."""

import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import make_wsgi_app
from prometheus_client.core import CollectorRegistry, CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from farseal.errors import FarsealError

GAUGE, COUNTER = GaugeMetricFamily, CounterMetricFamily
Kind = type[GaugeMetricFamily] | type[CounterMetricFamily]

_MOST_CLIENTS = 64


def in_base_unit(fields: Mapping[str, Any], name: str) -> float:
    """Prometheus wants times in seconds."""
    value: int = fields[name]
    return value / 1e9 if name.endswith("_ns") else value


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(ThreadingWSGIServer):
    """It is given its socket, and has a bounded number of threads."""

    def __init__(self, listener: socket.socket) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.server_name, self.server_port = listener.getsockname()[:2]
        self.setup_environ()
        self._places = threading.Semaphore(_MOST_CLIENTS)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._places.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that is silent, or hangs up, is no news."""


class _Collector(Collector):
    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collect = collect

    def collect(self) -> Iterable[Metric]:
        return self._collect()


def serve(listener: socket.socket, collect: Callable[[], Iterable[Metric]]) -> None:
    """Starts threads that last as long as the process. A FarsealError from `collect` fails that scrape."""
    registry = CollectorRegistry()
    registry.register(_Collector(collect))
    scrape = make_wsgi_app(registry)

    def answer(request: dict[str, Any], start_response: Any) -> Any:
        try:
            return scrape(request, start_response)
        except FarsealError as error:
            start_response("503 Service Unavailable", [("Content-Type", "text/plain; charset=utf-8")])
            return [f"{error}\n".encode()]

    server = _Server(listener)
    server.set_app(answer)
    threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
