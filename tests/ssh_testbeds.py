"""A testbed for `farseal figures`: three network namespaces with an sshd each, and one for the command."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from farseal import native
from memnodes import Process, wait_until
from test_node_networks import Host

ADDRESSES = {"compute": "10.78.0.2", "memory": "10.78.0.3", "load": "10.78.0.4"}
SSHD = shutil.which("sshd", path="/usr/sbin:/sbin:/usr/bin")

# The real command, with a profile that is small enough for a test.
_TINY_FARSEAL = """
import dataclasses, sys
sys.path[:0] = sys.argv.pop(1).split(":")
from farseal.figures.profiles import CURVES, PROFILES, Experiment
from farseal.figures import report
from farseal.main import main
tiny = Experiment(4 << 20, 1 << 20, 20_000_000, 40_000_000, 4)
PROFILES["quick"] = dataclasses.replace(
    PROFILES["quick"], experiments=dict.fromkeys(CURVES, tiny), local_shares=(0.25, 0.75), fewest_repeats=2
)
CURVES.update(dict.fromkeys(CURVES, ("yield.rnic",)), array=("yield.rnic", "local"))
report.write_report = lambda *_: None
main()
"""


class Machine(Host):
    def __init__(self, stack, switch, role, folder):
        super().__init__()
        self._stack, self._folder, self.address = stack, folder, ADDRESSES[role]
        switch.run(
            f"ip link add {role} type veth peer name wire netns {self.process.pid};"
            f"ip link set {role} master bridge up"
        )
        self.run(f"ip address add {self.address}/24 dev wire; ip link set wire up")
        self.boot()

    def boot(self):
        """Its sshd is the first process of a namespace, so that killing it is like cutting the power."""
        start = 'mount -t tmpfs none /run; mkdir /run/sshd; exec "$0" -D -e -f "$1"'
        own = ["unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", start]
        self.sshd = self._stack.enter_context(
            Process([*own, SSHD, self._folder / "sshd_config"], self.prefix)
        )
        wait_until(lambda: "listening" in self.sshd.errors() or self.sshd.process.poll() is not None)
        assert self.sshd.process.poll() is None, self.sshd.errors()

    def crash(self):
        self.sshd.kill()

    def filter(self, rule):
        self.run(f"nft 'table ip t {{ chain c {{ type filter hook input priority 0; {rule}; }}; }}'")

    def programs(self):
        """The command lines of Farseal's processes here."""
        own, found = os.readlink(f"/proc/{self.process.pid}/ns/net"), []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(process / "ns/net") == own:
                    found.append((process / "cmdline").read_text().replace("\0", " "))
        return [line for line in found if "--testbed-agent" in line or "libexec" in line or "qemu" in line]


class SshTestbed:
    def __init__(self, stack, folder):
        self._stack, self.folder, self.file = stack, folder, folder / "testbed.toml"
        for key in ("host_key", "key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "known_hosts").write_text(f"* {(folder / 'host_key.pub').read_text()}")
        (folder / "sshd_config").write_text(
            f"HostKey {folder}/host_key\nAuthorizedKeysFile {folder}/key.pub\nPidFile none\nStrictModes no\n"
            f"AuthenticationMethods publickey\nAddressFamily inet\nSetEnv HOME={folder}\n"
        )
        (folder / "ssh_config").write_text(
            f"IdentityFile {folder}/key\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known_hosts\n"
            + "".join(f"Host {role}\nHostName {address}\n" for role, address in ADDRESSES.items())
        )
        # A name that a shell would split, for a command that prints as some login scripts do.
        self.farseal = self.script(
            "it's $(farseal)", f'printf Welcome; exec {native.built("bin/farseal")} "$@"'
        )
        self.switch = stack.enter_context(Host())
        self.switch.run("ip link add bridge up type bridge; ip address add 10.78.0.1/24 dev bridge")
        self.machines = {
            role: stack.enter_context(Machine(stack, self.switch, role, folder)) for role in ADDRESSES
        }
        wait_until(lambda: self.switch.run("bridge link").count("state forwarding") == len(ADDRESSES))
        self.write()

    def script(self, name, text):
        (path := self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    def write(self, memory="", load=""):
        self.file.write_text(
            f'format = 1\nfarseal = "{self.farseal}"\nssh_config = "ssh_config"\n'
            f'[compute]\nssh = "compute"\naddress = "{ADDRESSES["compute"]}"\n'
            f'[memory]\nssh = "memory"\nlisten = "tcp://{ADDRESSES["memory"]}:7100"\n{memory}\n'
            f'[load]\nssh = "load"\n{load}\n'
        )

    def start(self, *arguments):
        path = ":".join(str(Path(__file__).parents[1] / name) for name in ("cli", "loadgen"))
        options = [*arguments, "--testbed", self.file, "--out", self.folder / "out"]
        argv = [sys.executable, "-c", _TINY_FARSEAL, path, "figures", *options]
        return self._stack.enter_context(Process(argv, self.switch.prefix))

    def run(self, *arguments):
        """Returns the status and the messages."""
        command = self.start(*arguments)
        return command.process.wait(280), command.errors()

    def programs(self):
        return [line for machine in self.machines.values() for line in machine.programs()]


@contextlib.contextmanager
def ssh_testbed(folder):
    if not SSHD or not shutil.which("ssh"):
        pytest.skip("OpenSSH's server or client is not installed")
    if os.geteuid() != 0:
        pytest.skip("sshd needs root, to separate its privileges")
    with contextlib.ExitStack() as stack:
        yield SshTestbed(stack, folder)
