"""The options that say what goes into an image, for `boot` and `image`."""

import os
from pathlib import Path

import click

from farseal.command_line import own_arguments
from farseal.errors import FarsealError
from farseal.image import Image, starts_like_an_image


def _read_variables(_ctx: click.Context, _param: click.Parameter, words: tuple[str, ...]) -> tuple[str, ...]:
    if words:
        own_arguments.hide_values(set(map(os.fsencode, words)))
    for word in words:
        if word.find("=") < 1 and word not in os.environ:
            raise click.BadParameter(f"{word!r} is not NAME=VALUE, or the NAME of a variable that is set")
    return tuple(word if "=" in word else f"{word}={os.environ[word]}" for word in words)


environment_option = click.option(
    "--env",
    metavar="NAME[=VALUE]",
    multiple=True,
    callback=_read_variables,
    help="Add to the program's environment. NAME alone passes on its value here, as suits a secret.",
)
file_option = click.option(
    "--file",
    "files",
    type=click.Path(readable=False),
    metavar="PATH[:PLACE][:scratch]",
    multiple=True,
    help="Pack this file or folder too. A relative path goes under /. The program can change it only with"
    " :scratch, and the change is lost. Repeatable.",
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
