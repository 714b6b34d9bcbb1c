"""`farseal run` as a command: streams, signals, refusals, failures and `farseal top`."""

import contextlib
import ctypes
import fcntl
import json
import os
import pty
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from farseal.commands.run import supervisor_command
from farseal.paging import Paging
from farseal.units import MIB
from helpers import STOPPED, run_farseal
from memnodes import Node, Process, wait_until
from running import NO_RAM_SAVED, command, denying, has_ended, needs_privilege, scenario, status_field

pytestmark = needs_privilege


def shell(script, **options):
    return subprocess.run(
        command("--", "sh", "-c", script), capture_output=True, text=True, timeout=60, **options
    )


class Job(Process):
    """A program that checks its pages for ever, and would complain of a wrong one."""

    def __init__(self, *options):
        super().__init__(command("--local", "1M", *options, "--", *scenario("alone_endless", 2048)))
        self.program = int(self.read_line())
        self.supervisor = int(status_field(self.program, "PPid"))
        children = Path(f"/proc/{self.supervisor}/task/{self.supervisor}/children").read_text()
        [self.agent] = set(map(int, children.split())) - {self.program}

    def only_words(self):
        wait_until(lambda: has_ended(self.program) and has_ended(self.agent) and has_ended(self.supervisor))
        assert all(line.startswith("farseal: ") for line in self.errors().splitlines())
        return self.errors()


def test_streams_environment_and_status_are_the_programs():
    environment = {"PATH": os.environ["PATH"], "LANG": "C", "OURS": "a=b"}
    script = "cat; env | grep -v ^PWD= | sort; grep ^Sig[BI] /proc/self/status; echo problem >&2; exit 42"
    options = {"input": "words\n", "env": environment}
    plain = subprocess.run(["sh", "-c", script], capture_output=True, text=True, **options)
    result = shell(script, **options)
    assert (result.returncode, result.stdout, result.stderr) == (42, plain.stdout, "problem\n")


_ODD_CALLER = r"""
import ctypes, os, resource, signal, sys
entries = [b"z=1", b"a.b=2", b"MY-VAR=3", b"BASH_FUNC_f%%=() { :; }", b"IFS=x", b"\xff=\xfe", b"z=again",
           b"no equals sign", b"PWD=/nowhere", b"FARSEAL_BUILD=/theirs", b"OPTIND=7"]
for number in (signal.SIGPIPE, signal.SIGINT, signal.SIGCHLD, signal.SIGRTMAX):
    signal.signal(number, signal.SIG_IGN)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM, signal.SIGCHLD])
os.umask(0o123)
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))
os.dup2(1, 3), os.dup2(1, 77), os.close(0)
strings = lambda words: (ctypes.c_char_p * (len(words) + 1))(*words)
argv = list(map(os.fsencode, sys.argv[1:]))
ctypes.CDLL(None).execve(argv[0], strings(argv), strings(entries))
"""


@pytest.mark.parametrize(
    "program",
    [
        "/bin/grep -ahE ^Sig[BI]|^Umask|^Max|= /proc/self/status /proc/self/limits /proc/self/environ",
        "/bin/ls /proc/self/fd",
    ],
    ids=["state", "descriptors"],
)
def test_the_program_inherits_exactly_what_the_command_did(program):
    def seen(*prefix):
        return subprocess.check_output([sys.executable, "-c", _ODD_CALLER, *prefix, *program.split()])

    assert seen(*command("--")) == seen()


_SIGNAL_COUNTER = """
import os, signal, sys
counted, last = [signal.SIGTERM, signal.SIGRTMIN], signal.SIGRTMAX
signal.pthread_sigmask(signal.SIG_BLOCK, [*counted, last])
if sys.argv[1] == "leaves":
    os.setpgid(0, 0)
os.write(1, bytes(1))
while True:
    os.write(1, bytes([signal.sigwait([*counted, last])]))
"""


def require_pid_namespaces():
    if subprocess.run(["unshare", "--pid", "--fork", "true"], check=False).returncode != 0:
        pytest.skip("this user cannot make a pid namespace")


@pytest.mark.parametrize("group", ["stays", "leaves", "is outside the pid namespace"])
def test_each_signal_arrives_once(group):
    prefix = []
    if "namespace" in group:
        require_pid_namespaces()
        prefix = ["env", "--ignore-signal=TERM,RTMIN", "unshare", "--pid", "--kill-child", "--mount-proc"]
    with Process(command("--", sys.executable, "-S", "-c", _SIGNAL_COUNTER, group), prefix) as job:

        def next_byte():  # read_line() would not see a line that is already in its buffer
            assert select.select([job.process.stdout], [], [], 60)[0], f"no signal came: {job.errors()}"
            return os.read(job.process.stdout.fileno(), 1)[0]

        assert next_byte() == 0
        leader = job.process.pid
        front = int(Path(f"/proc/{leader}/task/{leader}/children").read_text()) if prefix else leader
        for target in (-leader, front, front, -leader, -leader, front):
            for number, count in ((signal.SIGTERM, 1), (signal.SIGRTMIN, 5)):
                for _ in range(count):
                    os.kill(target, number)
                assert [next_byte() for _ in range(count)] == [number] * count
                os.kill(front, signal.SIGRTMAX)  # a second copy would come before this
                assert next_byte() == signal.SIGRTMAX


