"""The options that `serve`, `load` and `sweep` share."""

import math
import re
from collections.abc import Sequence

import click
from click.core import ParameterSource

from farseal import machine
from farseal.command_line.options import FILE, FOLDER
from farseal.command_line.paging_options import given_paging_options
from farseal.errors import FarsealError
from farseal.paging import Paging
from farseal.units import LONGEST_TIME, SIZE, TIME, format_size
from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError

APPS = ("array", "rocksdb", "faiss")
STORES = ("redis", "memcached")
ECHO = "echo"
DEFAULT_CONNECTIONS = 32
LIBRARY_HOSTS = ("unikernel", "linux")  # for a program that calls farseal_serve
NETWORK_HOSTS = ("run", "unikernel", "linux-swap")  # for a server with sockets of its own

_RATE = re.compile(r"(\d+\.?\d*|\.\d+)([km]?)", re.IGNORECASE)
_RATE_SCALES = {"": 1, "k": 1_000, "m": 1_000_000}
_HIGHEST_RATE = 100_000_000
_MOST_THREADS = 64
_DEFAULT_THETA, _HIGHEST_THETA = 0.99, 5


def parse_rate(word: str) -> float:
    match = _RATE.fullmatch(word.strip())
    rate = round(float(match[1]) * _RATE_SCALES[match[2].lower()], 6) if match else 0
    if not 0 < rate <= _HIGHEST_RATE:
        raise click.BadParameter(f"{word!r} is not a rate above zero and up to 100m, such as 1000 or 2.5k")
    return rate


def _parse_address(url: str, schemes: tuple[str, ...]) -> Address:
    try:
        return Address.parse(url, schemes)
    except LoadError as error:
        raise click.BadParameter(str(error)) from error


def listening_address(_context: click.Context, _option: click.Parameter, url: str) -> Address:
    return _parse_address(url, ("udp", "smt+ip", "smt"))


def server_address(_context: click.Context, _option: click.Parameter, url: str | None) -> Address | None:
    address = None if url is None else _parse_address(url, ("udp", "smt+ip", "smt", "tcp"))
    if address and address.port == 0:
        raise click.BadParameter("port 0 is only for listening; give the port that the server printed")
    return address


def check_hosts(hosts: Sequence[str], server: str, has_sockets: bool) -> None:
    """`server` is the subject of the message."""
    fitting = NETWORK_HOSTS if has_sockets else LIBRARY_HOSTS
    for host in hosts:
        if host not in fitting:
            raise click.UsageError(f"{server} takes --host {' or '.join(fitting)}, and not {host}")


def given_node_options(context: click.Context) -> list[str]:
    """The options that were typed and that only mean something for a compute node that we start."""
    source = context.get_parameter_source
    options = {"hosts": "--host", "accel": "--accel"}
    given = [option for name, option in options.items() if source(name) != ParameterSource.DEFAULT]
    return given + given_paging_options(context)


def check_room(size_bytes: int, paging: Paging) -> None:
    """Otherwise loading the data would end with Linux killing something."""
    is_in_memory = not (paging.memnodes or paging.pool or paging.backing)
    if is_in_memory and size_bytes > (room := machine.ram_bytes() + machine.swap_bytes()):
        raise FarsealError(
            f"{format_size(size_bytes)} of data does not fit in this machine's {format_size(room)}, where the"
            " embedded memory node would keep it; lower --size, or give --memnode"
        )


def _parse_keys(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    """Zipf's theta, 0 for uniform keys, or None for the workload's own choice."""
    if text is None:
        return None
    name, colon, number = text.lower().partition(":")
    if name == "uniform" and not colon:
        return 0.0
    try:
        theta = float(number) if colon else _DEFAULT_THETA
    except ValueError:
        theta = math.nan
    if name != "zipf" or not 0 < theta <= _HIGHEST_THETA:
        raise click.BadParameter(
            f"{text!r} is not uniform, zipf, or zipf:THETA with THETA above 0 and up to 5"
        )
    return theta


host_option = click.option(
    "--host",
    type=click.Choice(LIBRARY_HOSTS),
    default="unikernel",
    show_default=True,
    help="Where the server runs.",
)
size_option = click.option(
    "--size", type=SIZE.within("1M", "1T"), default="280M", show_default=True, help="The server's data."
)
seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**64 - 1),
    default=1,
    metavar="N",
    help="Of the server's data, and of the load.  [default: 1]",
)
duration_option = click.option(
    "--duration",
    type=TIME.within("10ms", LONGEST_TIME),
    default="3s",
    show_default=True,
    help="Of each point.",
)
warm_up_option = click.option(
    "--warm-up",
    type=TIME.within("0", LONGEST_TIME),
    help="Unmeasured load before each point. By default a tenth of it, and at most 1s.",
)
keys_option = click.option(
    "--keys",
    "zipf_theta",
    callback=_parse_keys,
    metavar="uniform|zipf[:THETA]",
    help="Which keys are asked for. THETA is 0.99 unless given.  [default: uniform, or as --mix says]",
)
out_option = click.option(
    "--out",
    type=FOLDER,
    default="farseal-results",
    show_default=True,
    help="Where the results and the plot go.",
)
pcap_option = click.option("--pcap", type=FILE, help="Write each point's datagrams to this file.")
threads_option = click.option(
    "--threads",
    type=click.IntRange(1, _MOST_THREADS),
    metavar="N",
    help="Threads that send. By default, as free cores allow over udp://, up to 8, and one over tcp://.",
)
nic_option = click.option(
    "--enable-nic-timestamps",
    "configure_nic",
    is_flag=True,
    help="Turn on the NIC's hardware timestamps for this run. Needs CAP_NET_ADMIN.",
)
