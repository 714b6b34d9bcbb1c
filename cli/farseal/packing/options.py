"""The options that say what goes into an image, for `boot` and `image`."""

import contextlib
import os
import shlex
import stat
from collections.abc import Sequence
from pathlib import Path

import click

from farseal.command_line import own_arguments
from farseal.errors import FarsealError
from farseal.image import Image, starts_like_an_image
from farseal.packing.host_files import Place
from farseal.packing.placing import Placing, in_share
from farseal.packing.tree import Tree, is_reserved

_KERNELS_FOLDERS = ("/tmp", "/var/tmp", "/root", "/etc")  # which every guest has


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
cwd_option = click.option(
    "--cwd",
    type=click.Path(readable=False),
    metavar="PLACE",
    help="The guest's folder in which the program starts. It moves no --file.  [default: /]",
)
image_argument = click.argument(
    "image_file", metavar="IMAGE", type=click.Path(path_type=Path), required=False
)
USAGE = "[OPTIONS] (IMAGE | -- PROGRAM ARGS...)"


def image_of(
    image_file: Path | None,
    program: list[str],
    env: tuple[str, ...],
    files: tuple[str, ...],
    cwd: str | None,
    shares: Sequence[Placing] = (),
) -> Image:
    if len(program) == 1 and not image_file and starts_like_an_image(program[0]):
        image_file, program = Path(program[0]), []
    if bool(image_file) == bool(program):
        raise click.UsageError("give either an image, or a program after `--`")
    if image_file and env:
        raise click.UsageError("an image has its own environment; give --env when you pack its program")
    if image_file and image_file.is_char_device():
        raise FarsealError(f"{image_file} is a device, and not a Farseal image")
    if cwd == "":
        raise click.UsageError("--cwd needs a folder")
    if image_file:
        image = Image.load(image_file).with_files(files)
        image = image.starting_in(cwd) if cwd else image
    else:
        image = Image.of_program(program, env, files, cwd or "", shares)
    if cwd:
        _check_working_folder(cwd, *image.with_folders_for(shares))
    if image.unpacked:
        from farseal.packing import missing

        if options := missing.options_for_named(image.unpacked):
            note = "the configuration names files that are not packed. If they are needed, add"
            click.echo(f"farseal: {note}\n{options}", err=True)
    return image


def _check_working_folder(typed: str, image: Image, shares: Sequence[Place]) -> None:
    tree = Tree(image.entries())
    for folder in _KERNELS_FOLDERS:
        with contextlib.suppress(FarsealError):  # the image has a file there
            tree.add_folder(tree.place_for(folder))
    place = tree.resolve(image.working_folder) or os.path.normpath(image.working_folder)
    shared = in_share(shares, place)
    if tree.kind(place) == stat.S_IFDIR or is_reserved(place) or (shared and os.path.isdir(shared)):
        return
    if tree.kind(place):
        raise FarsealError(f"--cwd {typed}: in the guest, {place} is not a folder")
    path = shlex.quote(typed if os.path.isdir(typed) else f"FOLDER:{place}")
    raise FarsealError(
        f"--cwd {typed}: the guest has no folder {place}; add --file {path}, or boot with both --cwd and"
        f" --share {path}"
    )
