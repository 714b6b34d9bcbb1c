"""`farseal figures --testbed`: its file, and runs over a real sshd between network namespaces."""

import io
import json
import pickle
import re
import signal
from pathlib import Path

import numpy as np
import pytest

from farseal import machine
from farseal.errors import FarsealError
from farseal.figures import series
from farseal.figures.profiles import PROFILES, Settings
from farseal.figures.store import finished_panels
from farseal.figures.testbed.file import read_layout
from farseal.figures.testbed.ssh import pickled
from farseal.measuring.faiss_options import FaissOptions
from farseal.units import GIB
from helpers import require_feature, run_farseal
from memnodes import wait_until
from ssh_testbeds import ssh_testbed
from test_faiss import write

pytestmark = pytest.mark.alone

# The manual's example.
EXAMPLE = re.search(r"```toml\n(.*?)```", (Path(__file__).parents[1] / "docs/figures.md").read_text(), re.S)[
    1
]
OLD_FARSEAL = """echo 'farseal-agent {"result": {"farseal": "0.0.1", "protocol": 1}}'; exec cat >/dev/null"""


@pytest.fixture
def testbed(tmp_path):
    with ssh_testbed(tmp_path) as made:
        yield made


def layout_of(folder, content):
    (path := folder / "testbed.toml").write_bytes(content)
    return read_layout(path)


@pytest.mark.parametrize(
    "saved",
    [EXAMPLE.encode("utf-8-sig"), EXAMPLE.replace("\n", "\r\n").encode("utf-16"), EXAMPLE.rstrip().encode()],
    ids=["bom", "utf-16 and crlf", "no last newline"],
)
def test_the_file_is_read_however_it_was_saved(tmp_path, saved):
    layout = layout_of(tmp_path, saved)
    assert layout == layout_of(tmp_path, EXAMPLE.encode())
    assert [login.destination for login in layout.logins.values()] == ["node1", "node2", "me@node3"]
    assert layout.logins["load"].farseal == "./farseal/build/bin/farseal"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("format = 1", "format = 2", "format = 1"),
        ("[load]", "[laod]", "did you mean `load`"),
        ("[load]", "[load", "not TOML"),
        ('ssh = "node2"', "", "memory: there is no `ssh`"),
        ('"node2"', "2", "memory.ssh: it must be text"),
        ('"node2"', '"-oProxyCommand=x"', "give one name"),
        ('"node2"', '""', "is empty"),
        ('"10.0.1.1"', '"10.0.1.1:7000"', "with no port"),
        ("rdma://", "udp://", "memory.listen"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, old, new, words):
    with pytest.raises(FarsealError, match=re.escape(words)):
        layout_of(tmp_path, EXAMPLE.replace(old, new).encode())


def test_a_call_names_no_class_that_another_python_may_lack():
    faiss = FaissOptions(Path("/data/my base.bvecs"))
    settings = Settings(PROFILES["paper"], 0, nic_keys=Path("keys"), faiss=faiss)
    modules = set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module.partition(".")[0])
            return super().find_class(module, name)

    assert Recording(io.BytesIO(pickled(settings))).load() == settings
    assert modules == {"farseal"}


def test_every_problem_is_reported_at_once(testbed):
    testbed.write(memory=f'farseal = "{testbed.script("old", OLD_FARSEAL)}"')
    testbed.machines["compute"].filter("meta l4proto udp drop")
    cores = machine.describe()["cores"]
    status, errors = testbed.run("--profile", "paper", "--workers", 64, "--vectors", "absent.bvecs")
    assert status == 1
    expected = [
        "the memory node (memory) has Farseal 0.0.1",
        "on the compute node (compute): cannot read absent.bvecs",
        "on the load machine (load): cannot read absent.bvecs",
        "UDP from the load machine (load) does not reach",
        *(["64 workers need a core each"] if cores < 64 else []),
        *(["for faiss's right answers", "'s local server"] if machine.ram_bytes() < 48 * GIB else []),
    ]
    assert [words for words in expected if words not in errors] == [], errors
    assert errors.count("farseal: ") == 1
    assert not (testbed.folder / "out").exists()
    assert testbed.programs() == []


def test_a_machine_without_ssh_and_a_memory_node_behind_a_firewall(testbed):
    testbed.machines["load"].crash()
    testbed.machines["memory"].filter("tcp dport 7100 reject with tcp reset")
    status, errors = testbed.run("fig5")
    assert status == 1
    assert re.search(r"load machine \(load\) cannot be reached: .*Connection refused", errors)
    assert "the compute node (compute) cannot use the memory node" in errors


