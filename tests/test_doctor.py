"""`farseal doctor`, on this machine and with things taken away from it."""

import json
import os
import shutil
import socket
import subprocess

import pytest

from farseal import machine, native
from farseal.doctor import basics, devices, guests, memory
from farseal.guests import accelerator
from farseal_loadgen import timestamps
from helpers import program, run_farseal
from memnodes import SECRET, Node
from relay import Relay


def doctor(*arguments, prefix=(), **options):
    """The findings by name. Whatever is not right must have a fix, and only a failure fails the command."""
    argv = [*prefix, *native.command(), "doctor", "--json", *map(str, arguments)]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=200, check=False, **options)
    report = json.loads(result.stdout)
    assert all(bool(check["fix"]) == (check["status"] != "ok") for check in report["checks"])
    failed = any(check["status"] == "fail" for check in report["checks"])
    assert (result.returncode, report["passed"], report["format"]) == (int(failed), not failed, 1)
    return {check["name"]: check for check in report["checks"]}


def without(capability):
    return ["setpriv", "--bounding-set", f"-{capability}"] if os.geteuid() == 0 else []


def test_a_machine_that_runs_the_tests_passes():
    checks = doctor()
    assert {"vaes", "kvm", "run", "uffd-move", "memlock", "hugepages", "rdma", "timestamps"} < set(checks)
    assert {checks[name]["status"] for name in ("install", "aesni", "qemu", "userfaultfd")} == {"ok"}
    assert "fail" not in {check["status"] for check in checks.values()}


def test_the_fix_stands_under_its_finding():
    result = run_farseal("doctor", "qemu", env={"PATH": "/nowhere"})
    assert [line.split()[:4] for line in result.stdout.decode().splitlines()] == [
        ["fail", "qemu", "qemu-system-x86_64", "is"],
        ["fix:", "sudo", "apt", "install"],
    ]
    assert (result.returncode, result.stderr) == (1, b"farseal: these checks failed: qemu\n")


def test_a_qemu_that_cannot_boot_is_quoted(tmp_path):
    (tmp_path / guests.QEMU).write_text("#!/bin/sh\necho no ivshmem here >&2; exit 1\n")
    (tmp_path / guests.QEMU).chmod(0o755)
    check = doctor("qemu", env={"PATH": str(tmp_path)})["qemu"]
    assert check["status"] == "fail"
    assert "no ivshmem here" in check["detail"]


def test_a_missing_build_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("FARSEAL_BUILD", str(tmp_path))
    [finding] = basics.installation()
    assert (finding.status, finding.fix) == ("fail", "run `make`")


def test_the_privilege_for_run_is_named():
    checks = doctor("userfaultfd", prefix=without("sys_ptrace"))
    assert (checks["userfaultfd"]["status"], checks["run"]["status"]) == ("ok", "lacks")
    assert "CAP_SYS_PTRACE" in checks["run"]["fix"]


@pytest.mark.parametrize(("limit", "status"), [(0, "fail"), (1 << 20, "lacks")])
def test_the_locked_memory_limit_is_judged_as_the_pager_finds_it(limit, status):
    prefix = ["prlimit", f"--memlock={limit}", *without("ipc_lock")]
    checks = doctor("memlock", "qemu", prefix=prefix)
    assert checks["memlock"]["status"] == status
    assert "ulimit -l" in checks["memlock"]["fix"]
    assert (checks["qemu"]["status"] == "ok") == (status == "lacks")


def test_one_core_is_too_few():
    one = min(os.sched_getaffinity(0))
    assert doctor("cpu", prefix=[shutil.which("taskset"), "-c", str(one)])["cores"]["status"] == "lacks"


def test_an_old_cpu(monkeypatch):
    monkeypatch.setattr(machine, "cpu_flags", lambda: {"aes", "pclmulqdq"})
    statuses = {finding.name: finding.status for finding in (*basics.cpu(), *guests.kvm())}
    assert [statuses[name] for name in ("aesni", "vaes", "rdrand", "kvm")] == [
        "ok",
        "lacks",
        "lacks",
        "lacks",
    ]


