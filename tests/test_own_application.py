"""`--workload` as it is typed, and the page docs/own-application.md."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from farseal import native
from farseal.measuring.hosts import free_port
from helpers import run_farseal
from own_servers import ECHO
from udp_servers import scripted

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/own-application.md").read_text()
PAGE_FILES = dict(
    re.findall(r"`(\w+\.(?:c|py))`[^`]*(?:`[^`\n]+`[^`]*)*```(?:c|python)\n(.*?)```", PAGE, re.S)
)
ON_LINUX, IN_GUEST, ON_REDIS = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
BRIEFLY = ["--rates", "200", "--duration", "200ms"]

UDP_ECHO_SERVER = r"""
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  char bytes[100];
  int server = socket(AF_INET, SOCK_DGRAM, 0);
  struct sockaddr_in address = {AF_INET, htons(atoi(getenv("PORT"))), {inet_addr(getenv("IP"))}};
  socklen_t length = sizeof address;
  if (!fopen("needed.txt", "r") || bind(server, (struct sockaddr*)&address, length)) return 9;
  for (;;) {
    long count = recvfrom(server, bytes, sizeof bytes, 0, (struct sockaddr*)&address, &length);
    sendto(server, bytes, count, 0, (struct sockaddr*)&address, length);
  }
}
"""


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    """The current folder looks like the top of a checkout, and has the page's files."""
    monkeypatch.chdir(tmp_path)
    Path("include").symlink_to(ROOT / "include")
    Path("build").symlink_to(native.folder())
    monkeypatch.setenv("PATH", f"{native.built('bin/farseal').parent}:{os.environ['PATH']}")
    for name, text in PAGE_FILES.items():
        Path(name).write_text(text)


def shell(script):
    result = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def points_in(folder="farseal-results"):
    assert Path(folder, "latency.png").read_bytes().startswith(b"\x89PNG")
    points = json.loads(Path(folder, "results.json").read_text())["points"]
    assert all(point["wrong"] == 0 < point["completed"] for point in points)
    return points


def only_message(*words, status=1):
    result = run_farseal(*words)
    lines = [line for line in result.stderr.decode().splitlines() if "fell behind" not in line]
    assert (result.returncode, result.stdout) == (status, b""), lines
    assert sum(line.startswith("farseal:") for line in lines) == 1, lines
    assert not any("Traceback" in line for line in lines)
    assert not list(Path().glob("*/latency.png"))
    return "\n".join(lines)


def build_squares(old="", new=""):
    source = PAGE_FILES["squares.c"].replace("8 << 20", "1 << 17")
    assert old in source
    Path("squares.c").write_text("#include <stdlib.h>\n#include <unistd.h>\n" + source.replace(old, new))
    Path("squares.py").write_text(PAGE_FILES["squares.py"].replace("64 << 20", "1 << 20"))
    shell(ON_LINUX.splitlines()[0])
    return ["sweep", "--workload", "squares.py", "--host", "linux", *BRIEFLY]


@pytest.mark.alone
def test_the_page_goes_from_a_short_server_to_a_p999_plot():
    assert len(PAGE_FILES["squares.c"].splitlines()) <= 30
    shell(ON_LINUX)
    points = points_in()
    assert {(point["app"], point["workload"], point["host"]) for point in points} == {
        ("squares", "squares.py", "linux")
    }
    assert all(point["scheduled"] > 10_000 and point["fetches"] > point["completed"] / 2 for point in points)
    assert 0.19 < points[0]["local_bytes"] / points[0]["data_bytes"] < 0.21
    assert not Path("__pycache__").exists()


@pytest.mark.long
@pytest.mark.alone
def test_the_pages_server_in_the_unikernel():
    shell(IN_GUEST)
    assert {(point["host"], point["fetch"]) for point in points_in("guest-results")} == {
        ("unikernel", "busy"),
        ("unikernel", "yield"),
    }


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not installed")
def test_the_pages_tcp_server():
    port = str(free_port("tcp"))
    Path("cache.py").write_text(PAGE_FILES["cache.py"].replace("6390", port))
    shell(ON_REDIS.replace("6390", port))
    points = points_in("cache-results")
    assert len({point["local_bytes"] for point in points}) == 2
    assert all(point["fetches"] and point["classes"]["set"]["completed"] for point in points)


@pytest.mark.parametrize(
    "host",
    [
        "run",
        pytest.param("unikernel", marks=pytest.mark.long),
        pytest.param("linux-swap", marks=pytest.mark.longest),
    ],
)
def test_a_udp_server_gets_its_files_and_variables_on_each_host(host):
    port, ip = free_port("udp"), "127.0.0.1" if host == "run" else "0.0.0.0"
    Path("echo.c").write_text(UDP_ECHO_SERVER)
    Path("echo.py").write_text(f"{ECHO}PORT = {port}\n")
    shell("cc echo.c -o echo && touch needed.txt")
    words = f"--host {host} --local 32M --env PORT={port} --env IP={ip} --file needed.txt -- ./echo"
    shell(f"farseal sweep --workload echo.py {' '.join(BRIEFLY)} {words}")
    [point] = points_in()
    assert (point["app"], point["host"], point["data_bytes"]) == ("echo", host, None)


