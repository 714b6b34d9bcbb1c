"""What `farseal plot` reads: a sweep's results.json."""

import json
import warnings
from pathlib import Path

from python_harness import instrumented, main, saved

with instrumented():
    from farseal_loadgen.captions import captions_for
    from farseal_loadgen.conditions import FIELDS
    from farseal_loadgen.curves import curves_of, percentile_of
    from farseal_loadgen.plot import render_plot
    from farseal_loadgen.stored_results import read_runs

STORED = Path(__file__).parents[1] / "stored/sweep-0.1.0/results.json"
VALUES = (None, True, 0, 1e-9, 0.5, 2, 2**64, -1, 1e400, "", " ", "_$\\x$", "\0\udc80", "w" * 999, [], {})


def text(data):
    """Any bytes, as far as what is drawn. Drawing is too slow to be done for each."""
    curves = [curve for run in read_runs([saved("results.json", data), STORED]) for curve in curves_of(run)]
    assert len(set(captions_for(curves).names)) == len(curves)
    for load in (load for curve in curves for load in curve.loads):
        percentile_of(load.points, "p999_us")


def edited(data):
    """A real file, in which each three bytes of the input give a field of a point another value."""
    document = json.loads(STORED.read_text())
    points = document["points"]
    names = list(dict.fromkeys([*points[0], *FIELDS, "curve", "repeat", "local_share"]))
    for place, name, value in zip(data[::3], data[1::3], data[2::3], strict=False):
        points[place % len(points)][names[name % len(names)]] = VALUES[value % len(VALUES)]
    runs = read_runs([saved("results.json", json.dumps(document).encode())])
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # matplotlib's way to say that it drew something wrong
        assert render_plot(runs, "svg", ["p999_us"])


main(text, edited)
