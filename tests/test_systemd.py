"""Farseal's units, and other programs' under `farseal run`, with real systemd in one guest."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import linux_guest
import systemd_guest
from farseal import native
from farseal.units import MIB
from systemd_guest import CHECKOUT, PATIENCE, PYTHON

pytestmark = [pytest.mark.alone, pytest.mark.long, pytest.mark.timeout(1800)]

NODE, SECOND_NODE = "tcp://127.0.0.1:7100", "tcp://127.0.0.1:7101"
IN_THIS_GUEST = {
    "tcp://10.0.0.1:7100": NODE,
    "tcp://10.0.0.2:7100": SECOND_NODE,
    "--local 256M": "--local 6M",
    "SIZE=8G": "SIZE=100M",
    "MemoryMax=1G": "MemoryMax=40M",
    "shared_buffers 4GB": "shared_buffers 64MB",
    "-s 200": "-s 2",
    "-T 60": "-T 10",
}
EXITED = "1"  # as ExecMainCode
# This skips Python, which takes long to start under emulation.
RUN = "/opt/farseal/build/bin/farseal run --crypto gcrypt --local 4M"

REDIS = "/usr/bin/redis-server /etc/redis/redis.conf --supervised systemd --daemonize no"
# What docs/run.md's table asks of Debian's unit.
REDIS_SETTINGS = """
AmbientCapabilities=CAP_SYS_PTRACE
CapabilityBoundingSet=CAP_SYS_PTRACE
PrivateUsers=no
SystemCallFilter=ptrace pidfd_getfd seccomp mbind sched_setaffinity
ExecPaths=/opt/farseal
"""


def from_the_walk_through(language, containing=""):
    """Its first such block, with this guest's nodes and small sizes."""
    blocks = re.findall(f"```{language}\n(.*?)```", (CHECKOUT / "docs/operating.md").read_text(), re.S)
    text = next(block for block in blocks if containing in block)
    for written, here in IN_THIS_GUEST.items():
        text = text.replace(written, here)
    assert "tcp://10." not in text
    return text


@pytest.fixture(scope="module")
def systemd(tmp_path_factory):
    with systemd_guest.booted(tmp_path_factory.mktemp("guest")) as booted:
        yield booted


def add_tenant(systemd, name):
    """Made on the host, where the command starts sooner."""
    files = ["--tenants", "tenants", "--credential", f"{name}.cred"]
    command = [native.built("bin/farseal").resolve(), "tenant", "add", name, *files]
    subprocess.run(command, cwd=systemd.guest.shared, check=True, capture_output=True)
    systemd.shell(f"install -m 600 tenants {name}.cred /etc/farseal")


def start_node(systemd):
    for name in ("redis", "swap"):
        add_tenant(systemd, name)
    systemd.shell(f"printf 'SIZE=128M\\nLISTEN={NODE}\\n' >/etc/farseal/memnode.conf")
    # Only a node on the machine that swaps needs this.
    drop_in = "[Service]\nAmbientCapabilities=CAP_SYS_RESOURCE CAP_SYS_NICE"
    systemd.write({"farseal-memnode.service.d/local.conf": drop_in})
    systemd.shell("systemctl start farseal-memnode")


@pytest.fixture(scope="module")
def node(systemd):
    start_node(systemd)


@pytest.fixture
def two_nodes(systemd, node):
    (systemd.guest.shared / "nodes.toml").write_text(from_the_walk_through("toml"))
    systemd.shell(f"""
cp nodes.toml /etc/farseal
systemd-run -q -u second -p Type=notify /usr/local/bin/farseal memnode --listen {SECOND_NODE} --size 128M \\
  --tenants /etc/farseal/tenants
""")
    yield
    systemd.shell("systemctl stop second")


def metric(systemd, port, name):
    page = systemd.shell(f"busybox wget -qO- http://127.0.0.1:{port}/metrics")
    values = re.findall(rf"^farseal_{name}(?:{{.*}})? (\S+)$", page, re.MULTILINE)
    assert values, page
    return sum(map(float, values))


