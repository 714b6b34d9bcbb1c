"""A gateway's file is read as people save it, or refused with its line and cause."""

import contextlib
import ipaddress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from farseal.errors import FarsealError
from farseal.gateway import config
from helpers import run_farseal

KEY = "00112233445566778899aabbccddeeff"
GOOD = f"""\
format = 1
name = "paris"
interface = "wan0"
protect = [
  "roce",
  "tcp:7100-7101",
]

[peers.berlin]
networks = [
  "10.2.0.0/16",  # the lab
  "fd00:2::/64",
]
keys.1 = "{KEY}"

[peers.oslo]
networks = ["10.3.0.7"]
send_key = 8
[peers.oslo.keys]
7 = "{KEY[::-1]}"
8 = "{KEY.upper()}"
"""


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "site.toml").touch(0o600)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \t\n \N{NO-BREAK SPACE}"])
def test_a_good_file(file, encoding, newline):
    file.write_bytes(GOOD.replace("\n", newline).encode(encoding))
    read = config.read(file)
    berlin, oslo = read.peers
    assert (read.name, read.interface) == ("paris", "wan0")
    assert read.protect == [config.ROCE, config.Rule("tcp", range(7100, 7102))]
    assert (berlin.send_key, berlin.secrets) == (1, {1: bytes.fromhex(KEY)})
    assert (oslo.send_key, oslo.networks) == (8, [ipaddress.ip_network("10.3.0.7/32")])


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("format = 1", "format = 2", 1, "reads `format = 1`"),
        ("format = 1", 'format = "1"', 1, "without quotes"),
        ("format = 1", "", 1, "must start with `format = 1`"),
        ('"paris"', "paris", 2, "not TOML"),
        ('"paris"', '"two words"', 2, "a site's name"),
        ('"paris"', '"oslo"', 16, "own name"),
        ("name", "Name", 2, "did you mean `name`?"),
        ('"paris"', '"paris "', 2, "a site's name"),
        ("interface", "interfase", 3, "did you mean `interface`?"),
        ('"wan0"', "0", 3, "text in quotes"),
        ('"wan0"', '"wan0"\nblocks = 3', 4, "one of 1, 2, 4, 8"),
        ('"wan0"', '"wan0"\nrounds = true', 4, "a whole number"),
        ('"wan0"', '"wan0"\nport = 4791', 4, "not RoCE's"),
        ("tcp:7100-7101", "tcp://node:7100", 6, '"tcp:PORT"'),
        ("7100-7101", "7100-70000", 6, "1 to 65535"),
        ("tcp:7100", "udp:4000", 6, "own `port`"),
        ("10.2.0.0/16", "10.2.0.1/16", 11, "write 10.2.0.0/16 or 10.2.0.1"),
        ("fd00:2::/64", "berlin.example", 12, "not a network"),
        ("10.3.0.7", KEY, 17, "not a network"),
        ("10.3.0.7", "::ffff:10.3.0.0/112", 17, "write it as IPv4"),
        ("send_key = 8", f"send_key = 0x{KEY}", 18, "no key ..."),
        pytest.param("send_key = 8", f"send_key = {'9' * 5000}", 18, "too long", id="endless-number"),
        ("10.3.0.7", "10.2.0.0/16", 17, "already listed for peer berlin"),
        ('["10.3.0.7"]', "[]", 17, "is empty"),
        (f'keys.1 = "{KEY}"', "", 9, "peer berlin has no `keys`"),
        ("keys.1", "keys.65536", 14, "from 1 to 65535"),
        (f'"{KEY}"', f'"{KEY[:-1]}"', 14, "32 hex digits"),
        (f'keys.1 = "{KEY}"', f"{KEY} = 1", 14, "unknown setting"),
        ("send_key = 8", "", 16, "`send_key` must say which"),
        ("send_key = 8", "send_key = 9", 18, "no key 9"),
        ("send_key = 8", 'send_key = 8\nprotect = ["all"]', 19, "unknown setting `protect`"),
        ("\n8 =", "\n07 =", 21, "given twice"),
        ("\n8 =", "\n7 =", 21, "not TOML"),
        ("[peers.oslo]", "[peers.berlin]", 16, "not TOML"),
        (GOOD[GOOD.index("[peers") :], "", 1, "no peer"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(file, old, new, line, cause):
    file.write_text(GOOD.replace(old, new, 1))
    with pytest.raises(FarsealError) as refusal:
        config.read(file)
    assert str(refusal.value).startswith(f"{file}, line {line}: ")
    assert cause in str(refusal.value)
    assert KEY[:16] not in str(refusal.value).lower()


@settings(max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([line for line in GOOD.splitlines() if " = " in line]),
    st.sampled_from(
        ["1", "-1", "1.5", "true", '""', '"x"', "[]", "[1]", '[["x"]]', "{}", "{1 = 2}", "2020-01-01"]
    ),
)
def test_no_value_of_the_wrong_kind_crashes_the_reader(file, line, value):
    file.write_text(GOOD.replace(line, f"{line.partition(' = ')[0]} = {value}"))
    with contextlib.suppress(FarsealError):
        assert config.read(file).peers


def test_check_takes_a_new_key_and_warns_of_a_readable_file(file):
    keys = {run_farseal("gateway", "key").stdout.decode().strip() for _ in range(2)}
    assert len(keys) == 2
    file.write_text(GOOD.replace(KEY, keys.pop()))
    done = run_farseal("gateway", "check", file)
    assert done.stdout == b"valid: paris on wan0, protecting roce, tcp:7100-7101 with 2 peers and 3 keys\n"
    assert done.stderr == b""
    file.chmod(0o644)
    assert b"every user can read the keys" in run_farseal("gateway", "check", file).stderr


def test_exit_statuses(file):
    missing = run_farseal("gateway", "attach", file.with_name("absent"))
    assert (missing.returncode, missing.stderr[:20]) == (1, b"farseal: cannot read")
    assert run_farseal("gateway", "attach").returncode == 2
