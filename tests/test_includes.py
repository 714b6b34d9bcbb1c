"""The check that `make lint` makes of the direction of includes."""

import itertools

import pytest

from check_includes import LAYERS, violations


@pytest.mark.parametrize(
    ("path", "header", "is_allowed"),
    [
        ("adios/a.cc", "base/b.h", True),
        ("dilos/a.cc", "fabric/queue_pair.h", True),
        ("tests/a.cc", "linux/b.h", True),
        ("dilos/a.cc", "adios/b.h", False),
        ("dilos/a.cc", "base/posix/b.h", False),
        ("fabric/a.cc", "secure_path/b.h", False),
        ("linux/a.cc", "extensions/handoff/b.h", False),
        ("crypto/gcrypt/a.cc", "base/posix/b.h", True),
        ("unikernel/a.cc", "linux/b.h", False),
        ("fabric/a.cc", "memnode/b.h", False),
        ("apps/a.cc", "dilos/b.h", False),
        ("unikernel/a.cc", "base/posix/socket.h", False),
        ("linux/a.cc", "tests/b.h", False),
    ],
)
@pytest.mark.parametrize("spelling", ['"{}"', "<{}>", '"../{}"'])
def test_an_include_must_point_down(path, header, is_allowed, spelling):
    sources = {path: f"#include <array>\n\n#include {spelling.format(header)}\n", header: ""}
    assert [found.split(": ")[0] for found in violations(sources)] == ([] if is_allowed else [f"{path}:3"])


def test_a_new_folder_needs_a_layer():
    assert list(violations({"new/a.cc": ""})) == ["new/a.cc: it is in no layer"]


def test_the_core_cannot_reach_linux_through_another_header():
    chain = ["secure_path/a.cc", "fabric/blocks/b.h", "fabric/c.h", "base/posix/d.h"]
    sources = {path: f'#include "{header}"' for path, header in itertools.pairwise(chain)} | {chain[-1]: ""}
    assert [found.split(": ")[0] for found in violations(sources)] == ["secure_path/a.cc:1"]


@pytest.mark.parametrize("path", ["unikernel/hosted/a.cc", "fabric/cluster/a.cc"])
@pytest.mark.parametrize(
    ("header", "is_provided"), [("base/posix/socket.h", True), ("base/posix/raw_syscall.h", False)]
)
def test_the_kernels_hosted_code_reaches_only_what_the_kernel_provides(path, header, is_provided):
    sources = {path: '#include "fabric/b.h"', "fabric/b.h": f'#include "{header}"', header: ""}
    assert [found.split(": ")[0] for found in violations(sources)] == ([] if is_provided else [f"{path}:1"])


def test_each_layer_includes_only_those_before_it():
    order = list(LAYERS)
    assert all(order.index(other) < order.index(one) for one in order for other in LAYERS[one].split())
