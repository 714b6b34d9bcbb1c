"""Pools in a real etcd that has TLS, client certificates and users."""

import contextlib
import re
import subprocess
import time
from pathlib import Path

import pytest

from etcd_cluster import PASSWORDS, PREFIX, Cluster, certify
from farseal.units import MIB
from helpers import PAGE, run_farseal
from memnodes import Node, Tenant, wait_until

PAGES = 4 * MIB // PAGE
LEASE_SECONDS = 5
NEVER_SHOWN = "hunter2"


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("etcd"), 1, heartbeat_interval=10, election_timeout=100) as cluster:
        files = cluster.directory
        certify(files, "other-ca", "/CN=other")
        certify(files, "stranger", "/O=farseal", "other-ca")
        certify(files, "named", "/CN=compute", "ca")
        locking = "openssl pkey -in client.key -out locked.key -aes128 -passout pass:secret"
        subprocess.run(locking.split(), cwd=files, check=True)
        (files / "wrong").write_text(NEVER_SHOWN)
        (files / "empty").write_text("\n")
        (files / "two-lines").write_text(f"compute\n{NEVER_SHOWN}\n")
        (files / "latin-1").write_text(f"{NEVER_SHOWN}é", "latin-1")
        yield cluster


@pytest.fixture(scope="module")
def node(etcd):
    with Node(pool=etcd.url("memnode")) as started:
        yield started


def check_a_new_job(url, nodes=1, **options):
    with Tenant([url], **options) as tenant:
        tenant.fill(PAGES)
        tenant.do("check", 1)
        wait_until(lambda: tenant.counter("memory_nodes") == nodes)
        tenant.leave()


def test_each_side_works_with_the_least_role(etcd, node):
    with Node(pool=etcd.url("memnode")) as second:
        assert etcd.members[0].listed().keys() == {node.url, second.url}
        check_a_new_job(etcd.url("compute"), 2)
        assert second.stop() == 0
        assert "pool" not in second.errors()
    assert etcd.members[0].listed().keys() == {node.url}


@pytest.mark.parametrize(
    ("user", "files", "cause"),
    [
        ("compute", {"password_file": "wrong"}, "etcd has no user compute with the password in /.*/wrong"),
        ("nobody", {}, f"etcd's user nobody lacks permission to read the prefix {PREFIX}"),
        (None, {}, "it wants a user; give user=NAME&password-file=FILE"),
        ("compute", {"cacert": "other-ca.pem"}, "from an unknown authority, and not one in /.*/other-ca.pem"),
        ("compute", {"cacert": None}, "from an unknown authority; give cacert=FILE"),
        ("compute", {"cacert": "wrong"}, "cacert /.*/wrong cannot be read as certificates in PEM"),
        ("compute", {"cacert": "missing"}, "cannot read the pool's cacert /.*/missing: No such file"),
        ("compute", {"cert": None, "key": None}, "it wants a client certificate"),
        (
            "compute",
            {"cert": "stranger.pem", "key": "stranger.key"},
            "does not accept the client certificate",
        ),
        (
            "compute",
            {"cert": "named.pem", "key": "named.key"},
            "refuses a client certificate that has a common",
        ),
        ("compute", {"key": "named.key"}, "must be a certificate and its own key"),
        ("compute", {"key": "locked.key"}, "with no passphrase"),
        (
            "compute",
            {"password_file": "missing"},
            "cannot read the pool's password-file /.*/missing: No such",
        ),
        ("compute", {"password_file": "empty"}, "is empty"),
        ("compute", {"password_file": "two-lines"}, "must hold only the password"),
        ("compute", {"password_file": "latin-1"}, "is neither UTF-8 nor UTF-16"),
    ],
)
def test_each_mistake_has_its_own_message_and_is_not_waited_out(etcd, user, files, cause):
    with Tenant([etcd.url(user, **files)], timeout=3600) as tenant:
        refusal = tenant.refusal()
    assert re.search(cause, refusal)
    assert NEVER_SHOWN not in refusal


def test_a_certificate_for_another_host_is_refused(etcd):
    with Tenant([etcd.url("compute", etcd.members[0].alias)], timeout=3600) as tenant:
        assert "its certificate is for another host name" in tenant.refusal()


