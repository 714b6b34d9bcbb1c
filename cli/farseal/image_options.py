"""The options that say what goes into an image, for `boot` and `image`."""

from pathlib import Path

import click

from farseal.errors import FarsealError
from farseal.image import Image, starts_like_an_image


def _check_variables(
    _ctx: click.Context, _param: click.Parameter, variables: tuple[str, ...]
) -> tuple[str, ...]:
    for variable in variables:
        if variable.find("=") < 1:
            raise click.BadParameter(f"{variable!r} is not NAME=VALUE")
    return variables


environment_option = click.option(
    "--env",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_check_variables,
    help="Add to the program's environment.",
)
file_option = click.option(
    "--file",
    "files",
    type=click.Path(readable=False),
    metavar="PATH|HOST_PATH:GUEST_PATH",
    multiple=True,
    help="Pack this file or folder too. A relative path goes under /, where the program starts. Repeatable.",
)
image_argument = click.argument(
    "image_file", metavar="IMAGE", type=click.Path(path_type=Path), required=False
)
USAGE = "[OPTIONS] (IMAGE | -- PROGRAM ARGS...)"


def image_of(
    image_file: Path | None, program: list[str], env: tuple[str, ...], files: tuple[str, ...]
) -> Image:
    if len(program) == 1 and not image_file and starts_like_an_image(program[0]):
        image_file, program = Path(program[0]), []
    if bool(image_file) == bool(program):
        raise click.UsageError("give either an image, or a program after `--`")
    if image_file and env:
        raise click.UsageError("an image has its own environment; give --env when you pack its program")
    if image_file and image_file.is_char_device():
        raise FarsealError(f"{image_file} is a device, and not a Farseal image")
    return Image.load(image_file).with_files(files) if image_file else Image.of_program(program, env, files)