@pytest.mark.long
def test_pythons_own_web_server():
    Path("page.txt").write_text("words " * 20_000)
    Path("web.py").write_text("""
TRANSPORT, REPLY_END, PAGE = "tcp", "http", open("page.txt", "rb").read()
def request(random): return random.choice([b"GET", b"HEAD"]) + b" /page.txt HTTP/1.1\\r\\n\\r\\n"
def check(request, reply): return reply.partition(b"\\r\\n\\r\\n")[2] == (PAGE if b"GET" in request else b"")
""")
    command = [sys.executable, "-um", "http.server", "0", "--bind", "127.0.0.1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            url = f"tcp://127.0.0.1:{re.search(r'port ([0-9]+)', server.stdout.readline())[1]}"
            shell(f"farseal load {url} --workload web.py --rate 100 --duration 200ms --connections 2")
        finally:
            server.kill()
    [point] = points_in()
    assert (point["target"], point["connections"], point["timestamp_source"]) == (url, 2, "socket")


def test_some_wrong_replies_are_counted_and_the_first_is_shown():
    sweep = build_squares("index * index", "index % 4 ? index * index : 1")
    result = run_farseal(*sweep, "--", "./squares")
    assert result.returncode == 1
    assert result.stderr.endswith(rb" was b'\x01\x00\x00\x00\x00\x00\x00\x00'" + b"\n")
    [point] = json.loads(Path("farseal-results/results.json").read_text())["points"]
    assert 0 < point["wrong"] < point["completed"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  if (squares) {", "  pause(); {", "squares has not called farseal_serve(), and has not paged for"),
        ("  if (squares) {", "  exit(3); {", "squares ended with status 3 before it called farseal_serve()"),
        ("  uint64_t index;", "  uint64_t index; _exit(4);", "squares ended with status 4"),
    ],
)
def test_a_program_that_never_serves_or_ends(old, new, message):
    sweep = build_squares(old, new)
    if "pause" in new:
        Path("squares.py").write_text(Path("squares.py").read_text() + "START_SECONDS = 1\n")
    assert message in only_message(*sweep, "--", "./squares")


@pytest.mark.long
def test_a_server_that_never_listens():
    Path("echo.py").write_text(f"{ECHO}PORT, START_SECONDS = {free_port('udp')}, 1\n")
    words = ["sweep", "--workload", "echo.py", "--host", "run", "--size", "8M", "--", "sleep", "100"]
    assert re.search(
        r"START_SECONDS of echo\.py ran out: .*sleep does not listen on udp", only_message(*words)
    )


def test_a_program_for_linux_is_not_booted():
    build_squares()
    assert "give --host linux" in only_message("sweep", "--workload", "squares.py", "--", "./squares")


def test_a_file_that_raises_in_a_later_point_leaves_no_plot():
    late = "    import os\n    assert not os.path.exists('farseal-results/results.json')\n    return reply"
    Path("echo.py").write_text(ECHO.replace("    return reply", late))
    with scripted() as url:
        words = [
            "sweep",
            "--workload",
            "echo.py",
            "--target",
            url,
            "--rates",
            "200,300",
            "--duration",
            "100ms",
        ]
        assert only_message(*words).startswith("farseal: echo.py:6: check() raised AssertionError; the reply")


@pytest.mark.parametrize("output", ["--stats squares.py", "--stats cache.py", "--out linked"])
def test_an_output_cannot_replace_the_workload_or_the_programs_input(output):
    Path("linked").mkdir()
    Path("linked/results.csv").hardlink_to("squares.py")
    words = f"sweep --workload squares.py --host linux {output} -- cat cache.py".split()
    assert "is the same file as" in only_message(*words)
    assert all(Path(name).read_text() == text for name, text in PAGE_FILES.items())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give --app, or --workload"),
        ("--app array -- true", "need --workload"),
        ("--app array --workload squares.py -- true", "--app cannot be given with --workload"),
        ("--workload squares.py", "needs a program after `--`, or --target"),
        ("--workload squares.py --host run -- true", "takes --host unikernel or linux, and not run"),
        ("--workload squares.py --size 1G -- true", "sets DATA_BYTES to 67,108,864"),
        ("--workload echo.py -- true", "echo.py does not set PORT"),
    ],
)
def test_options_that_do_not_go_together(words, message):
    Path("echo.py").write_text(ECHO)
    assert message in only_message("sweep", *words.split(), status=2)


def test_an_address_of_another_transport():
    with scripted() as url:
        words = ["load", url, "--workload", "cache.py", "--rate", "1"]
        assert "is 'tcp', which needs a tcp:// address" in only_message(*words, status=2)