def test_statistics_reach_a_stream_once():
    argv = command("--stats", "/dev/stdout", "--", "echo", "first")
    first, rest = subprocess.check_output(argv, text=True, timeout=60).split("\n", 1)
    assert (first, json.loads(rest)["format"]) == ("first", 1)


def test_statistics_reach_a_descriptors_file():
    with tempfile.TemporaryFile() as file:
        argv = command("--stats", f"/dev/fd/{file.fileno()}", "--", "true")
        subprocess.run(argv, pass_fds=[file.fileno()], timeout=60, check=True)
        assert json.load(file)["format"] == 1


@pytest.mark.parametrize("limit", range(30, 35))  # each of a process's five descriptors is the last in turn
def test_the_descriptor_limit_stops_the_job_by_name(limit):
    words = supervisor_command(Paging(local_bytes=8 * MIB), ["sh", "-c", "sleep 60 & " * 9 + "wait"])
    result = subprocess.run(["prlimit", f"-n{limit}", *words], capture_output=True, text=True, timeout=50)
    assert result.returncode == STOPPED
    assert "ulimit -n" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGSEGV, signal.SIGKILL])
def test_death_by_signal_is_passed_on(number, tmp_path):
    assert shell(f"ulimit -c 0; kill -{int(number)} $$", cwd=tmp_path).returncode == -number


def test_signals_and_stops_reach_the_program():
    script = "trap 'echo caught' USR1; trap 'exit 5' TERM; echo $$; while :; do sleep 0.02; done"
    with Process(command("--", "sh", "-c", script)) as job:
        program = int(job.read_line())
        os.kill(program, signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(job.process.pid, os.WUNTRACED)[1])
        job.process.send_signal(signal.SIGUSR1)
        job.thaw()
        assert job.read_line() == "caught\n"
        job.process.terminate()
        assert job.process.wait(60) == 5


def test_ctrl_c_reaches_the_program_once():
    source = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [2])
