"""A machine of its own that pages to several memory nodes. QEMU's own loader starts it, for speed."""

import contextlib
import os

import pytest

from farseal.image import Image
from farseal.units import MIB
from guests import STOP, Machine, Pages, in_guest
from helpers import SLOT, program, run_farseal
from memnodes import EXTENT, REPLICAS_TIMEOUT, Node, closed_port, wait_until, wait_until_protected

POOL = 16 * MIB
TWO_COPIES = f"replicas=2 timeout={REPLICAS_TIMEOUT}s"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "pages.img"
    path.write_bytes(Image.of_program([str(program("pages-unikernel"))]).pack())
    return path


@pytest.fixture
def start_nodes(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(count, **options):
            started = []
            for _ in range(count):
                pool = tmp_path / f"pool-{len(list(tmp_path.iterdir()))}"
                started.append(stack.enter_context(Node(POOL, backing=pool, **options)))
                started[-1].pool = pool
            return started

        yield start


@contextlib.contextmanager
def protected_pages(image, nodes):
    with Pages(image, nodes, TWO_COPIES) as machine:
        machine.fill()
        wait_until_protected(machine.counter)
        yield machine


def await_release(*nodes):
    """The kernel waits only a second for a farewell's answer. Without one, a node keeps pages for minutes."""
    wait_until(lambda: not any(node.held() for node in nodes), 30, "a node still holds pages")


def spoil(node):
    """Every page. The node is frozen meanwhile, or a scrub could finish with damage yet to come."""
    node.freeze()
    with node.pool.open("r+b", buffering=0) as file:
        for chunk in range(0, POOL, EXTENT):
            for slot in range(255):
                file.seek(chunk + slot * SLOT + 100)
                file.write(b"spoilt")
    node.thaw()


@pytest.mark.parametrize("line", ["", pytest.param("allocation=rpc freshness=tree", marks=pytest.mark.long)])
def test_pages_are_striped_and_all_go_back_at_the_end(line, image, start_nodes):
    nodes = start_nodes(2)
    with Pages(image, nodes, line) as machine:
        machine.fill()
        machine.do("check 1 0")
        for name in ("tenant_written_bytes_total", "tenant_read_bytes_total"):
            assert all(node.metric(name) > EXTENT // 2 for node in nodes)
        assert machine.counter("scrubbed_bytes") == 0
        machine.leave()
    await_release(*nodes)
    assert not any("reset" in node.errors() for node in nodes)


def test_a_killed_nodes_copies_are_rebuilt_while_two_cores_page(image, start_nodes):
    first, second, third = start_nodes(3)
    with Pages(image, (first, second, third), TWO_COPIES, "-smp", "2") as machine:
        machine.start(600)
        machine.type("churn 2 0\n")
        wait_until(lambda: all(node.metric("tenant_written_bytes_total") for node in (first, second, third)))
        first.kill()
        machine.expect(f"warning: memory node {in_guest(first)} is out of reach")
        machine.do("stop")
        wait_until(lambda: machine.counter("rebuilt_bytes"))
        wait_until_protected(machine.counter)
        second.kill()
        machine.do("churn 1 0 stop")
        machine.leave()
    await_release(third)


@pytest.mark.long
def test_the_tenants_secret_is_wiped_at_the_end(image, start_nodes, tmp_path):
    secret, tenants, ram = os.urandom(16), tmp_path / "tenants", tmp_path / "ram"
    tenants.touch(0o600)
    tenants.write_text(f"alice {secret.hex()}\n")
    in_file = ("-m", "64M", "-object", f"memory-backend-file,id=ram,size=64M,mem-path={ram},share=on")
    line = f"credential=alice:{secret.hex()}"
    with Pages(
        image, start_nodes(2, tenants=tenants), line, *in_file, "-machine", "memory-backend=ram"
    ) as machine:
        machine.fill()
        assert ram.read_bytes().count(secret) > 0
        machine.leave()
    assert ram.read_bytes().count(secret) == 0


@pytest.mark.long
@pytest.mark.parametrize("finder", ["program", pytest.param("scrub", marks=pytest.mark.longest)])
def test_bad_pages_are_found_and_repaired(finder, image, start_nodes):
    bad, good = start_nodes(2)
    with protected_pages(image, (bad, good)) as machine:
        spoil(bad)
        if finder == "program":
            machine.do("check 1 0")
            machine.expect(f"memory node {in_guest(bad)} returned pages that failed their integrity check")
        else:
            machine.expect("its copies are being checked and repaired")
        wait_until(lambda: machine.counter("repaired_pages"))
        wait_until_protected(machine.counter)
        good.kill()
        machine.do("check 1 0")


@pytest.mark.long
def test_losing_an_only_copy_stops_the_program_and_the_other_node_is_left(image, start_nodes):
    lost, other = start_nodes(2)
    with Pages(image, (lost, other)) as machine:
        machine.fill()
        lost.kill()
        machine.type("check 1 0\n")
        start_nodes(1, listen=lost.url)  # an empty node in its place ends the wait for it
        assert f"no copy of some far memory is left: memory node {in_guest(lost)} " in machine.cause_of_stop()
    await_release(other)


@pytest.mark.long
@pytest.mark.longest
def test_with_every_copy_bad_the_program_stops(image, start_nodes):
    nodes = start_nodes(2)
    with protected_pages(image, nodes) as machine:
        nodes[1].freeze()  # or the scrub might repair the first from it
        for node in nodes:
            spoil(node)
        cause = machine.last_words("check 1 0")
    assert "integrity check failed" in cause


@pytest.mark.long
@pytest.mark.longest
def test_a_late_node_joins_and_a_drained_one_is_left(image, start_nodes):
    (early,) = start_nodes(1)
    with closed_port() as address, Pages(image, (early, f"tcp://{address}")) as machine:
        machine.fill()
        machine.expect("going on without it until it joins")
        (late,) = start_nodes(1, listen=f"tcp://{address}")
        machine.expect(f"memory node {in_guest(late)} has joined")
        assert run_farseal("drain", early.url).returncode == 0
        machine.do("check 1 0")


@pytest.mark.long
@pytest.mark.longest
def test_a_frozen_node_does_not_hold_up_the_end(image, start_nodes):
    frozen, other = start_nodes(2)
    with Pages(image, (frozen, other), TWO_COPIES) as machine:
        machine.fill()
        frozen.freeze()
        machine.do("check 1 0")
        machine.leave()
    await_release(other)


@pytest.mark.long
@pytest.mark.longest
def test_too_few_nodes_for_the_replicas_are_named(image, start_nodes):
    (node,) = start_nodes(1)
    with (
        closed_port() as address,
        Pages(image, (node, f"tcp://{address}"), TWO_COPIES) as machine,
    ):
        output = machine.powered_off()
    assert "--replicas 2 needs as many memory nodes, and 1 can be used" in output
    assert f"memory node {in_guest(f'tcp://{address}')} cannot be used: Connection refused" in output
    assert output.endswith(STOP)
    await_release(node)


@pytest.mark.parametrize(
    ("nodes", "line", "message"),
    [
        (["tcp://10.0.2.2:9", "tcp://10.0.2.2:09"], "", "memnode tcp://10.0.2.2:9 is given twice"),
        (["tcp://10.0.2.2:9", "tcp://node:9"], "", "memnode takes tcp://IPV4:PORT or rdma://IPV4:PORT"),
        (["tcp://10.0.2.2:9", "tcp://10.0.2.2:8"], "memnode=tcp://10.0.2.2:9 replicas=2", "needs as many"),
        ([f"tcp://10.0.2.2:{port}" for port in range(1, 66)], "", "at most 64 memory nodes"),
    ],
    ids=["twice", "a-name", "the-last-list-counts", "too-many"],
)
def test_a_wrong_list_of_nodes_is_refused(nodes, line, message, image):
    line = f"memnode={','.join(nodes)} {line}"
    with Machine(None, "-kernel", image, "-append", line, nic=None) as machine:
        assert message in machine.powered_off()
