"""Starts an unmodified TCP or UDP server for a sweep, on any of three hosts."""

from farseal.measuring.hosts.options import NETWORK_HOSTS, check_options
from farseal.measuring.hosts.server import HostedServer, ServerProgram, free_port, listen_ip
from farseal.measuring.hosts.starting import hosted

__all__ = [
    "NETWORK_HOSTS",
    "HostedServer",
    "ServerProgram",
    "check_options",
    "free_port",
    "hosted",
    "listen_ip",
]
