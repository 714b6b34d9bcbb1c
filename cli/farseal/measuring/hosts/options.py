"""Which of the paging options mean something on each host."""

from farseal.errors import FarsealError
from farseal.measuring.load_options import NETWORK_HOSTS
from farseal.paging import Paging, option_table

# vm.page-cluster for each --prefetch. Linux's own default, 3, reads up to eight pages for a fault. That only
# slows random access, so it is not the default here.
PAGE_CLUSTERS = {"auto": 0, "none": 0, "readahead": 3}

_FOR_LINUX_SWAP = ("local", "prefetch", "workers", "memnode-size", "stats")
_FOR_NO_HOST = "shed-after"  # it acts on farseal_serve's queue, which a server with its own sockets lacks


def _takes(host: str, name: str) -> bool:
    if host == "linux-swap":
        return name in _FOR_LINUX_SWAP
    return ("run" if host == "run" else "boot") in option_table()[name].hosts


def options_for(host: str, paging: Paging) -> Paging:
    """For a sweep of several hosts: without the options that only the other hosts take."""
    others = [each for each in option_table().values() if not _takes(host, each.name)]
    own = paging.replaced(**{each.field: None for each in others if each.name != _FOR_NO_HOST})
    # Choices that are the same to Linux become one, so that they give one curve.
    is_plain = host == "linux-swap" and not PAGE_CLUSTERS.get(paging.prefetch)
    return own.replaced(prefetch="none") if is_plain else own


def check_options(host: str, paging: Paging, accelerator: str | None = None) -> None:
    """Raises FarsealError, with the option's name, if one was given that the host cannot honour."""
    if host not in NETWORK_HOSTS:
        raise FarsealError(f"--host {host} cannot start this server; give {' or '.join(NETWORK_HOSTS)}")
    if accelerator and host == "run":
        raise FarsealError("--accel is for --host unikernel and --host linux-swap")
    for name in (word.partition("=")[0] for word in paging.words()):
        if host == "linux-swap" and name not in _FOR_LINUX_SWAP:
            raise FarsealError(
                f"--{name} means nothing to --host linux-swap, where Linux does the paging. That host takes "
                + ", ".join(f"--{each}" for each in _FOR_LINUX_SWAP)
            )
        if name == _FOR_NO_HOST or not _takes(host, name):
            raise FarsealError(f"--{name} means nothing to a server with its own sockets on --host {host}")
    if host == "linux-swap" and paging.prefetch not in PAGE_CLUSTERS:
        raise FarsealError(f"--host linux-swap has no --prefetch {paging.prefetch}; give none or readahead")
