"""`farseal boot` and `farseal image`"""

import sys
from dataclasses import fields
from pathlib import Path

import click
from click.core import ParameterSource

from farseal import guest_signals
from farseal.accelerator import accel_option
from farseal.guest import Hardware
from farseal.guest_network import Addressing
from farseal.guest_options import PORT, addressing_options, as_usage_error, cpus_option, hardware_options
from farseal.image import Image, starts_like_an_image
from farseal.node import ComputeNode
from farseal.output_file import replacing
from farseal.packing.packer import find_program
from farseal.paging import HOST_ONLY, PagingFlags, paging_options
from farseal.units import MIB

DEFAULT_LOCAL_BYTES = 256 * MIB

_ISO_OPTIONS = {*(field.name for field in (*fields(PagingFlags), *fields(Addressing))), "cpus", "listen"}


class TakesProgram(click.Command):
    """Gives the words after `--` to the command as `program`; click alone would not say where they began."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["program"] = args[split + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [self.options_metavar or ""]


def _check_variables(
    _ctx: click.Context, _param: click.Parameter, variables: tuple[str, ...]
) -> tuple[str, ...]:
    for variable in variables:
        if variable.find("=") < 1:
            raise click.BadParameter(f"{variable!r} is not NAME=VALUE")
    return variables


_environment_option = click.option(
    "--env",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_check_variables,
    help="Add to the program's environment.",
)
_file_option = click.option(
    "--file",
    "files",
    metavar="PATH|HOST_PATH:GUEST_PATH",
    multiple=True,
    help="Pack this file or folder too. A relative path goes under /, where the program starts. Repeatable.",
)
_image_argument = click.argument(
    "image_file", metavar="IMAGE", type=click.Path(path_type=Path), required=False
)
_USAGE = "[OPTIONS] (IMAGE | -- PROGRAM ARGS...)"


def _image_of(
    image_file: Path | None, program: list[str], env: tuple[str, ...], files: tuple[str, ...]
) -> Image:
    if len(program) == 1 and not image_file and starts_like_an_image(program[0]):
        image_file, program = Path(program[0]), []
    if bool(image_file) == bool(program):
        raise click.UsageError("give either an image, or a program after `--`")
    if image_file and env:
        raise click.UsageError("an image has its own environment; give --env when you pack its program")
    return Image.load(image_file).with_files(files) if image_file else Image.of_program(program, env, files)


@click.command(cls=TakesProgram, options_metavar=_USAGE)
@_environment_option
@_file_option
@hardware_options
@accel_option
@paging_options()
@_image_argument
def boot(
    paging: PagingFlags,
    env: tuple[str, ...],
    accel: str | None,
    image_file: Path | None,
    program: list[str],
    files: tuple[str, ...],
    hardware: Hardware,
) -> None:
    """Run an image, or a Linux program, in the unikernel.

    Its memory is far, and --local is 256M unless given. The standard streams and the exit status are the
    program's, and it gets our signals; a second SIGINT or SIGTERM ends it at once.

    \b
    Examples:
      farseal boot --local 16M --file big.txt -- sort big.txt
      farseal boot --forward tcp:6379:6379 -- redis-server --protected-mode no
    """
    with as_usage_error():
        hardware.cpus_for(paging.workers)
    packed = _image_of(image_file, program, env, files)
    (settings,) = paging.combinations(DEFAULT_LOCAL_BYTES)
    node = ComputeNode("unikernel", packed, settings, streams=(0, 1, 2), accelerator=accel, hardware=hardware)
    with node, guest_signals.passed_on(node):
        if hardware.gdb_port:
            from farseal.debugging import gdb_command

            command = gdb_command(
                hardware.gdb_port, packed.program, find_program(program[0]) if program else None
            )
            click.echo(f"farseal: the guest is paused; attach with\n  {command}", err=True)
        status = node.wait()
    sys.exit(status)


@click.command(cls=TakesProgram, options_metavar=_USAGE)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The image."
)
@_environment_option
@_file_option
@click.option("--iso", is_flag=True, help="Make an ISO for BIOS and UEFI. The options below are for it.")
@cpus_option("all")
@addressing_options
@click.option(
    "--listen", type=PORT, metavar="PORT", help="Where array, rocksdb and faiss answer UDP.  [default: 7000]"
)
@paging_options()
@_image_argument
def image(
    output: Path,
    env: tuple[str, ...],
    program: list[str],
    files: tuple[str, ...],
    iso: bool,
    cpus: int | None,
    addressing: Addressing,
    listen: int | None,
    paging: PagingFlags,
    image_file: Path | None,
) -> None:
    """Pack the kernel, a program and its libraries into an image.

    An ISO boots a machine of its own, which pages over its NIC to one --memnode at tcp://IPV4:PORT.

    \b
    Examples:
      farseal image -o hello.img -- busybox echo hello
      farseal image -o hello.iso --iso --memnode tcp://192.0.2.7:7100 --credential hello.cred hello.img
    """
    source = click.get_current_context().get_parameter_source
    given = sorted(name for name in _ISO_OPTIONS if source(name) != ParameterSource.DEFAULT)
    if not iso:
        if given:
            option = f"--{given[0].replace('_', '-')}"
            raise click.UsageError(f"{option} needs --iso; other images get theirs from `farseal boot`")
        pieces = _image_of(image_file, program, env, files).pieces()
        with replacing(output) as file:
            file.writelines(pieces)
        return

    from farseal import bare_metal
    from farseal.iso import write

    with as_usage_error():
        Hardware(cpus).cpus_for(paging.workers)
    words = bare_metal.paging_words(paging, given) + addressing.kernel_options()
    words += [f"{name}={value}" for name, value in (("cpus", cpus), ("listen", listen)) if value]
    packed = _image_of(image_file, program, env, files)
    with replacing(output, private=bool(paging.credential)) as file:
        write(packed, words, file)
    if paging.credential:
        click.echo(f"farseal: {output} holds the tenant's secret, so only you may read it", err=True)


# `image` takes these only to say why an ISO cannot have them.
for _option in image.params:
    if isinstance(_option, click.Option) and _option.name in HOST_ONLY:
        _option.hidden = True
