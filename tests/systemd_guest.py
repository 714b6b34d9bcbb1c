"""A Linux guest with systemd as process 1, and this build where the manual installs Farseal."""

import contextlib
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import linux_guest
from farseal import native

PATIENCE = 400
PYTHON = "/usr/bin/python3"
CHECKOUT = Path(__file__).resolve().parents[1]

# Units cannot see the folders that a checkout is usually in, so these are bound under /opt.
_INSTALL = """
mkdir -p /opt/farseal/bin /etc/farseal; cd /opt/farseal
bind() {{ mkdir $1; mount --bind "$2" $1; }}
bind source {source}; bind build {build}; bind packages {packages}
cp build/bin/farseal bin; ln -s /opt/farseal/bin/farseal /usr/local/bin
cat >bin/farseal-python <<END; chmod 755 bin/farseal-python
#!{python} -IS
import os, sys
os.environ["FARSEAL_BUILD"] = "/opt/farseal/build"
sys.path += ["/opt/farseal/" + folder for folder in ("source/cli", "source/loadgen", "packages")]
from farseal.main import main
main()
END
cp source/packaging/*.service /etc/systemd/system
"""


class Systemd:
    def __init__(self, guest):
        self.guest = guest

    def shell(self, script):
        process = self.guest.run(["sh", "-ec", script], timeout=PATIENCE)
        assert process.returncode == 0, f"{process}\n{self.guest.shell('journalctl -n 40 --no-pager')}"
        return process.stdout

    def write(self, files):
        """Units and drop-ins, by their paths. A change to a unit that is loaded needs a daemon-reload."""
        for name, text in files.items():
            (self.guest.shared / "units" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.guest.shared / "units" / name).write_text(text)
        self.shell(f"cd units; cp --parents {shlex.join(files)} /etc/systemd/system")

    def show(self, unit, *names):
        lines = self.shell(f"systemctl show {unit} -p {','.join(names)}").splitlines()
        values = dict(line.split("=", 1) for line in lines)
        return tuple(values[name] for name in names)

    def wait_for(self, unit, name, value):
        line = shlex.quote(f"{name}={value}")
        self.shell(f"until systemctl show {unit} -p {name} | grep -qx {line}; do sleep 0.3; done")

    def log(self, unit):
        return self.shell(f"journalctl --sync; journalctl -o cat -u {unit}")

    def stop(self, unit):
        """Gives the unit's result and status, once it is known to have left no process."""
        self.shell(f"""
# A unit that has stopped cleanly is unloaded, and its status forgotten, unless another names it.
systemd-run -q -p After={unit} -p RemainAfterExit=yes true
systemctl stop {unit}
! grep -qs /{unit} /proc/[0-9]*/cgroup
""")
        return self.show(unit, "Result", "ExecMainCode", "ExecMainStatus")


@contextlib.contextmanager
def booted(folder):
    linux_guest.require(python3="python3")
    version = subprocess.check_output([PYTHON, "-c", "import sys; print(sys.version_info[:2])"], text=True)
    if version.strip() != str(sys.version_info[:2]):
        pytest.skip(f"the units run {PYTHON}, which cannot use the packages of this other version")
    paths = {
        "source": CHECKOUT,
        "build": native.built(".").resolve(),
        "packages": sysconfig.get_path("purelib"),
    }
    # On a busy machine, an emulated guest is too slow for systemd's usual limit.
    options = f"systemd.default_timeout_start_sec={PATIENCE}"
    with linux_guest.booted(folder, memory_mib=1024, systemd=True, kernel_options=options) as guest:
        systemd = Systemd(guest)
        systemd.shell(
            _INSTALL.format(python=PYTHON, **{name: shlex.quote(str(path)) for name, path in paths.items()})
        )
        yield systemd
