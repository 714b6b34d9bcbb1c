"""The paging options on a command line, made from their table."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from farseal.command_line.config_option import config_option, configured
from farseal.command_line.options import EXISTING_FILE, Command, as_usage_error, with_options
from farseal.errors import FarsealError
from farseal.memnode.daemon import checked_pool, checked_url
from farseal.paging import EMBEDDED, Option, Paging, check_command, option_table, parse_nic_model
from farseal.units import SIZE, TIME

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Condition = Callable[[Mapping[str, Any]], bool]


class Names(click.ParamType):  # type: ignore[type-arg]
    """One of some names or, with `lists`, several with commas."""

    def __init__(self, names: Sequence[str], lists: bool) -> None:
        self.name = "|".join(names) + (",..." if lists else "")
        self._names = names
        self._lists = lists

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> str | tuple[str, ...]:
        if isinstance(value, tuple):
            return value
        given = [name.strip() for name in (str(value).split(",") if self._lists else [str(value)])]
        for name in given:
            if name.lower() not in self._names:
                self.fail(f"{name!r} is not one of {', '.join(self._names)}", param, ctx)
        return tuple(dict.fromkeys(name.lower() for name in given)) if self._lists else given[0].lower()

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        return [CompletionItem(name) for name in self._names if name.startswith(incomplete)]


class Url(click.ParamType):  # type: ignore[type-arg]
    """A URL that `check` accepts, or one of some words."""

    name = "URL"

    def __init__(self, check: Callable[[str], str], *words: str) -> None:
        self._check = check
        self._words = words

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> str:
        text = str(value).strip()
        try:
            return text.lower() if text.lower() in self._words else self._check(text)
        except FarsealError as error:
            self.fail("".join([str(error), *(f", or {word}" for word in self._words)]), param, ctx)


class _NicModelText(click.ParamType):  # type: ignore[type-arg]
    name = "MODEL"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            parse_nic_model(str(value))
        except FarsealError as error:
            raise click.UsageError(str(error), ctx) from error
        return "".join(str(value).lower().split()) or "none"


NODE_URL = Url(checked_url)
POOL_URL = Url(checked_pool)
_NODE_URL_OR_EMBEDDED = Url(checked_url, EMBEDDED)

# These only turn text into values. The table has the limits.
_CLICK_TYPES: dict[str, "click.ParamType[Any]"] = {
    "size": SIZE,
    "time": TIME,
    "count": click.INT,
    "nodes": _NODE_URL_OR_EMBEDDED,
    "pool": POOL_URL,
    "nic_model": _NicModelText(),
    "input_file": EXISTING_FILE,
    "output_file": click.Path(dir_okay=False, writable=True, path_type=Path),
}

# For commands that reach a memory node but start no pager. These do not read the table, so that `doctor` can
# start where nothing is built.
memnode_option = click.option(
    "--memnode",
    type=_NODE_URL_OR_EMBEDDED,
    multiple=True,
    help="A memory node: tcp://HOST:PORT or rdma://HOST:PORT. Repeatable.",
)
credential_option = click.option(
    "--credential", type=EXISTING_FILE, help="The tenant's name and secret, for those nodes."
)


def nic_model_option(command: Command) -> Command:
    """For a command without the other paging options. It gets `nic_model`: checked text, or None."""
    return _click_option(option_table()["nic-model"], "boot")(command)


def network_nodes(memnodes: tuple[str, ...]) -> tuple[str, ...]:
    """Checks the values of memnode_option, and leaves out the embedded node."""
    if memnodes:
        with as_usage_error():
            check_command("boot", Paging(memnodes=memnodes).words())
    return () if EMBEDDED in memnodes else memnodes


def given_paging_options(context: click.Context) -> list[str]:
    """The paging options that the user has typed, as --name."""
    keywords = {"config": "config"} | {option.name: option.keyword for option in option_table().values()}
    source = context.get_parameter_source
    return [
        f"--{name}" for name, keyword in keywords.items() if source(keyword) == ParameterSource.COMMANDLINE
    ]


def _click_option(
    option: Option, host: str, kind: "click.ParamType[Any] | None" = None
) -> Callable[[Command], Command]:
    kind = kind or (
        Names(option.choices, lists=False) if option.type == "choice" else _CLICK_TYPES[option.type]
    )
    limits = f"; {option.values.removeprefix('a count ')}" if option.type == "count" else ""
    return click.option(
        f"--{option.name}",
        option.keyword,
        type=kind,
        metavar={"choice": kind.name, "count": "N"}.get(option.type),
        multiple=option.type == "nodes",
        help=option.help + (f"  [default: {option.default_text}{limits}]" if option.default_text else ""),
        # It is still parsed, so that the user hears which commands take it.
        hidden=host not in option.hosts,
    )


def checked_paging(host: str, values: dict[str, Any]) -> Paging:
    """Checks the typed values first, since a Paging would take a 0 for the default."""
    table = option_table()
    with as_usage_error():
        check_command(host, [f"{name}={table[name].text_of(value)}" for name, value in values.items()])
    paging = Paging(**{table[name].field: value for name, value in values.items()})
    return paging.replaced(memnodes=None) if EMBEDDED in paging.memnodes else paging


def with_paging_options(
    command: Command,
    host: str,
    local_default: str | None,
    types: "Mapping[str, click.ParamType[Any]]",
    records_if: Condition | None,
) -> Command:
    """Adds the options to a command, which gets those that were typed or configured as `typed_paging`.

    `local_default` describes the command's own default for --local. `types` replace those options' own.
    `records_if` is for a command that keeps the options in what it makes. It says whether, with those other
    arguments, the command has a use for them."""
    table = dict(option_table())
    if local_default:
        table["local"] = table["local"]._replace(default_text=local_default)
    options = [option for option in table.values() if option.hosts != ["library"]]

    @functools.wraps(command)
    def with_typed(config: Path | None, **arguments: Any) -> Any:
        typed = {
            option.name: value
            for option in options
            if (value := arguments.pop(option.keyword)) not in (None, ())
        }
        if not config or (records_if and not records_if(arguments)):
            return command(typed_paging=typed, **arguments)
        with configured(config, host, typed, is_recorded=bool(records_if)) as values:
            for name in values.keys() & types.keys():
                values[name] = types[name].convert(table[name].text_of(values[name]), None, None)
            return command(typed_paging=values | typed, **arguments)

    return with_options(
        with_typed, config_option, *(_click_option(each, host, types.get(each.name)) for each in options)
    )


def paging_options(
    host: str, local_default: str | None = None, records_if: Condition | None = None
) -> Callable[[Command], Command]:
    """Adds the options to a command, which gets them as one `paging: Paging` argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_paging(typed_paging: dict[str, Any], **arguments: Any) -> Any:
            return command(paging=checked_paging(host, typed_paging), **arguments)

        return with_paging_options(with_paging, host, local_default, {}, records_if)

    return decorate
