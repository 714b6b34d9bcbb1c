"""`farseal tenant` edits a tenants file however it was saved."""

import os
import re
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from farseal.errors import FarsealError
from farseal.memnode import tenants as editing
from farseal.memnode.daemon import tenant_quotas
from farseal.memnode.tenants import add_tenant, change_tenant, list_tenants, remove_tenant
from farseal.memnode.tenants_text import TenantsText
from helpers import run_farseal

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
    saved = f"{mark}{FIRST}\nbob {secret} 4096\n# end of tenants\n"
    assert tenants.read_bytes().decode(encoding) == saved.replace("\n", newline)
    assert list(tenant_quotas(tenants, tenants.read_bytes())) == ["alice", "bob"]


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        (FIRST, "ALICE", "alice is listed twice"),
        (FIRST, "a/b", "not a name"),
        (FIRST, f"bob {'ab' * 16}", r"'bob \.\.\.' is not a name"),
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


@pytest.mark.parametrize(
    ("mark", "encoding", "newline"),
    [
        ("", "utf-8", "\n"),
        ("", "latin-1", "\r"),
        ("\ufeff", "utf-8", "\r\n"),
        ("\ufeff", "utf-16-be", "\r\n"),
    ],
)
def test_an_edit_keeps_every_other_byte(tmp_path, monkeypatch, mark, encoding, newline):
    monkeypatch.setattr(time, "gmtime", lambda: (2030, 1, 2, 3, 4, 5, 0, 0, 0))

    def saved(*lines):
        return (mark + newline.join(lines)).encode(encoding)

    first, bob, last = f"carol {'1' * 32}", f" Bob\xa0{'2' * 32}", f"dave {'3' * 32}"
    (tenants := tmp_path / "tenants").write_bytes(
        saved(first, "# bob, caf\xe9", f"{bob}\t1.5 GiB # team", last)
    )
    change_tenant("BOB", tenants, 4096, None)
    assert tenants.read_bytes() == saved(first, "# bob, caf\xe9", f"{bob}\t4096 # team", last)
    change_tenant("bob", tenants, "", None)
    change_tenant("dave", tenants, 8192, credential := tmp_path / "credential")
    remove_tenant("carol", tenants)
    secret = credential.read_text().split()[-1]
    revoked = "# revoked carol 2030-01-02 03:04:05 UTC"
    assert tenants.read_bytes() == saved(revoked, "# bob, caf\xe9", f"{bob} # team", f"dave {secret} 8192")


def test_a_rotation_keeps_links_modes_and_owners(tmp_path):
    add_tenant("bob", None, *(files := [tmp_path / "tenants", tmp_path / "credential"]))
    before = files[1].read_text()
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for file in files:
        os.chown(file, *owner)
        file.chmod(0o640)
        file.with_suffix(".link").symlink_to(file)
    change_tenant("bob", tmp_path / "tenants.link", None, tmp_path / "credential.link")
    assert before != files[1].read_text()
    assert files[1].read_text().split()[-1] in files[0].read_text().split()
    assert {(stat.S_IMODE((s := file.stat()).st_mode), s.st_uid, s.st_gid) for file in files} == {
        (0o640, *owner)
    }
    assert len(list(tmp_path.iterdir())) == 4


def test_a_group_that_we_are_not_in_keeps_its_file(tmp_path, monkeypatch):
    add_tenant("bob", None, tenants := tmp_path / "tenants", tmp_path / "credential")
    if os.geteuid() == 0:
        os.chown(tenants, 1234, 5678)
    before = tenants.stat()
    monkeypatch.setattr(os, "geteuid", lambda: before.st_uid)
    monkeypatch.setattr(os, "getegid", lambda: before.st_gid + 1)
    monkeypatch.setattr(os, "getgroups", list)
    change_tenant("bob", tenants, 4096, None)
    assert os.path.samestat(tenants.stat(), before)
    assert list_tenants(tenants) == {"bob": 4096}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_no_cut_of_an_edited_file_passes_for_whole(tmp_path, encoding):
    for name in ("alice", "bob", "carol"):
        add_tenant(name, 8192, tenants := tmp_path / "tenants", tmp_path / name)
    in_force = TenantsText(tenants.read_bytes())
    change_tenant("carol", tenants, 1 << 30, None)
    edited = tenants.read_text()
    for length in range(edited.index("\n# end") + 1):
        assert TenantsText(edited[:length].encode(encoding)).is_cut_from(in_force), edited[:length]
    for whole in (edited.rstrip().upper(), re.sub("carol.*\n", "", edited), edited.partition("# end")[0]):
        assert not TenantsText(whole.encode(encoding)).is_cut_from(in_force)


@pytest.mark.parametrize("credential", ["present", "new"])
def test_a_failure_between_the_two_files_leaves_both_as_they_were(tmp_path, monkeypatch, credential):
    add_tenant("bob", None, tenants := tmp_path / "tenants", tmp_path / "present")
    before, replacing = {file: file.read_bytes() for file in tmp_path.iterdir()}, editing.replacing

    def on_a_full_disk(path):
        if path == tenants:
            raise FarsealError("No space left on device")
        return replacing(path)

    monkeypatch.setattr(editing, "replacing", on_a_full_disk)
    with pytest.raises(FarsealError, match="No space"):
        change_tenant("bob", tenants, None, tmp_path / credential)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_edits_at_once_lose_nothing(tmp_path):
    def edit(number):
        add_tenant(f"t{number}", None, tmp_path / "tenants", tmp_path / f"{number}.cred")
        change_tenant(f"t{number}", tmp_path / "tenants", number << 20, None)
        if number % 2:
            remove_tenant(f"t{number}", tmp_path / "tenants")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(edit, range(24)))
    assert list_tenants(tmp_path / "tenants") == {f"t{number}": number << 20 for number in range(0, 24, 2)}


def test_the_command_tells_a_tenant_named_remove_from_a_removal(tmp_path):
    def tenant(words, status=0):
        result = run_farseal("tenant", *words.split(), cwd=tmp_path)
        assert result.returncode == status, result.stderr
        return (result.stderr if status else result.stdout).decode()

    tenant("remove --tenants t --credential a --quota 1G")
    tenant("--tenants t --credential=b list")
    assert tenant("list --tenants t") == "remove  1 GiB\nlist    no quota\n"
    assert "another tenant's" in tenant("change list --new-secret --credential a --tenants t", 1)
    assert "has no tenant bob" in tenant("remove bob --tenants t", 1)
    assert "give a unit" in tenant("change list --quota 500 --tenants t", 2)
    tenant("remove remove --tenants t")
    remove_tenant("list", tmp_path / "t")
    assert (tmp_path / "t").read_text().endswith(" UTC\nno tenants\n# end of tenants\n")
    tenant("add add --tenants t --credential c")
    assert "no tenants" not in (tmp_path / "t").read_text()
