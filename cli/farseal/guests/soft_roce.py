"""Cables between a Linux guest that has Soft-RoCE and other QEMUs. Each is a Unix socket."""

from dataclasses import dataclass
from pathlib import Path

from farseal.guests import debian_kernel

PREFIX = 24

# For a Linux guest with one CPU. Unless there is room for a second, QEMU leaves the guest's fences out, and
# Linux's virtio-net then misses a doorbell now and again, and stalls for good.
KEEP_FENCES = ("-smp", "maxcpus=2")


def check_machine() -> None:
    """Raises FarsealError unless the Linux guest can be set up on this machine."""
    debian_kernel.check_machine()
    debian_kernel.tool("rdma", "iproute2")


def _stream(name: str, socket: Path, listens: bool) -> list[str]:
    path = str(socket).replace(",", ",,")
    return [
        "-netdev",
        f"stream,id={name},server={'on' if listens else 'off'},addr.type=unix,addr.path={path}",
    ]


def plug(socket: Path, model: str) -> list[str]:
    """QEMU's options for a NIC at the other end of a cable. One machine at a time can be there."""
    return [*_stream("cable", socket, False), "-device", f"{model},netdev=cable,romfile="]


@dataclass(frozen=True)
class Cable:
    """On the Linux guest's NIC of that number, counted from 0 in the order of QEMU's options."""

    number: int
    socket: Path

    @property
    def linux_address(self) -> str:
        return f"10.9.{self.number}.1"

    @property
    def other_address(self) -> str:
        return f"10.9.{self.number}.2"

    def linux_options(self) -> list[str]:
        name = f"cable{self.number}"
        nic = f"virtio-net-pci,netdev={name},mac=02:00:00:09:{self.number:02x}:01,romfile="
        return [*_stream(name, self.socket, True), "-device", nic]

    def linux_script(self) -> str:
        return (
            "modprobe -a virtio_net rdma_rxe rdma_ucm\n"
            f"echo 1 >/proc/sys/net/ipv6/conf/eth{self.number}/disable_ipv6\n"
            f"ip address add {self.linux_address}/{PREFIX} dev eth{self.number}\n"
            f"ip link set eth{self.number} up\n"
            f"rdma link add rxe{self.number} type rxe netdev eth{self.number}\n"
        )
