"""Starts an unmodified TCP or UDP server for a sweep, on any of three hosts."""

from farseal.measuring.hosts.options import check_options, options_for
from farseal.measuring.hosts.server import HostedServer, ServerProgram, free_port, listen_ip
from farseal.measuring.hosts.starting import hosted
from farseal.measuring.load_options import NETWORK_HOSTS

__all__ = [
    "NETWORK_HOSTS",
    "HostedServer",
    "ServerProgram",
    "check_options",
    "free_port",
    "hosted",
    "listen_ip",
    "options_for",
]