@pytest.fixture(scope="module")
def redis(systemd):
    linux_guest.require(**{"redis-server": "redis-server"})
    if not os.access("/etc/redis/redis.conf", os.R_OK):
        pytest.skip("only root and redis can read Debian's redis.conf")
    systemd.shell("""
for folder in lib log; do mount -t tmpfs -o uid=$(id -u redis) redis /var/$folder/redis; done
echo 'enable-debug-command local' >>/etc/redis/redis.conf
""")


def redis_drop_in(systemd, text):
    systemd.write({"redis-server.service.d/farseal.conf": f"{text}\nRestart=no"})
    systemd.shell("systemctl daemon-reload")


def as_redis(settings):
    return f"[Service]\nExecStart=\nExecStart={RUN} -- {REDIS}\n{settings}"


def test_debians_redis_unit_is_told_every_setting_that_it_lacks(systemd, redis):
    redis_drop_in(systemd, as_redis("ExecPaths=/opt/farseal"))
    systemd.shell("! systemctl start redis-server")
    log = systemd.log("redis-server")
    assert all(
        each in log for each in ("AmbientCapabilities=", "CapabilityBoundingSet=", "PrivateUsers=no")
    ), log
    assert re.search(r"SystemCallFilter=[\w ]+", log)[0] in REDIS_SETTINGS.splitlines()


def test_debians_redis_runs_as_its_own_user_with_those_settings(systemd, redis):
    redis_drop_in(systemd, as_redis(REDIS_SETTINGS))
    systemd.shell("systemctl start redis-server; redis-cli debug populate 500 key 8000; redis-cli flushall")
    assert systemd.stop("redis-server.service") == ("success", EXITED, "0")


def test_the_walk_throughs_redis_saves_its_far_data_as_it_stops(systemd, two_nodes, redis):
    redis_drop_in(systemd, from_the_walk_through("ini"))
    systemd.shell("systemctl start redis-server; redis-cli debug populate 1200 key 8000")
    main, status = systemd.show("redis-server", "MainPID", "StatusText")
    assert status == "Ready to accept connections"
    assert f"process_id:{main}" in systemd.shell("redis-cli info server").split()
    assert systemd.shell(f"grep ^CapPrm /proc/{main}/status").split()[1] == "0" * 16
    systemd.shell(f"/usr/local/bin/farseal resize {main} --local 5M")
    assert metric(systemd, 9711, "cap_bytes") == 5 * MIB
    assert metric(systemd, 9711, "remote_bytes") > 3 * MIB
    systemd.shell("redis-cli bgsave; until redis-cli info | grep -q bgsave_in_progress:0; do sleep 1; done")
    assert "rdb_last_bgsave_status:ok" in systemd.shell("redis-cli info")
    digest = systemd.shell("redis-cli set later 1 >&2; redis-cli debug digest")

    assert systemd.stop("redis-server.service") == ("success", EXITED, "0")
    assert metric(systemd, 9710, "memnode_tenant_held_bytes") == 0
    systemd.shell("rm -r /etc/systemd/system/redis-server.service.d; systemctl daemon-reload")
    assert systemd.shell("systemctl start redis-server; redis-cli debug digest") == digest
    systemd.shell("redis-cli flushall; systemctl stop redis-server")


@pytest.mark.longest
def test_the_walk_throughs_postgresql_is_swapped(systemd, two_nodes):
    linux_guest.require(nbdkit="nbdkit", pg_createcluster="postgresql", **{"nbd-client": "nbd-client"})
    version = max(int(folder.name) for folder in Path("/usr/lib/postgresql").iterdir())
    unit = f"postgresql@{version}-main.service"
    systemd.shell(f"""
for folder in /etc /var/lib /var/log; do
  mount -t tmpfs -o uid=$(id -u postgres),mode=755 new $folder/postgresql
done
pg_createcluster {version} main -- --no-sync --wal-segsize=1
""")
    systemd.write({f"{unit}.d/override.conf": from_the_walk_through("ini", "MemoryMax")})
    in_checkout = "cd /opt/farseal/source; PATH=/usr/local/bin:$PATH; systemctl daemon-reload\n"
    assert "swap is on" in systemd.shell(in_checkout + from_the_walk_through("sh", "swap.conf"))
    trial = from_the_walk_through("sh", "pgbench").replace("@15-", f"@{version}-")
    said = systemd.shell(in_checkout + trial)
    assert "number of failed transactions: 0 " in said
    assert re.search("health +good", said)
    assert (
        int(systemd.shell(f"cat /sys/fs/cgroup{systemd.show(unit, 'ControlGroup')[0]}/memory.swap.current"))
        > 4 * MIB
    )
    assert metric(systemd, 9712, "fetches_total") > 0
    assert systemd.stop(unit)[0] == systemd.stop("farseal-swap.service")[0] == "success"
    systemd.shell("systemctl disable farseal-swap; umount /var/lib/postgresql")


