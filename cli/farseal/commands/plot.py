"""`farseal plot`"""

from pathlib import Path

import click

from farseal.command_line.options import FILE
from farseal.errors import FarsealError
from farseal.files.output_file import replacing
from farseal.files.overwrites import refuse_overwrites

_PERCENTILES = {"50": "p50_us", "median": "p50_us", "99": "p99_us", "99.9": "p999_us"}
_IMAGE_FORMATS = ("png", "svg", "pdf")


def _parse_percentiles(_context: click.Context, _option: click.Parameter, text: str) -> list[str]:
    fields = []
    for word in text.split(","):
        if not (field := _PERCENTILES.get(word.strip().lower().removeprefix("p").removesuffix("%"))):
            raise click.BadParameter(f"{word!r} is not 50, 99 or 99.9, which are what a sweep records")
        fields.append(field)
    return list(dict.fromkeys(fields))


@click.command()
@click.argument("results", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("-o", "--output", type=FILE, required=True, help="The plot: a .png, .svg or .pdf file.")
@click.option(
    "--percentile",
    "percentiles",
    default="50,99.9",
    show_default=True,
    callback=_parse_percentiles,
    metavar="50|99|99.9,...",
    help="One panel for each.",
)
def plot(results: tuple[Path, ...], output: Path, percentiles: list[str]) -> None:
    """Draw the curves of several sweeps together.

    RESULTS are the --out folders of `sweep`, `load` or `demo`, or their results.json files. Each curve is
    named by what tells it from the others, or else by its folder.

    \b
    Examples:
      farseal plot before after -o both.pdf
      farseal plot farseal-results --percentile 99.9 -o tail.svg
    """
    image_format = output.suffix.lower().removeprefix(".")
    if image_format not in _IMAGE_FORMATS:
        raise click.UsageError(f"-o {output} must end in .png, .svg or .pdf")

    from farseal_loadgen.errors import LoadError
    from farseal_loadgen.plot import render_plot
    from farseal_loadgen.stored_results import data_file, read_runs

    files = [data_file(path) for path in results]
    refuse_overwrites(inputs=files)
    try:
        image = render_plot(read_runs(files), image_format, percentiles)
    except LoadError as error:
        raise FarsealError(str(error)) from error
    with replacing(output) as file:
        file.write(image)
