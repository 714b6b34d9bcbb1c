"""Small programs under `farseal boot`."""

import hashlib
import json
import os
import random
import re
import select
import shlex
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

from farseal import native
from farseal.errors import FarsealError
from farseal.guests.qemu import Guest
from farseal.node import ComputeNode
from farseal.paging import Paging
from guests import Booted, free_port
from helpers import STOPPED, program, run_farseal
from memnodes import wait_until

pytestmark = pytest.mark.alone

BEHAVIOURS = [
    "data_and_stack",
    "heap",
    "discarding",
    "shared_memory",
    "rewritten_code",
    "blocked_signals",
    "residence",
    "remapping",
    "protection",
    "calls_on_absent_pages",
    "threads",
    "preemption",
    "clocks",
    "descriptors",
]
CRASHES = {
    "abort": "the program aborted",
    "write_read_only": "may not write",
    "write_code": "may not write",
    "execute_data": "may not execute",
    "use_after_unmap": "may not write",
    "stack_overflow": "segmentation fault",
    "illegal_instruction": "illegal instruction",
    "privileged_instruction": "a privileged instruction",
    "divide_by_zero": "integer division",
}


def boot(*argv, options=("--local", "2M"), **run_options):
    return run_farseal("boot", *options, "--", *argv, **run_options)


def on_linux(*argv, **options):
    return subprocess.run(argv, capture_output=True, check=False, **options)


@pytest.mark.parametrize("behaviour", BEHAVIOURS)
def test_behaves_as_linux_does(behaviour):
    expected = on_linux(program("linux_calls-static"), behaviour)
    assert expected.returncode == 0, expected.stderr
    result = boot(program("linux_calls-static"), behaviour)
    assert (result.returncode, result.stdout, result.stderr) == (0, expected.stdout, b"")


@pytest.mark.long
@pytest.mark.parametrize("behaviour", BEHAVIOURS)
@pytest.mark.parametrize(
    ("crypto", "fetch"), [("aesni", "yield"), pytest.param("rnic", "busy", marks=pytest.mark.longest)]
)
def test_behaves_so_in_the_smallest_local_memory(behaviour, crypto, fetch):
    options = ("--local", "256K", "--crypto", crypto, "--fetch", fetch)
    result = boot(program("linux_calls-static-pie"), behaviour, options=options)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.long
def test_a_fetch_that_outlasts_a_time_slice_starves_nobody():
    options = ("--local", "256K", "--link-delay", "12ms", "--fetch", "busy", "--prefetch", "none")
    result = boot(program("linux_calls-static"), "crowd_of_readers", options=options)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("crash", CRASHES)
def test_a_crash_has_its_cause_and_linuxs_status(crash, tmp_path):
    expected = on_linux(program("linux_calls-static"), crash, cwd=tmp_path)
    result = boot(program("linux_calls-static"), crash)
    assert expected.returncode < 0
    assert result.returncode == 128 - expected.returncode
    assert result.stderr.startswith(b"farseal: ")
    cause, _, *frames = result.stderr.decode().splitlines()
    assert CRASHES[crash] in cause
    outer = "recurse" if crash == "stack_overflow" else " main+"
    assert any(outer in frame for frame in frames) or crash == "execute_data", frames


def test_each_limit_is_as_the_manual_says_and_a_shortage_of_ram_is_named_once():
    limits = (
        "mappings",
        "descriptors",
        "a_file",
        "queued_signals",
        "a_local_datagram",
        "arguments",
        "threads",
    )
    options = ("--local", "2M", "--memnode-size", "256M")
    result = boot(program("linux_calls-static"), *(f"limit_on_{name}" for name in limits), options=options)
    assert result.returncode == 0, result.stderr
    (message,) = result.stderr.splitlines()
    assert message.endswith(b"raise --kernel-memory")


def test_a_padded_interpreter_name_and_an_empty_segment_load(tmp_path):
    data = bytearray(Path(shutil.which("echo")).read_bytes())
    entry, table, count = struct.unpack_from("<24xQQ16xH", data)
    segments = {struct.unpack_from("<I", data, at)[0]: at for at in range(table, table + 56 * count, 56)}
    interpreter, note = segments[3], segments[4]
    name_at, name_bytes = struct.unpack_from("<8xQ16xQ", data, interpreter)
    padded_name = data[name_at : name_at + name_bytes] + bytes(9)
    struct.pack_into("<Q16xQ", data, interpreter + 8, len(data), len(padded_name))
    struct.pack_into("<IIQQ8xQQ", data, note, 1, 4, entry + 1, entry + 1, 0, 0)  # an empty one, amid the code
    odd = tmp_path / "odd"
    odd.write_bytes(data + padded_name)
    odd.chmod(0o755)
    result = boot(odd, "loaded")
    assert (result.returncode, result.stdout) == (0, b"loaded\n"), result.stderr


