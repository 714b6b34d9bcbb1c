"""`farseal run` as a service, with the test in the manager's place. test_systemd.py has the real one."""

import contextlib
import ctypes.util
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import linux_guest
from helpers import STOPPED
from memnodes import Node, Process, wait_until
from running import command, denying, has_ended, needs_privilege, scenario, status_field

pytestmark = needs_privilege

SERVICE = [sys.executable, "-S", Path(__file__).parent / "programs/service.py"]
PROXY = "/lib/systemd/systemd-socket-proxyd"


class Service(Process):
    """Started as systemd would, with a notification socket of the test's."""

    def __init__(self, folder, *words, prefix=()):
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notices.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._notices.bind(path := f"\0farseal-test-{os.getpid()}-{folder.name}")
        self._notices.settimeout(60)
        script = 'WATCHDOG_PID=$$ WATCHDOG_USEC=60000000 exec "$@"'
        super().__init__(
            ["env", f"NOTIFY_SOCKET=@{path[1:]}", *prefix, "sh", "-c", script, "sh", *command(*words)]
        )

    def __exit__(self, *details):
        self.signal_all(signal.SIGKILL)
        self._notices.close()
        super().__exit__(*details)

    def notice(self):
        """The next but for the watchdog's, and its sender."""
        while True:
            text, [(_, _, sender)], _, _ = self._notices.recvmsg(1000, 1000)
            if text != b"WATCHDOG=1":
                return text.decode(), struct.unpack("3i", sender)[0]

    def members(self):
        """By name, the processes that would be in its cgroup."""
        ours = os.readlink(f"/proc/self/fd/{self._errors.fileno()}")
        everyone = [int(folder.name) for folder in Path("/proc").glob("[0-9]*")]
        found = {}
        for pid in everyone:
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/2") == ours:
                    found[pid] = Path(f"/proc/{pid}/comm").read_text().strip()
        tracers = set(map(str, found))  # an agent has no descriptors
        agents = [pid for pid in everyone if pid not in found and status_field(pid, "TracerPid") in tracers]
        return found | {pid: "farseal-agent" for pid in agents if not has_ended(pid)}

    def signal_all(self, number):
        for pid in self.members():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def helper(self, name):
        return wait_until(lambda: next((pid for pid, its in self.members().items() if its == name), None))


needs_libsystemd = pytest.mark.skipif(not ctypes.util.find_library("systemd"), reason="install libsystemd0")


@needs_libsystemd
@pytest.mark.parametrize("kill_mode", ["control-group", "mixed"])
def test_the_program_is_the_main_process_from_readiness_to_its_status(kill_mode, tmp_path):
    with Service(tmp_path, "--local", "4M", "--", *SERVICE) as service:
        main = service.process.pid
        assert service.notice() == ("READY=1\nSTATUS=watchdog 1, stored 0", main)
        assert Path(f"/proc/{main}/task/{main}/children").read_text() == ""
        service.process.send_signal(signal.SIGHUP)
        assert [service.notice(), service.notice()] == [
            ("RELOADING=1", main),
            ("READY=1\nSTATUS=reloaded", main),
        ]
        assert {"farseal-pager", "farseal-agent", "farseal-monitor"} < set(service.members().values())
        for number in (signal.SIGTERM, signal.SIGCONT):
            service.process.send_signal(number) if kill_mode == "mixed" else service.signal_all(number)
        assert service.process.wait(60) == 7
        assert service.members() == {}
        assert "stopped" not in service.errors()


@needs_libsystemd
def test_a_containers_init_stays_in_front_and_passes_its_id_on(tmp_path):
    if subprocess.run(["unshare", "--pid", "--fork", "true"], check=False).returncode != 0:
        pytest.skip("this user cannot make a pid namespace")
    with Service(
        tmp_path, "--", *SERVICE, prefix=["unshare", "--pid", "--kill-child", "--mount-proc"]
    ) as service:
        assert service.notice()[0] == "READY=1\nSTATUS=watchdog 1, stored 0"


