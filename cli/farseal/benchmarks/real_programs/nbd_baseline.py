"""What people use in Farseal's place: NBD under dm-crypt, tuned, in a guest that reaches this machine."""

from farseal.guests import debian_kernel, swap_guest

HOST = "10.0.2.2"  # this machine's loopback, as the guest sees it
NETWORK = ("-nic", "user,ipv6=off,model=virtio-net-pci")
NETWORK_UP = """
modprobe virtio_net
busybox ip address add 10.0.2.15/24 dev eth0
busybox ip link set eth0 up
"""

DISK = "/dev/dm-0"


def check_machine() -> None:
    swap_guest.check_machine()
    for tool in ("nbdkit", "nbd-client"):
        debian_kernel.tool(tool, tool)


def attach(name: str, server: str) -> str:
    """The script that connects the NBD device of that name. `server` is nbd-client's words for it."""
    return f"""
nbd-client {server} /dev/{name} -block-size 4096 -swap
echo none >/sys/block/{name}/queue/scheduler
echo 0 >/sys/block/{name}/queue/iostats
"""


def set_up(port: int) -> str:
    """The script that makes DISK, on the NBD server at that port of this machine."""
    modules = "modprobe -a nbd aesni_intel dm_crypt"
    return f"{NETWORK_UP}{modules}{attach('nbd0', f'{HOST} {port}')}disk=/dev/nbd0{swap_guest.ENCRYPTION}"