def test_a_fault_that_outlives_its_mapping_leaves_nothing_behind():
    options = ("--local", "2M", "--link-delay", "3ms")
    assert boot(program("linux_calls-static"), "unmap_during_a_fault", options=options).returncode == 0


def test_a_fault_does_not_yield_to_a_thread_that_will_keep_the_cpu(tmp_path):
    options = ("--local", "2M", "--prefetch", "none", "--stats", tmp_path / "stats")
    options += ("--link-delay", "100us")  # long enough to yield for
    assert boot(program("linux_calls-static"), "faults_beside_a_spinner", options=options).returncode == 0
    counters = json.loads((tmp_path / "stats").read_text())
    assert counters["yield_fallbacks"] > 3000 > 10 * counters["yields"]


@pytest.mark.parametrize("cpus", [1, 2])
def test_the_faults_of_ordinary_threads_yield(cpus, tmp_path):
    options = ("--local", "2M", "--cpus", cpus, "--prefetch", "none", "--stats", tmp_path / "stats")
    options += ("--link-delay", "100us")  # with none, a page comes sooner than a switch would take
    assert boot(program("conformance-static"), "threads.barrier", options=options).returncode == 0
    counters = json.loads((tmp_path / "stats").read_text())
    assert counters["yields"] > 5 * counters["yield_fallbacks"]
    assert counters["yields"] > 1000


def test_a_position_independent_program_runs():
    assert boot(program("linux_calls-static-pie"), "exit_from_thread").returncode == 9


@pytest.mark.parametrize("cpus", [1, 3])
def test_a_deadlock_is_reported(cpus):
    result = boot(program("linux_calls-static"), "deadlock", options=("--cpus", cpus))
    assert result.returncode == STOPPED
    assert b"deadlock" in result.stderr


def test_an_unknown_call_is_logged_once_by_name():
    result = boot(program("linux_calls-static"), "unknown_calls")
    assert result.returncode == 0
    assert result.stderr.count(b"swapoff") == result.stderr.count(b"fork") == 1


