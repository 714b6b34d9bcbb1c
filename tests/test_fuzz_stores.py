import pytest

from fuzzing import fuzz

pytestmark = pytest.mark.long


def test_no_reply_breaks_the_generator(tmp_path):
    key, value = b"k:" + b"0" * 48, b"$16\r\n" + b"v" * 16 + b"\r\n"
    seeds = [
        b"\4\0\1\2\3" + value + b"+OK\r\n+OK\r\n:1\r\n$-1\r\n+OK\r\n",
        b"\1\4*2\r\n" + 2 * (b"$50\r\n%s\r\n" % key) + b"*2\r\n$-1\r\n" + value,
        b"\3\0\1\3VALUE %s 0 16\r\n%s\r\nEND\r\nSTORED\r\nEND\r\nSTORED\r\n" % (key, b"v" * 16),
    ]
    fuzz("store_replies", 6_000, tmp_path, seeds, max_length=1500)