def test_plain_http_to_a_tls_port_says_so(etcd):
    with Tenant([f"etcd://{etcd.members[0].address}"], timeout=1) as tenant:
        assert "use etcds://" in tenant.refusal()


def test_tls_never_falls_back_to_plain_http(etcd):
    plain = f"{etcd.members[0].host}:2380"
    with Tenant([etcd.url("compute", plain)], timeout=1) as tenant:
        assert "the TLS handshake failed (does it serve TLS?)" in tenant.refusal()


def test_a_node_that_may_only_read_is_told_so(etcd):
    result = run_farseal(
        "memnode", "--listen", "tcp://127.0.0.1:0", "--size", "2M", "--pool", etcd.url("compute")
    )
    assert (result.returncode, result.stdout) == (1, b"")
    assert f"etcd's user compute lacks permission to write the prefix {PREFIX}" in result.stderr.decode()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"etcds://me:{NEVER_SHOWN}@127.0.0.1", "log in with ?user=NAME&password-file=FILE"),
        (f"etcds://me:{NEVER_SHOWN}?@127.0.0.1", "is not a port"),
        (f"etcds://127.0.0.1?user=me:{NEVER_SHOWN}", "log in with"),
        (f"etcds://127.0.0.1?user=me&password={NEVER_SHOWN}", "log in with"),
        (f"etcds://127.0.0.1&password={NEVER_SHOWN}", "is not a host"),
        (
            f"etcds://127.0.0.1?{NEVER_SHOWN}",
            "its parameters can be cacert, cert, key, user and password-file",
        ),
        ("etcd://127.0.0.1?cacert=ca.pem", "must start with etcds://"),
        ("etcds://127.0.0.1?cert=a.pem", "cert and key go together"),
        ("etcds://127.0.0.1?user=me", "user and password-file go together"),
        ("etcds://127.0.0.1?cacert=", "cacert has no value"),
        ("etcds://127.0.0.1?cacert=a&cacert=b", "cacert is given twice"),
        ("etcds://127.0.0.1?cacert=100%", "%25"),
    ],
)
def test_a_bad_url_is_explained_and_no_password_is_quoted(url, cause):
    with Tenant([url]) as tenant:
        refusal = tenant.refusal()
    assert cause in refusal
    assert NEVER_SHOWN not in refusal


def test_the_command_does_not_quote_a_password_either():
    result = run_farseal("run", "--pool", f"https://me:{NEVER_SHOWN}@127.0.0.1", "--", "true")
    assert b"log in with" in result.stderr
    assert NEVER_SHOWN.encode() not in result.stderr


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize(("encoding", "end"), [("utf-8", ""), ("utf-8-sig", " \r\n\r\n"), ("utf-16", "\r\n")])
def test_a_password_file_as_people_save_it(etcd, encoding, end):
    (etcd.directory / "a & b").write_bytes((PASSWORDS["memnode"] + end).encode(encoding))
    check_a_new_job(etcd.url("memnode", password_file="a %26 b"))


@pytest.mark.long
def test_a_changed_password_is_reported_and_then_read_from_its_file(etcd, node):
    member, file = etcd.members[0], etcd.directory / "changing"
    member.call("auth/user/add", name="changing", password="old")
    member.call("auth/user/grant", user="changing", role="compute")
    file.write_text("old")
    with Tenant([etcd.url("changing")]) as tenant:
        tenant.fill(PAGES)
        member.call("auth/user/changepw", name="changing", password=NEVER_SHOWN)
        wait_until(lambda: "etcd has no user changing with the password in" in tenant.errors())
        tenant.do("check", 1)
        file.write_text(NEVER_SHOWN)
        wait_until(lambda: "is back" in tenant.errors())
        assert NEVER_SHOWN not in tenant.errors()
    assert node.url in member.listed()