def test_a_machine_without_farseal_and_one_with_the_first_release(testbed):
    first = testbed.script("first", 'echo "farseal: No such option: $2" >&2; exit 2')
    testbed.write(memory='farseal = "/absent/farseal"', load=f'farseal = "{first}"')
    status, errors = testbed.run("fig4")
    assert status == 1
    assert re.search(r"memory node \(memory\) is not running Farseal: .*/absent/farseal", errors)
    assert "(load) is not running Farseal: its Farseal is older than this one" in errors


@pytest.mark.long
@pytest.mark.longest
def test_a_machine_that_is_cut_off_is_named_and_stops_by_itself(testbed):
    command = serving(testbed)
    testbed.switch.run("ip link set compute nomaster")
    assert command.process.wait(120) == 1
    (message,) = command.errors().splitlines()
    assert re.match(r"farseal: the compute node \(compute\) .*; the same command resumes", message)
    assert testbed.machines["compute"].programs()
    wait_until(lambda: not testbed.programs(), 120)


def serving(testbed):
    command = testbed.start("fig5", "--host", "linux")

    def has_begun():
        assert command.process.poll() is None, command.errors()
        return any("array-linux" in line for line in testbed.machines["compute"].programs())

    wait_until(has_begun, 120)
    return command


@pytest.mark.parametrize("ending", [pytest.param(signal.SIGINT, marks=pytest.mark.long), signal.SIGKILL])
def test_nothing_outlives_the_command(testbed, ending):
    command = serving(testbed)
    assert not re.search("[0-9a-f]{32}", " ".join(testbed.programs()))  # the tenant's secret
    command.process.send_signal(ending)
    command.process.wait(60)
    wait_until(lambda: not testbed.programs(), 30)


@pytest.mark.long
def test_a_run_resumes_after_its_memory_node_has_died(testbed):
    command = serving(testbed)
    data = testbed.folder / "out/data"
    wait_until((data / "array.json").exists, 120)
    testbed.machines["memory"].crash()
    assert command.process.wait(120) == 1
    assert re.fullmatch(
        r"farseal: the memory node \(memory\) cannot be reached: .*; the same command resumes",
        command.errors().splitlines()[-1],
    )
    assert "failed" not in command.errors()
    wait_until(lambda: not testbed.programs(), 30)
    first_peak = json.loads((data / "array.json").read_text())["repeats"][0]["local"]["peak_rps"]

    testbed.machines["memory"].boot()
    status, errors = testbed.run("fig5", "--host", "linux")
    assert status == 0, errors
    assert testbed.programs() == []
    panels = finished_panels(data.parent)
    assert panels["array"]["repeats"][0]["local"]["peak_rps"] == first_peak
    assert series.typical(panels["array"], "yield.rnic", "fetches_per_request") > 0.3
    assert series.typical(panels["array"], "local", "fetches_per_request") == 0
    assert [point.x for point in series.achievable(panels["array-achievable"], "yield.rnic")] == [0.25, 0.75]
    run = json.loads((data / "run.json").read_text())
    assert list(run["machines"]) == list(run["settings"]["testbed"]) == ["compute", "memory", "load"]
    assert not re.search("[0-9a-f]{32}", json.dumps(run))

    testbed.file.unlink()
    assert testbed.run("fig5") == (0, "")  # a redraw needs no machine
    status, errors = testbed.run("fig4")
    assert (status, "without the file of --testbed" in errors) == (1, True)


@pytest.mark.long
@pytest.mark.longest
@pytest.mark.parametrize("host", ["linux", "unikernel"])
def test_the_secure_path_and_real_vectors(testbed, host):
    require_feature("faiss")
    base = write(testbed.folder / "my base.bvecs", np.random.default_rng(1).integers(0, 256, (4000, 64)))
    status, errors = testbed.run("fig4", "fig6", "--host", host, "--vectors", base)
    assert status == 0, errors
    panels = finished_panels(testbed.folder / "out")
    assert list(panels) == ["latency", "rocksdb", "faiss"]
    assert panels["faiss"]["experiment"]["data_bytes"] == 4000 * (4 * 64 + 8)
    assert json.loads((testbed.folder / "out/data/run.json").read_text())["settings"]["vectors"] == base.name


@pytest.mark.parametrize("other", [["--memnode", "tcp://127.0.0.1:9"], ["--profile", "model"]])
def test_options_that_a_testbed_rules_out(tmp_path, other):
    result = run_farseal("figures", "--testbed", tmp_path / "absent.toml", *other, "--out", tmp_path / "out")
    assert (result.returncode, b"is not for" in result.stderr) == (2, True)
