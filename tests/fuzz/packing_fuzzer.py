"""What `farseal image` and `farseal boot` read."""

import contextlib
import glob
import os
import re
import stat
import struct
import types
import zlib

from python_harness import instrumented, main, saved

with instrumented():
    from farseal.errors import FarsealError
    from farseal.image import Image
    from farseal.memnode.daemon import credential_word, tenant_quotas
    from farseal.packing import elf, linker_cache, payload
    from farseal.packing.tree import Tree


def program(data):
    found = elf.check_program(data, "program")
    assert all(os.fsencode(name) + b"\0" in data for name in found.needed)
    elf.has_fixed_address(data)


def image(data):
    """The input is a payload. It gets a right checksum and size, which a fuzzer would never find."""
    data = bytearray(data)
    if len(data) >= 56:
        if data[8] != 1:
            struct.pack_into("<Q", data, 48, len(data))
        struct.pack_into("<I", data, 12, zlib.crc32(data[16:]))
    locator = bytes(32) + payload.MAGIC + struct.pack("<I", 44)
    loaded = Image.load(saved("image", locator + data))
    with contextlib.suppress(FarsealError):
        loaded.check()
    packed = b"".join(loaded.payload_pieces())
    try:
        again = Image.load(saved("image", locator + packed))
    except FarsealError as error:
        raise AssertionError("an image that we wrote is refused") from error
    assert (again.program, again.argv, again.environment) == (loaded.program, loaded.argv, loaded.environment)
    assert b"".join(again.payload_pieces()) == packed


def in_our_folder(pattern):
    """An `include` must not lead to the machine's own files."""
    return glob.glob(pattern) if pattern.startswith("etc/") and ".." not in pattern else []


def linker(data):
    """The input is an ld.so.conf. Its words that look like libraries are packed in its first folder."""
    linker_cache.glob = types.SimpleNamespace(glob=in_our_folder)
    linker_cache.CONFIGURATION = str(saved("etc/ld.so.conf", data))
    folders = linker_cache.system_folders()
    names = {name for name in os.fsdecode(data).split() if re.fullmatch(r"[^/\0]*\.so[^/\0]*", name)}
    tree = Tree()
    for name in names:
        tree.put(payload.Entry(tree.place_for(f"{folders[0]}/{name}"), stat.S_IFREG))
    linker_cache.add_cache(tree, folders)
    if place := tree.file_at("/etc/ld.so.cache"):
        cache = tree.data(place)
        rows = struct.iter_unpack("<4xII12x", cache[48:][: 24 * struct.unpack_from("<I", cache, 20)[0]])
        listed = dict([os.fsdecode(cache[at:].partition(b"\0")[0]) for at in row] for row in rows)
        assert all(listed[name] == os.path.join(folders[0], name) for name in names)


def credential(data):
    path = saved("credential", data)
    name, secret = credential_word(path).split(":")
    assert [name] == list(tenant_quotas(path, data))
    assert re.fullmatch(r"[0-9a-f]{32}", secret)


main(program, image, linker, credential)
