"""`farseal tenant` adds to a tenants file however it was saved."""

import re
from pathlib import Path

import pytest

from farseal.errors import FarsealError
from farseal.memnode.daemon import tenant_names
from farseal.memnode.tenants import add_tenant

FIRST = f"  Format 1\n\nAlice\t{'AB' * 16}  8G "


@pytest.mark.parametrize("is_ended", [True, False])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), *(("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be"))]
)
def test_the_new_line_is_saved_as_the_others_are(tmp_path, mark, encoding, newline, is_ended):
    tenants, credential = tmp_path / "tenants", tmp_path / "credential"
    tenants.write_bytes((mark + FIRST + "\n" * is_ended).replace("\n", newline).encode(encoding))
    add_tenant(" bob ", 4096, tenants, credential)
    secret = re.fullmatch(r"format 1\nbob ([0-9a-f]{32})\n", credential.read_text())[1]
    assert tenants.read_bytes().decode(encoding) == f"{mark}{FIRST}\nbob {secret} 4096\n".replace(
        "\n", newline
    )
    assert tenant_names(tenants, tenants.read_bytes()) == ["alice", "bob"]


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        (FIRST, "ALICE", "alice is listed twice"),
        (FIRST, "a/b", "not a name"),
        (FIRST.replace("8G", "lots"), "bob", "line 3: a quota is a size"),
        pytest.param(f"{FIRST}#".ljust((1 << 20) - 10), "bob", "can have 1 MiB", id="nearly full"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, text, name, cause):
    (tenants := tmp_path / "tenants").write_text(text)
    with pytest.raises(FarsealError, match=cause):
        add_tenant(name, None, tenants, tmp_path / "credential")
    assert (list(tmp_path.iterdir()), tenants.read_text()) == ([tenants], text)


def test_an_endless_file_or_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(FarsealError, match="not a regular file"):
        add_tenant("bob", None, Path("/dev/zero"), tmp_path / "credential")
    with pytest.raises(FarsealError, match="there is no folder"):
        add_tenant("bob", None, tmp_path / "tenants", tmp_path / "absent/credential")
    assert not list(tmp_path.iterdir())
