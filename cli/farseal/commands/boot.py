"""`farseal boot` and `farseal image`"""

import sys
from pathlib import Path

import click

from farseal.errors import FarsealError
from farseal.image import Image
from farseal.node import ComputeNode
from farseal.paging import PagingFlags, paging_options
from farseal.units import MIB

DEFAULT_LOCAL_BYTES = 256 * MIB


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


@click.command(cls=TakesProgram, options_metavar="[OPTIONS] (IMAGE | -- PROGRAM ARGS...)")
@paging_options()
@_environment_option
@click.option(
    "--accel", type=click.Choice(["tcg", "kvm"]), help="By default KVM where it works, else emulation."
)
@click.argument("image_file", metavar="IMAGE", type=click.Path(path_type=Path), required=False)
def boot(
    paging: PagingFlags, env: tuple[str, ...], accel: str | None, image_file: Path | None, program: list[str]
) -> None:
    """Run an image, or a static Linux program, in the unikernel.

    Its anonymous memory is far, and --local is 256M unless given. The standard streams and the exit status
    are the program's.

    \b
    Example:
      farseal boot --local 16M -- busybox sort <big.txt
    """
    if bool(image_file) == bool(program):
        raise click.UsageError("give either an image, or a program after `--`")
    if image_file and env:
        raise click.UsageError("an image has its own environment; give --env to `farseal image`")
    image = Image.load(image_file) if image_file else Image.of_program(program, env)
    (settings,) = paging.combinations(DEFAULT_LOCAL_BYTES)
    with ComputeNode("unikernel", image, settings, streams=(0, 1, 2), accelerator=accel) as node:
        status = node.wait()
    sys.exit(status)


@click.command(cls=TakesProgram, options_metavar="[OPTIONS] -- PROGRAM ARGS...")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The image."
)
@_environment_option
def image(output: Path, env: tuple[str, ...], program: list[str]) -> None:
    """Pack the kernel and a static program into an image.

    \b
    Example:
      farseal image -o hello.img -- busybox echo hello
    """
    if not program:
        raise click.UsageError("give a program after `--`")
    packed = Image.of_program(program, env).pack()
    try:
        output.write_bytes(packed)
    except OSError as error:
        raise FarsealError(f"cannot write {output}: {error.strerror}") from error
