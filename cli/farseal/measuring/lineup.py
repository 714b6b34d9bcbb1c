"""The curves of a sweep: which servers they are measured on, and what they are called."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import click

from farseal.measuring.subject import Remote, Setup
from farseal_loadgen.accounting import Fields
from farseal_loadgen.captions import names_for
from farseal_loadgen.curves import MOST_CURVES

_CHOICES = ("fetch", "crypto", "prefetch", "eviction")


class Entry(NamedTuple):
    name: str
    place: Setup | Remote
    fields: Fields  # for each of its points


def line_up(places: Sequence[Setup | Remote], local_shares: Mapping[int, float], repeats: int) -> list[Entry]:
    """Raises a usage error if the servers cannot share one sweep."""
    if len(places) > MOST_CURVES:
        raise click.UsageError(
            f"these lists make {len(places):,} curves, and a sweep takes at most {MOST_CURVES}"
        )
    if len(places) * repeats > 1:
        _refuse_files_of_one_server(places)
    settings = [_settings(place, local_shares) for place in places]
    # Linux's swap ignores most of these choices, so they name its curves only where they tell those apart.
    on_swap = [its for its in settings if its.get("host") == "linux-swap"]
    for name in _CHOICES:
        if len({its[name] for its in on_swap}) == 1:
            for its in on_swap:
                del its[name]
    return [
        Entry(
            name, place, {"curve": name, "target": its.get("target"), "local_share": its.get("local_share")}
        )
        for name, place, its in zip(names_for(settings), places, settings, strict=True)
    ]


def _settings(place: Setup | Remote, local_shares: Mapping[int, float]) -> Fields:
    if isinstance(place, Remote):
        return {"target": str(place.address)}
    paging = place.paging
    choices = {name: getattr(paging, name) for name in _CHOICES}
    local = {"local_bytes": paging.local_bytes, "local_share": local_shares.get(paging.local_bytes)}
    return {"host": place.host, **local, **choices}


def _refuse_files_of_one_server(places: Sequence[Setup | Remote]) -> None:
    for place in places:
        if isinstance(place, Remote):
            files = {"pcap": place.pcap}
        else:
            files = {name: getattr(place.paging, name) for name in ("backing", "stats", "trace")}
        for name in filter(files.get, files):
            raise click.UsageError(
                f"--{name} is for one run of one server, and each would write over the last:"
                " give no lists and no --repeats"
            )