def test_kvm_must_open_and_boot(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "cpu_flags", lambda: {"vmx"})
    monkeypatch.setattr(accelerator, "KVM_DEVICE", str(tmp_path / "kvm"))
    [finding] = guests.kvm()
    assert finding.status == "lacks"
    assert "kvm_intel" in finding.fix

    monkeypatch.setattr(accelerator, "kvm_problem", lambda: None)
    monkeypatch.setenv("PATH", "/nowhere")
    [finding] = guests.kvm()
    assert (finding.status, finding.fix) == ("fail", "give --accel tcg")


@pytest.mark.parametrize(
    ("free", "choice", "status", "words"),
    [
        (0, "always [madvise] never", "ok", "transparent"),
        (512, "always madvise [never]", "ok", "1 GiB of reserved"),
        (0, "always madvise [never]", "lacks", "none are reserved"),
    ],
)
def test_huge_pages(free, choice, status, words, monkeypatch, tmp_path):
    meminfo = f"HugePages_Free: {free}\nHugepagesize:       2048 kB\n"
    for name, text in {"MEMINFO": meminfo, "TRANSPARENT_HUGE_PAGES": choice}.items():
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(memory, name, tmp_path / name)
    [finding] = memory.huge_pages()
    assert finding.status == status
    assert words in finding.detail


def test_each_rdma_device_is_tried(monkeypatch, tmp_path):
    """On the fake NICs of tests/native/verbs."""
    (tmp_path / "libexec").mkdir()
    (tmp_path / "libexec/check-nic").symlink_to(os.path.abspath(program("check-fake-nic")))
    for number, state in enumerate(["4: ACTIVE", "4: ACTIVE", "1: DOWN", "4: ACTIVE"]):
        (port := tmp_path / f"devices/fake{number}/ports/1").mkdir(parents=True)
        (port / "state").write_text(state)
    monkeypatch.setattr(devices, "RDMA_DEVICES", tmp_path / "devices")
    monkeypatch.setenv("FARSEAL_BUILD", str(tmp_path))
    monkeypatch.setenv("FAKE_RDMA", "multi-block no-crypto plain")
    findings = list(devices.rdma(None))
    assert [(finding.name, finding.status, finding.detail[:5]) for finding in findings] == [
        ("rdma", "ok", "fake0"),
        ("rdma-crypto", "ok", "fake0"),
        ("rdma", "ok", "fake1"),
        ("rdma-crypto", "lacks", "fake1"),
        ("rdma", "lacks", "fake2"),
        ("rdma", "lacks", "fake3"),
    ]


@pytest.mark.parametrize(("config", "status"), [((0, 1, 1), "ok"), ((0, 0, 0), "lacks")])
def test_a_nic_that_can_stamp(config, status, monkeypatch):
    monkeypatch.setattr(timestamps.Nic, "can_stamp", lambda nic: nic.name == "lo")
    monkeypatch.setattr(timestamps.Nic, "config", lambda _: timestamps.StampConfig(*config))
    [finding] = devices.timestamps()
    assert (finding.status, finding.detail[:3]) == (status, "lo ")


def test_each_trouble_with_a_node_has_its_own_fix(tmp_path):
    tenants, wrong = tmp_path / "tenants", tmp_path / "wrong"
    tenants.write_text(f"alice {SECRET}\n")
    wrong.write_text(f"alice {SECRET[::-1]}\n")

    def verdict(url, *more):
        check = doctor("memnode", "--memnode", url, *more)["memnode"]
        assert url in check["detail"]
        return check["fix"] if check["status"] == "fail" else check["status"]

    with Node(tenants=tenants) as node, Relay(node.port) as relay, socket.socket() as closed:
        assert verdict(node.url, "--credential", tenants) == "ok"
        assert "give it as --credential" in verdict(node.url)
        assert "make the credential again" in verdict(node.url, "--credential", wrong)
        relay.alter = lambda data: data[:-1] + bytes([data[-1] ^ 1]) if len(data) > 4096 else data
        assert "replace the node" in verdict(relay.url, "--credential", tenants)
        closed.bind(("127.0.0.1", 0))
        assert "firewall" in verdict(f"tcp://127.0.0.1:{closed.getsockname()[1]}")
        assert node.metric("sessions") == 0