def test_a_forking_daemon_behind_an_activated_proxy(systemd, redis):
    daemon = "/usr/bin/redis-server --port 6380 --dir /run --daemonize yes --pidfile /run/daemon.pid"
    forking = f"[Service]\nType=forking\nPIDFile=/run/daemon.pid\nKillMode=mixed\nExecStart={RUN} -- {daemon}"
    proxy = f"""[Unit]
Requires=daemon.service
After=daemon.service
[Service]
ExecStart={RUN} -- /lib/systemd/systemd-socket-proxyd 127.0.0.1:6380
"""
    socket = "[Socket]\nListenStream=127.0.0.1:6400"
    systemd.write({"daemon.service": forking, "proxy.service": proxy, "proxy.socket": socket})
    info = systemd.shell("systemctl start proxy.socket; redis-cli -p 6400 info server")
    assert f"process_id:{systemd.show('daemon', 'MainPID')[0]}" in info.split()
    systemd.shell("systemctl stop proxy.socket")
    assert systemd.stop("proxy.service")[0] == "success"
    assert systemd.stop("daemon.service") == ("success", EXITED, "0")
    assert not re.search("Killing|not our child", systemd.log("daemon"))


def test_a_connection_gets_none_of_farseals_messages(systemd):
    server = "import ctypes; ctypes.CDLL(None).mlockall(1); print(input()[::-1])"
    service = f'[Service]\nStandardInput=socket\nExecStart={RUN} -- {PYTHON} -Sc "{server}"'
    socket = "[Socket]\nListenStream=127.0.0.1:6500\nAccept=yes"
    systemd.write({"reverse@.service": service, "reverse.socket": socket})
    client = """import socket
with socket.create_connection(('127.0.0.1', 6500)) as server:
    server.send(b'abc\\n')
    print(server.makefile().read(), end='')
"""
    assert systemd.shell(f'systemctl start reverse.socket; {PYTHON} -Sc "{client}"') == "cba\n"
    systemd.shell('until journalctl | grep -q "refused the program\'s mlockall"; do sleep 0.3; done')


def test_every_kind_of_notification(systemd):
    systemd.write(
        {
            "notifying.service": f"""[Service]
Type=notify
ExecStart={RUN} -- {PYTHON} -S /opt/farseal/source/tests/programs/service.py
ExecReload=/bin/sh -c "kill -HUP $MAINPID"
WatchdogSec={PATIENCE}
TimeoutStopSec={PATIENCE}
FileDescriptorStoreMax=1
SuccessExitStatus=7
"""
        }
    )
    systemd.shell("systemctl start notifying")
    assert systemd.show("notifying", "StatusText") == ("watchdog 1, stored 0",)
    systemd.shell("systemctl reload notifying")
    systemd.wait_for("notifying", "StatusText", "reloaded")
    systemd.shell("systemctl kill --kill-who=main -s USR1 notifying")
    systemd.wait_for("notifying", "StatusText", "past the barrier")
    systemd.shell("systemctl restart notifying")
    main, status = systemd.show("notifying", "MainPID", "StatusText")
    assert status == "watchdog 1, stored 1"
    systemd.shell(f"kill -USR2 {main}")
    systemd.wait_for("notifying", "StatusText", "handed over")
    assert systemd.show("notifying", "MainPID") != (main,)
    last_ping = "systemctl show notifying --value -p WatchdogTimestampMonotonic"
    systemd.shell(f"first=$({last_ping}); while [ $({last_ping}) = $first ]; do sleep 0.3; done")
    assert systemd.stop("notifying.service") == ("success", EXITED, "7")