@pytest.mark.long
@pytest.mark.usefixtures("node")
def test_a_sweep_keeps_no_password(etcd, tmp_path):
    words = "sweep --app array --host unikernel --size 4M --rates 400 --duration 100ms"
    result = run_farseal(*words.split(), "--pool", etcd.url("compute"), "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    written = b"".join(map(Path.read_bytes, filter(Path.is_file, tmp_path.rglob("*"))))
    assert b'"etcd"' in written
    assert b"pass&2" not in written + result.stdout + result.stderr


@pytest.mark.long
def test_tokens_that_expire_are_renewed(tmp_path):
    subprocess.run(["openssl", "genpkey", "-algorithm", "RSA", "-out", "jwt.key"], cwd=tmp_path, check=True)
    with (
        Cluster(tmp_path, 1, auth_token=f"jwt,priv-key={tmp_path}/jwt.key,sign-method=RS256,ttl=2s") as etcd,
        Node(pool=etcd.url("memnode")),
        Tenant([etcd.url("compute")]) as tenant,
    ):
        tenant.fill(PAGES)
        before = etcd.members[0].listed()
        time.sleep(3 + LEASE_SECONDS)
        assert etcd.members[0].listed() == before
        etcd.members[0].call("auth/role/add", name="outdates every token")
        with Node(pool=etcd.url("memnode")):
            wait_until(lambda: tenant.counter("memory_nodes") == 2)


@contextlib.contextmanager
def killed(member):
    member.kill()
    yield
    member.start()
    wait_until(lambda: member.listed() is not None)


@contextlib.contextmanager
def frozen(member):
    member.server.freeze()
    yield
    member.server.thaw()
    wait_until(lambda: member.listed() is not None)


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("etcd"), 3) as cluster:
        yield cluster


def urls_starting_at(cluster, first):
    """For a node and for a program, which use that member until it fails."""
    hosts = ",".join(
        member.address for member in sorted(cluster.members, key=lambda member: member is not first)
    )
    return cluster.url("memnode", hosts), cluster.url("compute", hosts)


@pytest.mark.long
@pytest.mark.parametrize("is_leader", [False, True], ids=["follower", "leader"])
@pytest.mark.parametrize("failure", [killed, frozen])
def test_with_one_member_of_three_down_nodes_stay_listed_and_jobs_start(three, failure, is_leader):
    victim = wait_until(lambda: next((each for each in three.members if each.is_leader() == is_leader), None))
    witness = next(member for member in three.members if member is not victim)
    for_nodes, for_jobs = urls_starting_at(three, victim)
    with Node(pool=for_nodes) as node:
        lease = wait_until(witness.listed)[node.url]
        with failure(victim):
            outlasted = time.monotonic() + LEASE_SECONDS + 3
            with Node(pool=for_nodes) as newcomer:
                check_a_new_job(for_jobs, 2)
                assert newcomer.stop() == 0
            time.sleep(max(0, outlasted - time.monotonic()))
            # An entry that had lapsed would have come back under another lease.
            assert wait_until(witness.listed) == {node.url: lease}
            assert node.stop() == 0


@pytest.mark.long
def test_with_one_killed_and_one_frozen_paging_goes_on_and_all_recovers_on_the_thaw(three):
    dead, asleep, witness = three.members
    for_nodes, for_jobs = urls_starting_at(three, asleep)
    with Node(pool=for_nodes) as node, Tenant([for_jobs]) as tenant, killed(dead):
        with tenant.churning(PAGES, threads=1), frozen(asleep):
            wait_until(lambda: all("lost the pool" in each.errors() for each in (node, tenant)))
            before = node.metric("tenant_read_bytes_total")
            wait_until(lambda: node.metric("tenant_read_bytes_total") > before + MIB)
            with Tenant([for_jobs], timeout=1) as refused:
                assert "cannot reach the pool" in refused.refusal()
            check_a_new_job(f"{node.url},{for_jobs}")
        wait_until(lambda: all("is back" in each.errors() for each in (node, tenant)))
        with Node(pool=for_nodes) as second:
            wait_until(lambda: (witness.listed() or {}).keys() == {node.url, second.url})
            wait_until(lambda: tenant.counter("memory_nodes") == 2)
            check_a_new_job(for_jobs, 2)
        assert tenant.counter("nodes_lost") == 0