print("ready", flush=True)
signal.sigwait([2])
raise SystemExit(8 if signal.sigtimedwait([2], 0.3) else 7)
"""
    ours, theirs = pty.openpty()
    argv = ["setsid", "--ctty", *command("--", sys.executable, "-c", source)]
    with (
        open(ours, "rb+", buffering=0) as terminal,
        subprocess.Popen(argv, stdin=theirs, stdout=theirs) as job,
    ):
        os.close(theirs)
        assert terminal.readline().startswith(b"ready")
        terminal.write(b"\x03")
        assert job.wait(60) == 7


def test_the_command_ends_with_the_program_and_its_children_are_still_paged(tmp_path):
    os.mkfifo(tmp_path / "go")
    child = f"read line <go; {' '.join(scenario('read_write_and_recv', 2048))} >verdict"
    argv = command("--local", "1M", "--", "sh", "-c", f"({child}) >/dev/null & exit 3")
    with Process(argv, cwd=tmp_path) as job:
        assert job.read_line() == ""
        assert job.process.wait(60) == 3
        (tmp_path / "go").write_text("\n")
        wait_until(
            lambda: (tmp_path / "verdict").exists() and (tmp_path / "verdict").read_text() == "passed\n"
        )
        assert job.errors() == NO_RAM_SAVED


@pytest.mark.parametrize(
    ("victims", "status", "cause"),
    [
        (["supervisor"], STOPPED, "the supervisor was killed"),
        (["supervisor", "agent"], STOPPED, "the supervisor was killed"),
        (["agent"], -signal.SIGKILL, "its farseal-agent has died"),
        (["command"], -signal.SIGKILL, "the farseal command was killed"),
    ],
    ids=str,
)
def test_the_program_stops_with_any_part_of_farseal(victims, status, cause):
    with Job() as job:
        job.command = job.process.pid
        for handle in [os.pidfd_open(getattr(job, victim)) for victim in victims]:
            with contextlib.suppress(ProcessLookupError):  # the agent may have gone with the supervisor
                signal.pidfd_send_signal(handle, signal.SIGKILL)
            os.close(handle)
        assert job.process.wait(60) == status
        assert cause in job.only_words()


def test_the_program_stops_with_its_memory_node(tmp_path):
    with Node() as node, Job("--memnode", node.url, "--timeout", "1s", "--stats", tmp_path / "stats") as job:
        node.kill()
        assert job.process.wait(60) == STOPPED
        assert node.url in job.only_words().splitlines()[-1]
    assert json.loads((tmp_path / "stats").read_text())["nodes_lost"] == 1


def test_tampering_stops_the_program(tmp_path):
    with Job("--backing", tmp_path / "pool", "--memnode-size", "16M") as job:
        with (tmp_path / "pool").open("r+b") as pool:
            pool.write(bytes(4 * MIB))
        assert job.process.wait(60) == STOPPED
        assert "integrity" in job.only_words()


def test_an_executable_is_free_once_its_process_has_ended(tmp_path):
    script = "for each in $(seq 20); do cp /bin/true program && ./program || exit; done"
    result = shell(script, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    (tmp_path / "program").write_text("")


def test_pid_namespaces():
    require_pid_namespaces()
    init = "import os; os.system('true'); list(iter(os.wait, None))"
    result = shell(f'unshare --pid --fork {sys.executable} -c "{init}"')
    assert "No child processes" in result.stderr
    assert "farseal:" not in result.stderr
    assert "fork first" in refusal([], "unshare", "--pid", "true")[1]
    assert "--mount-proc" in refusal(["unshare", "--pid", "--fork"], "true")[1]
    pagemap = " ".join(scenario("pagemap_shows_every_page_that_was_used", 256))
    crash = " ".join(scenario("alone_crash", 16))
    script = f"unshare --pid --fork --mount-proc {pagemap}; unshare --pid --fork {crash} >/dev/null"
    argv = command("--local", "256K", "--", "sh", "-c", script)
    result = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert result.stdout == "passed\n"
    assert "the init of a pid namespace, was killed for its SIGSEGV" in result.stderr


def test_the_supervisors_descriptors_kill_the_program_before_they_free_its_pages():
    with Job() as job:
        handle = os.pidfd_open(job.supervisor)
        taken = [ctypes.CDLL(None).syscall(438, handle, number, 0) for number in range(64)]  # pidfd_getfd
        wires = [each for each in taken if each >= 0 and fcntl.fcntl(each, fcntl.F_GETOWN) == job.program]
        try:
            assert len(wires) == 2
            with socket.socket(fileno=os.dup(wires[0])) as wire:
                wire.shutdown(socket.SHUT_RDWR)
            assert job.process.wait(60) == -signal.SIGKILL
        finally:
            for each in {handle, *taken} - {-1}:
                os.close(each)


def refusal(prefix, *argv):
    result = subprocess.run([*prefix, *command("--", *argv)], capture_output=True, text=True, timeout=60)
    assert result.stdout == ""
    assert result.stderr.startswith("farseal: ")
    return result.returncode, result.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can drop a capability for good")
def test_missing_privilege_is_refused_with_the_fix():
    status, message = refusal(["setpriv", "--bounding-set=-sys_ptrace"], "echo", "unpaged")
    assert status == 1
    assert all(words in message for words in ("CAP_SYS_PTRACE", "sudo", "`farseal boot` needs no privilege"))


@pytest.mark.parametrize("call", [323, 101, 317, 438], ids=["userfaultfd", "ptrace", "seccomp", "getfd"])
def test_a_seccomp_filter_is_refused_with_the_fix(call):
    status, message = refusal(denying(call), "echo", "unpaged")
    assert status in (1, STOPPED)
    assert "A seccomp filter is in force" in message


def test_a_program_that_cannot_be_run(tmp_path):
    assert refusal([], "no-such-program") == (
        127,
        "farseal: cannot run no-such-program: No such file or directory\n",
    )
    assert refusal([], tmp_path)[0] == 126
    assert (
        run_farseal("run", "true").returncode
        == run_farseal("run", "--local", "4K", "--", "true").returncode
        == 2
    )


def test_a_32_bit_program_is_refused(tmp_path):
    exit_0 = bytes.fromhex("b801000000 31db cd80")
    header = (
        b"\x7fELF\1\1\1"
        + bytes(9)
        + struct.pack("<HHIIIIIHHHHHH", 2, 3, 1, 0x10054, 52, 0, 0, 52, 32, 1, 0, 0, 0)
    )
    (i386 := tmp_path / "i386").write_bytes(
        header + struct.pack("<8I", 1, 0, 0x10000, 0, 93, 93, 5, 4096) + exit_0
    )
    i386.chmod(0o755)
    try:
        subprocess.run([i386], check=True)
    except OSError:
        pytest.skip("this kernel runs no 32-bit program at all")
    assert "32-bit" in refusal([], i386)[1]