def test_a_setting_that_is_in_the_way_is_named(systemd):
    remote = f"--memnode {NODE} --timeout 1s"
    settings = {
        "RestrictAddressFamilies=AF_UNIX": remote,
        "PrivateNetwork=yes": remote,
        "TasksMax=3": "",
        "LimitNOFILE=14": "",
    }
    start = "systemd-run -q -p Type=oneshot -p StandardOutput=truncate:/run/said"
    for setting, options in settings.items():
        script = f"! {start} -p {setting} {RUN} {options} -- true"
        assert setting.partition("=")[0] + "=" in systemd.shell(f"{script} || exit; cat /run/said")


@pytest.mark.longest
def test_the_nodes_unit_reloads_drains_and_stops(systemd, node):
    add_tenant(systemd, "late")
    systemd.shell("systemctl reload farseal-memnode")
    assert "added late" in systemd.log("farseal-memnode")
    systemd.shell("echo nonsense >>/etc/farseal/tenants; ! systemctl reload farseal-memnode")
    systemd.shell(
        f"install -m 600 tenants /etc/farseal; {RUN} --memnode {NODE} --credential late.cred -- true"
    )

    systemd.shell(f"/usr/local/bin/farseal drain {NODE}")
    systemd.wait_for("farseal-memnode", "ActiveState", "inactive")
    systemd.shell("systemctl start farseal-memnode")
    assert systemd.stop("farseal-memnode.service") == ("success", EXITED, "0")
    systemd.shell("systemctl start farseal-memnode")


def set_up_swap(systemd, settings=""):
    linux_guest.require(nbdkit="nbdkit", **{"nbd-client": "nbd-client"})
    verdict = "echo verdict: $$SERVICE_RESULT $$(grep -c nbd /proc/swaps) $$(sha1sum -c /run/sum)"
    drop_in = f"[Service]\nExecStopPost=/bin/sh -c '{verdict} >/dev/console'\n{settings}"
    systemd.write({"farseal-swap.service.d/verdict.conf": drop_in})
    systemd.shell(f"""
printf 'SIZE=64M\\nOPTIONS=--memnode {NODE} --crypto gcrypt --timeout 20s\\n' >/etc/farseal/swap.conf
head -c 16M /dev/urandom >/run/original; sha1sum </run/original | sed 's|-|/dev/shm/held|' >/run/sum
systemctl daemon-reload
""")


def start_and_fill(systemd):
    used = systemd.shell("""
systemctl start farseal-swap; rm -f /dev/shm/held
systemd-run -q -p Type=oneshot -p MemoryMax=8M cp /run/original /dev/shm/held
awk '/nbd/ {print $4}' /proc/swaps
""")
    assert int(used) > 6 * 1024


def verdicts_at_power_off(guest, first=":"):
    guest.send(f"{first}; systemctl poweroff")
    guest.wait_for_power_off(PATIENCE)
    assert "reboot: Power down" in guest.console()
    return re.findall("verdict: (.*)", guest.console())


# It is the last to use the shared guest, since it ends that.
@pytest.mark.longest
def test_the_swap_unit_stops_and_shuts_down_with_pages_in_swap(systemd, node):
    set_up_swap(systemd)
    start_and_fill(systemd)
    assert systemd.stop("farseal-swap.service")[0] == "success"
    assert metric(systemd, 9710, "memnode_tenant_held_bytes") == 0
    start_and_fill(systemd)
    assert verdicts_at_power_off(systemd.guest) == ["success 0 /dev/shm/held: OK"] * 2


@pytest.mark.longest
def test_a_shutdown_ends_though_the_swaps_node_is_silent(tmp_path):
    with systemd_guest.booted(tmp_path) as systemd:
        start_node(systemd)
        set_up_swap(systemd, "ExecStop=\nExecStop=/usr/bin/env farseal swap off")  # without its 3 minutes
        start_and_fill(systemd)
        systemd.shell("systemctl start systemd-user-sessions")
        [verdict] = verdicts_at_power_off(systemd.guest, "systemctl kill -s STOP farseal-memnode")
        assert verdict.startswith("exit-code 1 /dev/shm/held: FAILED")
