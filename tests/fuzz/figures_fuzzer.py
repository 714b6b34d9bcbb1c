"""The data files of `farseal figures`, from which it resumes and writes its page."""

import copy
import json
from pathlib import Path

from python_harness import instrumented, main, saved

with instrumented():
    from farseal.figures import page
    from farseal.figures.profiles import FIGURES, Settings
    from farseal.figures.store import Store, read_run

UNREAD = ("tried", "unanswered", "achieved_rps", "unit")
VALUES = (0, None, 1e-9, 1e18, 0.5, -1, 1e-320, 1e308, 10**400, float("nan"), True, "", "target", [], {}, [0])


def shortened(value):
    if isinstance(value, dict):
        return {name: shortened(each) for name, each in value.items() if name not in UNREAD}
    return [shortened(each) for each in value[:3]] if isinstance(value, list) else value


PUBLISHED = Path(__file__).parents[2] / "results/data"
FILES = {path.name: shortened(json.loads(path.read_text())) for path in sorted(PUBLISHED.iterdir())}


def edit(parents, choices):
    """Walks down all of `parents` at once, and perhaps into every item of a list, so that repeats agree."""
    step, how = next(choices, 0), next(choices, 0)
    keys = list(parents[0]) if isinstance(parents[0], dict) else range(len(parents[0]))
    chosen = keys if isinstance(parents[0], list) and step & 128 else [keys[step % len(keys)]]
    places = [(parent, key) for parent in parents for key in chosen if has(parent, key)]
    children = [parent[key] for parent, key in places]
    if how >= 32 and all(child and isinstance(child, dict | list) for child in children):
        return edit(children, choices)
    for parent, key in reversed(places):
        if how % 32 < 24:
            parent[key] = copy.copy(VALUES[how % len(VALUES)])
        else:
            del parent[key]
    return None


def has(parent, key):
    return key in (parent if isinstance(parent, dict) else range(len(parent)))


def opened():
    out = Path("out")
    return Store(out, Settings.from_record(read_run(out)["settings"]), "")


def folder(data):
    """The first byte picks a published file. The rest are edits to it, or with 128 added, its text."""
    if not data:
        return
    name = list(FILES)[data[0] % 128 % len(FILES)]
    record = copy.deepcopy(FILES[name])
    for start in range(1, len(data), 16):
        if record:
            edit([record], iter(data[start : start + 16]))
    saved(f"out/data/{name}", data[1:] if data[0] & 128 else json.dumps(record).encode())
    try:
        store = opened()
        store.load(Path(name).stem.replace("run", "latency"))  # most inputs end here, sooner
        panels = store.finished_panels()
        page.render_page(store.run, panels, [f"{figure}.png" for figure in FIGURES], {})
        page.render_verdicts(store.run, panels)
    finally:
        restore(name)


def restore(name):
    saved(f"out/data/{name}", json.dumps(FILES[name]).encode())


for each in FILES:
    restore(each)
opened().finished_panels()  # or every input would be refused
main(folder)