def test_harmless_probes_print_nothing():
    result = boot(program("linux_calls-static"), "harmless_probes")
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("behaviour", "errors", "start"),
    [
        ("unfinished_error", subprocess.PIPE, b"error\nfarseal: "),
        ("unfinished_output", subprocess.PIPE, b"farseal: "),
        ("unfinished_output", subprocess.STDOUT, b"out\nfarseal: "),
    ],
)
def test_a_message_starts_on_a_line_of_its_own(behaviour, errors, start):
    command = [native.built("bin/farseal"), "boot", "--", program("linux_calls-static")]
    result = subprocess.run(
        [*command, behaviour, "unknown_calls"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=errors,
        timeout=60,
        check=True,
    )
    shown = result.stdout if errors == subprocess.STDOUT else result.stderr
    assert shown.startswith(start)
    assert b"\n\n" not in shown


def test_locked_pages_stay_local_and_hold_the_cap_up():
    result = boot(program("linux_calls-static"), "locked_copies", "locked_pages_stay")
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.long
def test_root_can_lock_all_that_it_has_but_not_all_that_it_will_have():
    result = boot(program("linux_calls-static"), "everything_locked", options=("--local", "64M"))
    assert result.returncode == 0, result.stderr
    to_root, to_nobody = result.stderr.decode().splitlines()
    assert "mlockall(MCL_FUTURE) fails" in to_root
    assert "may lock only 32768 KiB" in to_nobody


@pytest.mark.long
def test_a_nice_thread_gets_less_of_its_core():
    result = boot(program("linux_calls-static"), "a_nice_thread_gets_less", options=("--cpus", 1))
    assert (result.returncode, result.stderr) == (0, b"")


def test_each_boot_has_fresh_entropy():
    assert len({int(boot(program("linux_calls-static"), "entropy").stdout, 16) for _ in range(2)}) == 2


def test_the_wall_clock_is_the_hosts():
    """The guest is held up before it starts, as it is by a busy host."""
    script = "read line; echo $EPOCHREALTIME"
    with Booted(("--gdb", free_port()), "busybox", "sh", "-c", script) as guest:
        debug(guest, "shell sleep 1")
        before = time.time()
        print(file=guest.process.stdin, flush=True)
        assert before - 0.9 < float(guest.read_line()) < time.time() + 0.1


def test_arguments_environment_and_status_are_the_programs():
    script = 'printf "[%s]" "$@" "$GREETING"; echo oops >&2; exit 200'
    options = ("--env", "GREETING=grüß dich")
    result = boot("busybox", "sh", "-c", script, "sh", "", "a b", "--", "--local", options=options)
    assert result.stdout.decode() == "[][a b][--][--local][grüß dich]"
    assert result.stderr.endswith(b"oops\n")
    assert result.returncode == 200


def test_streams_carry_every_byte():
    data = random.Random(1).randbytes(3_000_000)
    assert hashlib.sha256(boot("busybox", "cat", input=data).stdout).digest() == hashlib.sha256(data).digest()


def test_sort_pages_its_heap(tmp_path):
    generator = random.Random(2)
    lines = [generator.randbytes(100).hex().encode() + b"\n" for _ in range(25_000)]
    stats = tmp_path / "stats.json"
    result = boot("busybox", "sort", options=("--local", "1M", "--stats", stats), input=b"".join(lines))
    assert result.stdout == b"".join(sorted(lines))
    assert json.loads(stats.read_text())["fetches"] > 1000


def test_ram_above_the_pci_hole_works():
    options = ("--local", "1M", "--memnode-size", "300G")
    assert boot(program("linux_calls-static"), "discarding", options=options).returncode == 0


@pytest.mark.long
@pytest.mark.longest
def test_frames_above_the_pci_hole_reach_the_rnic():
    result = boot(
        program("pages-unikernel"), options=("--local", "2200M"), input=b"map 600000 0\nspread 600000 0\n"
    )
    assert (result.returncode, result.stdout) == (0, b"done\ndone\n"), result.stderr


def test_a_closed_pipe_ends_the_program():
    with subprocess.Popen(
        [native.built("bin/farseal"), "boot", "--", "busybox", "yes"], stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.read(4) == b"y\ny\n"
        process.stdout.close()
        assert process.wait(60) == 128 + signal.SIGPIPE


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_guest_outlives_the_command(number):
    command = [native.built("bin/farseal"), "boot", "--", "busybox", "cat"]
    default_interrupt = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=default_interrupt
    ) as process:
        process.stdin.write(b"up\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"up\n"
        (qemu,) = [
            status.parent.name
            for status in Path("/proc").glob("[0-9]*/status")
            if parent_of(status) == process.pid
        ]
        handle = os.pidfd_open(int(qemu))
        process.send_signal(number)
        assert process.wait(60) in (128 + number, -number)
    assert select.select([handle], [], [], 60)[0]
    os.close(handle)


def parent_of(status):
    try:
        return int(status.read_text().split("PPid:")[1].split()[0])
    except OSError:
        return None


def test_an_image_boots_without_its_program(tmp_path):
    copy = shutil.copy(shutil.which("busybox"), tmp_path)
    image = tmp_path / "hello.img"
    assert run_farseal("image", "-o", image, "--env", "A=b", "--", copy, "env").returncode == 0
    os.unlink(copy)
    result = run_farseal("boot", image, "--local", "1M")
    assert (result.returncode, result.stdout) == (0, b"A=b\n")


def debug(guest, *steps):
    """Returns what gdb prints, from the command that the paused guest suggests."""
    wait_until(lambda: "target remote" in guest.errors())
    command = shlex.split(guest.errors().splitlines()[-1])
    command += ["-batch", *(word for step in (*steps, "detach") for word in ("-ex", step))]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False).stdout


def test_gdb_stops_in_the_kernel_and_in_the_program():
    with Booted(("--gdb", free_port()), program("linux_calls-static"), "entropy") as guest:
        output = debug(guest, "hbreak kernel_main", "continue", "hbreak main", "continue", "backtrace")
        assert "kernel_main (" in output
        assert re.search(r"#0 +main \(argc=2", output), output
        assert guest.process.wait(60) == 0


def test_an_alarm_that_comes_just_before_its_halt_is_not_slept_through():
    # The kernel itself takes interrupts only in a halt. This moves the first of them back by one instruction.
    resumes_at = "(('farseal::kernel::TrapFrame' *) $rdi)->rip"
    steps = (f"hbreak *handle_trap if (long) {resumes_at} < 0", "continue", f"set var {resumes_at} -= 1")
    with Booted(("--gdb", free_port()), "busybox", "cat") as guest:
        output = debug(guest, *steps, f"x/i {resumes_at}", "delete")
        assert re.search(r":\s+hlt", output), output
        guest.process.stdin.close()
        assert guest.process.wait(60) == 0


def test_a_launcher_of_another_release_is_not_left_waiting(monkeypatch, capfd):
    start = Guest.start

    def start_with_another_layout(guest, backend, *rest):
        os.pwrite(backend.block_file, bytes(8), 0)
        return start(guest, backend, *rest)

    monkeypatch.setattr(Guest, "start", start_with_another_layout)
    node = ComputeNode("unikernel", [program("conformance-static")], Paging(4 << 20))
    with node, pytest.raises(FarsealError, match="before the program had ended"):
        node.wait()
    assert "the kernel and its launcher are different releases" in capfd.readouterr().err
