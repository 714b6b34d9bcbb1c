"""A gateway's file is read as people save it, or refused with the place and the cause."""

import contextlib
import ipaddress
import stat
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from farseal import native
from farseal.errors import FarsealError
from farseal.gateway import config, key_record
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
    ("old", "new", "place", "cause"),
    [
        ("format = 1", "format = 2", "format", "reads only `format = 1`"),
        ("format = 1", 'format = "1"', "format", "without quotes"),
        ("format = 1", "", "", "must start with `format = 1`"),
        ('"paris"', "paris", 2, "not TOML"),
        ('"paris"', '"two words"', "name", "a site's name"),
        ('"paris"', '"oslo"', "peers.oslo", "own name"),
        ("name", "Name", "Name", "did you mean `name`?"),
        ('"paris"', '"paris "', "name", "a site's name"),
        ("interface", "interfase", "interfase", "did you mean `interface`?"),
        ('"wan0"', "0", "interface", "text in quotes"),
        ('"wan0"', '"wan0"\nblocks = 3', "blocks", "one of 1, 2, 4, 8"),
        ('"wan0"', '"wan0"\nrounds = true', "rounds", "a whole number"),
        ('"wan0"', '"wan0"\nport = 4791', "port", "not RoCE's"),
        ("tcp:7100-7101", "tcp://node:7100", "protect, item 2", '"tcp:PORT"'),
        ("7100-7101", "7100-70000", "protect, item 2", "1 to 65535"),
        ("tcp:7100", "udp:4000", "protect, item 2", "own `port`"),
        ("10.2.0.0/16", "10.2.0.1/16", "peers.berlin.networks, item 1", "write 10.2.0.0/16 or 10.2.0.1"),
        ("fd00:2::/64", "berlin.example", "peers.berlin.networks, item 2", "not a network"),
        ("10.3.0.7", KEY, "peers.oslo.networks, item 1", "not a network"),
        ("10.3.0.7", "::ffff:10.3.0.0/112", "peers.oslo.networks, item 1", "write it as IPv4"),
        ("send_key = 8", f"send_key = 0x{KEY}", "peers.oslo.send_key", "too long"),
        pytest.param("send_key = 8", f"send_key = {'9' * 5000}", 18, "too long", id="endless-number"),
        ("10.3.0.7", "10.2.0.0/16", "peers.oslo.networks, item 1", "already listed for peer berlin"),
        ('["10.3.0.7"]', "[]", "peers.oslo.networks", "is empty"),
        (f'keys.1 = "{KEY}"', "", "peers.berlin", "peer berlin has no `keys`"),
        ("keys.1", "keys.65536", "peers.berlin.keys.65536", "from 1 to 65535"),
        (f'"{KEY}"', f'"{KEY[:-1]}"', "peers.berlin.keys.1", "32 hex digits"),
        (f'keys.1 = "{KEY}"', f"{KEY} = 1", "peers.berlin....", "unknown setting"),
        pytest.param(
            "send_key = 8", f"send_key = 0x{'f' * 5000}", "peers.oslo.send_key", "too long", id="hex"
        ),
        ('"wan0"', '"wan0"\nmode = "ecb"', "mode", 'a mode is "gcm", or "ctr"'),
        ('"wan0"', '"wan0"\nmode = 1', "mode", "text in quotes"),
        ('"wan0"', '"wan0"\naccept = ["ctr"]', "accept", "must include the `mode`"),
        ("send_key = 8", 'send_key = 8\naccept = ["gcm", "none"]', "peers.oslo.accept, item 2", "a mode is"),
        ("peers.berlin", 'peers."ber lin"', 'peers."ber lin"', "a site's name"),
        ("send_key = 8", "", "peers.oslo", "`send_key` must say which"),
        ("send_key = 8", "send_key = 9", "peers.oslo.send_key", "no key 9"),
        ("send_key = 8", 'send_key = 8\nprotect = ["all"]', "peers.oslo.protect", "unknown setting"),
        ("\n8 =", "\n07 =", "peers.oslo.keys.07", "given twice"),
        ("\n8 =", "\n7 =", 21, "not TOML"),
        ("[peers.oslo]", "[peers.berlin]", 16, "not TOML"),
        (GOOD[GOOD.index("[peers") :], "", "", "no peer"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(file, old, new, place, cause):
    file.write_text(GOOD.replace(old, new, 1))
    with pytest.raises(FarsealError) as refusal:
        config.read(file)
    start = f", line {place}: " if isinstance(place, int) else f": {place}: " if place else ": the file "
    assert str(refusal.value).startswith(f"{file}{start}")
    assert cause in str(refusal.value)
    assert KEY[:16] not in str(refusal.value).lower()


@pytest.mark.parametrize(
    ("top", "oslo", "expected"),
    [
        ("", "", ["gcm: gcm", "gcm: gcm"]),
        ("", 'mode = "SM4-CTR"', ["gcm: gcm", "ctr: ctr"]),
        ('mode = "ctr"\naccept = ["ctr", "gcm"]', "", ["ctr: ctr gcm", "ctr: ctr gcm"]),
        ('accept = ["ctr", "gcm"]', 'mode = "gcm"', ["gcm: ctr gcm", "gcm: gcm"]),
    ],
)
def test_a_peer_has_gcm_alone_unless_the_file_names_ctr(file, top, oslo, expected):
    file.write_text(f"{top}\n{GOOD}".replace("send_key = 8", f"send_key = 8\n{oslo}"))
    assert [f"{peer.mode}: {' '.join(sorted(peer.accept))}" for peer in config.read(file).peers] == expected


@pytest.mark.timeout(60)  # each would take hours if its cost grew with the square of its size
@pytest.mark.parametrize(
    ("start", "piece", "end", "cause"),
    [
        ("x = '''", "line\n", "'''", "x: unknown setting"),
        ("x", ".a", " = 1", "line 1: too many dots"),
        ("[x", ' . "a"', "]", "line 1: too many dots"),
        ("x = {a", ".'='", " = 1}", "line 1: too many dots"),
        ("x = ", '"\\', "", "not TOML"),
        ("x = ", "[", "", "nested too deeply"),
        ("", "x", " = 1", "unknown setting"),
    ],
)
def test_a_large_bad_file_gets_a_short_answer(file, start, piece, end, cause):
    file.write_text(f"{start}{piece * 200_000}{end}\n{GOOD}")
    with pytest.raises(FarsealError, match=cause) as refusal:
        config.read(file)
    assert len(str(refusal.value)) < 500 + len(str(file))


def test_dots_in_strings_and_comments_are_no_keys(file):
    name, dots = ".".join("a" * 30), "." * 50
    file.write_text(
        f"# it's {dots}\n" + GOOD.replace('"paris"', f"'''{name}'''").replace("berlin", f'"b.{name}"')
    )
    read = config.read(file)
    assert (read.name, read.peers[0].name) == (name, f"b.{name}")


def test_a_key_never_goes_to_a_file_that_others_can_read(file):
    file.chmod(0o666)
    with file.open("a") as output:
        subprocess.run([native.built("bin/farseal"), "gateway", "key"], stdout=output, check=True)
    assert (stat.S_IMODE(file.stat().st_mode), len(file.read_text())) == (0o600, 33)


def test_the_record_calls_a_key_new_only_once(tmp_path):
    record, (first, second, third) = tmp_path / "new/keys", (bytes([n] * 16) for n in range(3))
    assert key_record.add(record, [first]) == {first}
    assert stat.S_IMODE(record.stat().st_mode) == 0o600
    record.chmod(0o644)
    with record.open("a") as torn:
        torn.write("0202")
    assert key_record.add(record, [first, second]) == {second}
    assert key_record.add(record, [first, second, third]) == {third}
    assert stat.S_IMODE(record.stat().st_mode) == 0o600


def test_without_a_record_no_key_is_new_and_no_other_file_changes(file):
    file.write_text(GOOD)
    (link := file.with_name("link")).symlink_to(file.with_name("absent"))
    for record in (file, link, file / "keys", file.parent):
        assert key_record.add(record, [bytes(16)]) == set()
    assert (file.read_text(), link.exists()) == (GOOD, False)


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
    file.write_text(f'accept = ["ctr", "gcm"]\n{GOOD}')
    warnings = run_farseal("gateway", "check", file).stderr
    assert b"every user can read the keys" in warnings
    assert b'accepts "ctr" from 2 peers' in warnings


def test_exit_statuses(file):
    missing = run_farseal("gateway", "attach", file.with_name("absent"))
    assert (missing.returncode, missing.stderr[:20]) == (1, b"farseal: cannot read")
    assert run_farseal("gateway", "attach").returncode == 2
