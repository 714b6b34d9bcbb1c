"""Which of the paging options mean something on each host."""

from farseal.errors import FarsealError
from farseal.paging import Paging, option_table

NETWORK_HOSTS = ("run", "unikernel", "linux-swap")

# vm.page-cluster for each --prefetch. Linux's own default, 3, reads up to eight pages for a fault. That only
# slows random access, so it is not the default here.
PAGE_CLUSTERS = {"auto": 0, "none": 0, "readahead": 3}

_FOR_LINUX_SWAP = ("local", "prefetch", "workers", "memnode-size", "stats")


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
        # --shed-after acts on the queue of farseal_serve, which a server with sockets of its own lacks.
        if name == "shed-after" or (host == "run" and host not in option_table()[name].hosts):
            raise FarsealError(f"--{name} means nothing to a server with its own sockets on --host {host}")
    if host == "linux-swap" and paging.prefetch not in PAGE_CLUSTERS:
        raise FarsealError(f"--host linux-swap has no --prefetch {paging.prefetch}; give none or readahead")
