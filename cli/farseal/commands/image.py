"""`farseal image`"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import BinaryIO

import click
from click.core import ParameterSource

from farseal.command_line.options import FILE, TakesProgram, as_usage_error
from farseal.command_line.paging_options import given_paging_options, paging_options
from farseal.files import scratch
from farseal.files.output_file import replacing
from farseal.files.overwrites import refuse_overwrites
from farseal.guests.network import Addressing
from farseal.guests.options import PORT, addressing_options, cpus_option, refused_share_option
from farseal.guests.qemu import Hardware
from farseal.image import Image, kernel_file
from farseal.packing.iso import SERIAL_PORTS, write
from farseal.packing.options import (
    USAGE,
    cwd_option,
    environment_option,
    file_option,
    image_argument,
    image_of,
)
from farseal.packing.privacy import first_secret
from farseal.paging import Paging
from farseal_loadgen.progress import stage

_MACHINE_OPTIONS = (*(field.name for field in fields(Addressing)), "mac", "cpus", "listen", "console")


def _parse_mac(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    if not re.fullmatch(r"[0-9a-f]{2}([:-][0-9a-f]{2}){5}", text.lower()):
        raise click.BadParameter(f"{text!r} is not an address such as 52:54:00:12:34:56")
    return text.lower().replace("-", ":")


@contextlib.contextmanager
def _writing(output: Path, packed: Image, has_credential: bool = False) -> Iterator[BinaryIO]:
    refuse_overwrites(inputs=[*packed.sources, kernel_file()])
    secret = (
        "the tenant's secret"
        if has_credential
        else first_secret(packed.environment, packed.files, packed.sources)
    )
    with replacing(output, private=bool(secret)) as file:
        yield file
    if secret and output.is_file():
        click.echo(f"farseal: {output} holds {secret}, so only you may read it", err=True)


@click.command(cls=TakesProgram, options_metavar=USAGE)
@click.option("-o", "--output", type=FILE, required=True, help="The image.")
@environment_option
@file_option
@cwd_option
@refused_share_option
@click.option("--iso", is_flag=True, help="Make an ISO for BIOS and UEFI. The options below are for it.")
@cpus_option("all")
@addressing_options
@click.option(
    "--mac",
    callback=_parse_mac,
    metavar="ADDRESS",
    help="The Ethernet address of the port to use.  [default: the first port with a link]",
)
@click.option(
    "--listen", type=PORT, metavar="PORT", help="Where array, rocksdb and faiss answer UDP.  [default: 7000]"
)
@click.option(
    "--console",
    type=click.Choice(list(SERIAL_PORTS), case_sensitive=False),
    help="The serial port of GRUB, the kernel and the program.  [default: com1]",
)
@paging_options("iso", local_default="half of the free RAM", records_if=lambda arguments: arguments["iso"])
@image_argument
def image(
    output: Path,
    env: tuple[str, ...],
    program: list[str],
    files: tuple[str, ...],
    cwd: str | None,
    iso: bool,
    cpus: int | None,
    addressing: Addressing,
    mac: str | None,
    listen: int | None,
    console: str | None,
    paging: Paging,
    image_file: Path | None,
) -> None:
    """Pack the kernel, a program and its libraries into an image.

    An ISO boots a machine of its own, which pages over its NIC to each --memnode, at tcp://IPV4:PORT or
    rdma://IPV4:PORT.

    \b
    Examples:
      farseal image -o hello.img -- busybox echo hello
      farseal image -o hello.iso --iso --memnode tcp://192.0.2.7:7100 --credential hello.cred hello.img
    """
    if not iso:
        context = click.get_current_context()
        source = context.get_parameter_source
        given = [f"--{name}" for name in _MACHINE_OPTIONS if source(name) != ParameterSource.DEFAULT]
        if given := given + given_paging_options(context):
            raise click.UsageError(f"{given[0]} needs --iso; other images get theirs from `farseal boot`")
        with stage("packing the image"):
            packed = image_of(image_file, program, env, files, cwd)
            with _writing(output, packed) as file:
                file.writelines(packed.pieces())
        return

    from farseal.guests import bare_metal

    with as_usage_error():
        Hardware(cpus).cpus_for(paging.workers)
    words = bare_metal.paging_words(paging) + addressing.kernel_options()
    words += [
        f"{name}={value}" for name, value in (("mac", mac), ("cpus", cpus), ("listen", listen)) if value
    ]
    with stage("packing the ISO"), scratch.for_temporary_files():
        packed = image_of(image_file, program, env, files, cwd)
        with _writing(output, packed, bool(paging.credential)) as file:
            write(packed, words, file, console)
