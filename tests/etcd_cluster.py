"""Starts real etcd clusters with TLS, client certificates and users."""

import base64
import contextlib
import json
import os
import random
import shutil
import ssl
import subprocess
import urllib.request

from memnodes import Process, wait_until

PREFIX = "/farseal/pools/default/nodes/"
PASSWORDS = {
    "root": "root's own",
    "memnode": 'Nöde "pass" #1',
    "compute": "Compute\\pass&2",
    "nobody": "no role 3",
}
# The least that each side needs, as docs/pools.md gives it.
PERMISSIONS = {"memnode": "READWRITE", "compute": "READ"}


def to_base64(text):
    return base64.b64encode(text.encode()).decode()


def certify(directory, name, subject, issuer=None, addresses=()):
    """Writes NAME.pem and NAME.key. With no issuer it is an authority."""
    words = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -out {name}.pem -keyout {name}.key"
    if issuer:
        words += f" -CA {issuer}.pem -CAkey {issuer}.key -addext basicConstraints=CA:FALSE"
    if addresses:
        words += " -addext subjectAltName=" + ",".join(f"IP:{address}" for address in addresses)
    subprocess.run(
        ["openssl", *words.split(), "-subj", subject], cwd=directory, check=True, capture_output=True
    )


class Member:
    """It has a loopback address of its own, so that its ports stay free while it is down."""

    def __init__(self, cluster, host):
        self.cluster, self.host, self.address = cluster, host, f"{host}:2379"
        self.alias = f"{host}0:2379"  # another address of it, which its certificate does not list
        self.server = None

    def start(self):
        files, peers = self.cluster.directory, f"http://{self.host}:2380"
        options = {
            "name": self.host,
            "data-dir": files / self.host,
            "listen-client-urls": f"https://{self.address},https://{self.alias}",
            "advertise-client-urls": f"https://{self.address}",
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": ",".join(
                f"{each.host}=http://{each.host}:2380" for each in self.cluster.members
            ),
            "cert-file": files / "server.pem",
            "key-file": files / "server.key",
            "trusted-ca-file": files / "ca.pem",
            "bcrypt-cost": 4,
            **self.cluster.options,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        argv = ["etcd", "--unsafe-no-fsync", "--client-cert-auth", *flags]
        self.server = Process(argv, env={"PATH": os.environ["PATH"]})

    def kill(self):
        self.server.__exit__()

    def post(self, method, token="", **request):
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.cluster.tls)
        headers = {"Accept": "*/*"} | ({"Authorization": token} if token else {})
        call = urllib.request.Request(
            f"https://{self.address}/v3/{method}", json.dumps(request).encode(), headers
        )
        with urllib.request.build_opener(*handlers).open(call, timeout=10) as answer:
            return json.load(answer)

    def call(self, method, **request):
        """As root."""
        token = self.post("auth/authenticate", name="root", password=PASSWORDS["root"])["token"]
        return self.post(method, token, **request)

    def listed(self):
        """Each node's lease, by its URL. None while this member cannot say, as during an election."""
        with contextlib.suppress(OSError):
            found = self.call("kv/range", key=to_base64(PREFIX), range_end=to_base64(PREFIX[:-1] + "0"))
            records = found.get("kvs", [])
            return {
                base64.b64decode(each["key"]).decode().removeprefix(PREFIX): each["lease"] for each in records
            }

    def is_leader(self):
        status = self.call("maintenance/status")
        return status.get("leader") == status["header"]["member_id"]


class Cluster:
    """Other options are etcd's, with underscores for dashes."""

    def __init__(self, directory, size, **options):
        self.directory = directory
        self.options = {name.replace("_", "-"): value for name, value in options.items()}
        network = "127." + ".".join(str(random.SystemRandom().randrange(2, 255)) for _ in range(2))
        self.members = [Member(self, f"{network}.{number + 1}") for number in range(size)]
        certify(directory, "ca", "/CN=ca")
        hosts = [member.host for member in self.members]
        certify(directory, "server", "/CN=etcd", "ca", hosts)
        certify(directory, "client", "/O=farseal", "ca")
        self.tls = ssl.create_default_context(cafile=directory / "ca.pem")
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self.tls.load_cert_chain(directory / "client.pem", directory / "client.key")
        for user, password in PASSWORDS.items():
            (directory / user).write_text(password + "\n", "utf-8")

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            for member in self.members:
                member.start()
                stack.callback(shutil.rmtree, self.directory / member.host, ignore_errors=True)
                stack.callback(member.kill)
            wait_until(self._answers)
            self._add_users()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _answers(self):
        assert all(member.server.process.poll() is None for member in self.members), self.members[
            0
        ].server.errors()
        with contextlib.suppress(OSError):
            return all(member.post("kv/range", key=to_base64("any")) for member in self.members)

    def _add_users(self):
        post = self.members[0].post
        for user, password in PASSWORDS.items():
            post("auth/user/add", name=user, password=password)
            post("auth/role/add", name=user)
            post("auth/user/grant", user=user, role=user)
        keys = {"key": to_base64(PREFIX), "range_end": to_base64(PREFIX[:-1] + "0")}
        for role, permission in PERMISSIONS.items():
            post("auth/role/grant", name=role, perm={"permType": permission, **keys})
        post("auth/enable")

    def url(self, user, hosts=None, **files):
        """A file of None is left out. `hosts` replaces the members' addresses."""
        files = {
            "cacert": "ca.pem",
            "cert": "client.pem",
            "key": "client.key",
            "password_file": user,
            **files,
        }
        parameters = [
            f"{name.replace('_', '-')}={self.directory / file}" for name, file in files.items() if file
        ]
        hosts = hosts or ",".join(member.address for member in self.members)
        return f"etcds://{hosts}?" + "&".join([*parameters, *([f"user={user}"] if user else [])])