@pytest.mark.parametrize(
    "script",
    ['"$@"; echo $?', 'export SYSTEMD_EXEC_PID=$$ WATCHDOG_PID=$$ LISTEN_PID=$$; "$@"; echo $?'],
    ids=["any-manager", "systemd"],
)
def test_a_command_that_only_inherits_a_services_variables_is_no_service(script, tmp_path):
    argv = command("--local", "1M", "--memnode-size", "4M", "--", *scenario("read_write_and_recv", 4096))
    result = subprocess.run(
        ["env", "-u", "SYSTEMD_EXEC_PID", f"NOTIFY_SOCKET={tmp_path}/none", "sh", "-c", script, "sh", *argv],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.stdout == f"{STOPPED}\n", result.stderr


def test_the_supervisors_death_is_reported(tmp_path):
    with Service(tmp_path, "--local", "1M", "--", *scenario("alone_endless", 2048)) as service:
        assert int(service.read_line()) == service.process.pid
        os.kill(service.helper("farseal-pager"), signal.SIGKILL)
        assert service.process.wait(60) == -signal.SIGKILL
        wait_until(lambda: not service.members())
        assert service.errors().endswith("farseal: the supervisor was killed, so the program was stopped\n")


def test_a_lost_node_is_the_only_cause_given(tmp_path):
    words = ["--local", "1M", "--timeout", "1s", "--", *scenario("alone_endless", 2048)]
    with Node() as node, Service(tmp_path, "--memnode", node.url, *words) as service:
        service.read_line()
        node.kill()
        assert service.process.wait(60) == -signal.SIGKILL
        wait_until(lambda: not service.members())
        assert node.url in service.errors().splitlines()[-1]


def test_a_stop_during_the_wait_for_a_node_leaves_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with Service(tmp_path, "--memnode", url, "--timeout", "100s", "--", "echo", "ran") as service:
            service.helper("farseal-pager")
            service.process.terminate()
            assert service.process.wait(60) == -signal.SIGTERM
            wait_until(lambda: not service.members())
            assert service.read_line() == ""


def test_a_daemon_is_nobodys_child_in_the_job_and_is_paged(tmp_path):
    os.mkfifo(go := tmp_path / "go")
    daemon = f"(read line <{go}; exec {' '.join(scenario('read_write_and_recv', 1024))}) & echo $!"
    with Service(tmp_path, "--local", "1M", "--", "sh", "-c", daemon) as service:
        pid = int(service.read_line())
        assert service.process.wait(60) == 0
        assert int(status_field(pid, "PPid")) not in service.members()
        go.write_text("\n")
        assert service.read_line() == "passed\n"
        wait_until(lambda: has_ended(pid) and not service.members())


def activated(path, *words):
    linux_guest.require(**{"systemd-socket-activate": "systemd"})
    process = Process(["systemd-socket-activate", "--listen", path, *command(*words)])
    wait_until(lambda: "Listening on" in process.errors())
    return process


def connected(path):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(60)
    try:
        client.connect(str(path))
    except OSError:
        client.close()
        raise
    return client


def test_systemds_own_proxy_is_activated(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        target = f"127.0.0.1:{server.getsockname()[1]}"
        with (
            activated(tmp_path / "s", "--local", "1M", "--", PROXY, target),
            connected(tmp_path / "s") as client,
        ):
            client.sendall(b"through")
            with server.accept()[0] as accepted:
                assert accepted.recv(100) == b"through"


@pytest.mark.parametrize("options", [[], ["--metrics", "0"]], ids=["plain", "metrics"])
def test_only_the_program_holds_an_activated_socket(options, tmp_path):
    script = 'exec 3<&-; echo "$LISTEN_PID $LISTEN_FDS"; read line'
    with activated(tmp_path / "s", *options, "--", "sh", "-c", script) as service, connected(tmp_path / "s"):
        assert service.read_line() == f"{service.process.pid} 1\n"
        with pytest.raises(ConnectionRefusedError):
            connected(tmp_path / "s")


def test_a_filter_that_kills_the_exporter_is_named():
    argv = [*denying(126, kills=True), *command("--metrics", "0", "--", "true")]
    result = subprocess.run(["prlimit", "--core=0", *argv], capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "SystemCallFilter=capset" in result.stderr


def test_a_filter_that_kills_is_refused_with_the_units_setting(tmp_path):
    prefix = [*denying(101, kills=True), *denying(237, kills=True)]
    result = subprocess.run(
        ["env", "-u", "SYSTEMD_EXEC_PID", f"NOTIFY_SOCKET={tmp_path}/none", *prefix, *command("--", "true")],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1
    assert "SystemCallFilter=ptrace mbind." in result.stderr
