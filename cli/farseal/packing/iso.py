"""Makes an ISO that GRUB boots under BIOS and UEFI, from a CD or a disk.

grub-mkrescue would do, but it puts the time and random serial numbers into what it makes.
"""

import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from farseal import child
from farseal.errors import FarsealError
from farseal.image import Image, kernel
from farseal.packing.times import source_date

GRUB_FOLDER = Path("/usr/lib/grub")
# GRUB's --unit would count only the ports that the BIOS has found.
SERIAL_PORTS = {"com1": 0x3F8, "com2": 0x2F8, "com3": 0x3E8, "com4": 0x2E8}

_TOOLS = {"grub-mkimage": "grub-common", "xorriso": "xorriso", "mformat": "mtools", "mcopy": "mtools"}
_PLATFORMS = {"i386-pc": "grub-pc-bin", "x86_64-efi": "grub-efi-amd64-bin"}
_MODULES = ("normal", "iso9660", "part_gpt", "part_msdos", "search", "serial", "terminal", "multiboot2")
_EARLIEST_DATE = 315532800  # FAT's time starts in 1980
_EFI_PARTITION_KIB = 1440
_COMMAND_LINE_BYTES = 2048  # as in unikernel/machine/multiboot.h

_MENU = """\
if serial --port={port:#x} --speed=115200; then
  terminal_input --append serial
  terminal_output --append serial
fi
set timeout=1
menuentry Farseal {{
  multiboot2 /boot/farseal-kernel {options}
  module2 --nounzip /boot/payload
}}
"""


def check_tools() -> None:
    missing = [package for tool, package in _TOOLS.items() if not shutil.which(tool)]
    missing += [package for name, package in _PLATFORMS.items() if not (GRUB_FOLDER / name).is_dir()]
    if missing:
        packages = " ".join(dict.fromkeys(missing))
        raise FarsealError(f"--iso needs GRUB, xorriso and mtools. On Debian and Ubuntu, install {packages}")


def write(image: Image, options: Sequence[str], output: BinaryIO, console: str | None = None) -> None:
    """`options` are the words of the kernel's command line, which go into GRUB's menu unquoted.

    `console` is the serial port of both GRUB and the kernel.
    """
    line = " ".join([*options, f"console={console}"] if console else options)
    if len(line) > _COMMAND_LINE_BYTES:
        raise FarsealError(
            f"the kernel's command line can have {_COMMAND_LINE_BYTES} bytes, and these options take"
            f" {len(line)}; name fewer memory nodes"
        )
    check_tools()
    date = max(source_date() or 0, _EARLIEST_DATE)
    with tempfile.TemporaryDirectory(prefix="farseal-iso-") as folder:
        work = Path(folder)
        boot = work / "root/boot"
        (boot / "grub").mkdir(parents=True)
        pieces = image.payload_pieces()
        menu = _MENU.format(port=SERIAL_PORTS[console or "com1"], options=line).encode()
        (boot / "grub/grub.cfg").write_bytes(menu)
        (boot / "farseal-kernel").write_bytes(code := kernel())
        with (boot / "payload").open("wb") as file:
            file.writelines(pieces)

        # GRUB finds its disk by searching for a file of this name, since other disks may hold other images.
        # Hashing the payload's first piece is enough, since that piece holds the payload's checksum.
        identity = hashlib.sha256(code + menu + pieces[0]).hexdigest()[:32]
        (boot / identity).touch()
        (work / "early.cfg").write_text(
            f"search --no-floppy --file --set=root /boot/{identity}\nset prefix=($root)/boot/grub\n"
        )
        _make_loaders(work, date)
        _make_iso(work, date, identity)
        with (work / "farseal.iso").open("rb") as made:
            shutil.copyfileobj(made, output)


def _make_loaders(work: Path, date: int) -> None:
    (work / "EFI/BOOT").mkdir(parents=True)
    for platform, kind, file, more in (
        ("i386-pc", "i386-pc-eltorito", "root/boot/grub/bios.img", "biosdisk"),
        ("x86_64-efi", "x86_64-efi", "EFI/BOOT/BOOTX64.EFI", "efi_gop"),
    ):
        paths = ("-d", GRUB_FOLDER / platform, "-p", "/boot/grub", "-c", "early.cfg", "-o", file)
        _run(work, date, "grub-mkimage", "-O", kind, *paths, *_MODULES, more)
    for name in ("EFI/BOOT/BOOTX64.EFI", "EFI/BOOT", "EFI"):
        os.utime(work / name, (date, date))
    _run(work, date, "mformat", "-i", "efi.img", "-C", "-f", _EFI_PARTITION_KIB, "-N", "0", "::")
    _run(work, date, "mcopy", "-i", "efi.img", "-s", "-m", "EFI", "::")


def _make_iso(work: Path, date: int, identity: str) -> None:
    stamp = time.strftime("%Y%m%d%H%M%S00", time.gmtime(date))
    _run(
        work,
        date,
        *("xorriso", "-no_rc", "-report_about", "SORRY", "-as", "mkisofs", "-o", "farseal.iso"),
        *("-V", "FARSEAL", "-r", "--set_all_file_dates", stamp, "--gpt_disk_guid", identity),
        *("--grub2-mbr", GRUB_FOLDER / "i386-pc/boot_hybrid.img", "-partition_offset", "16"),
        *("-append_partition", "2", "0xef", "efi.img", "-appended_part_as_gpt", "--mbr-force-bootable"),
        *("-c", "boot/grub/catalog", "-b", "boot/grub/bios.img", "-no-emul-boot", "-boot-load-size", "4"),
        *("-boot-info-table", "--grub2-boot-info", "-eltorito-alt-boot"),
        *("-e", "--interval:appended_partition_2:all::", "-no-emul-boot", "root"),
    )


def _run(work: Path, date: int, *argv: object) -> None:
    result = child.run(
        [str(word) for word in argv],
        cwd=work,
        env={**os.environ, "SOURCE_DATE_EPOCH": str(date), "TZ": "UTC"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    if result.returncode != 0:
        raise FarsealError(f"{argv[0]} failed: {result.stderr.decode(errors='replace').strip()}")
