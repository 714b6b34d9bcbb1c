"""The port on which metrics are served. Binding it needs none of Prometheus's modules."""

import socket

from farseal.errors import FarsealError


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """Gives the socket and its URL. An IPv6 `host` is in brackets."""
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, dualstack_ipv6=family == socket.AF_INET6)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise FarsealError(f"cannot serve metrics on {host}:{port}: {cause}") from error
    return listener, f"http://{host}:{listener.getsockname()[1]}/metrics"
