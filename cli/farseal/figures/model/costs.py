"""What the model charges for each step. docs/model.md has the table of these, with their sources."""

from collections.abc import Mapping

Steps = Mapping[str, float]

PAPER_MHZ = 2000  # the Xeon Gold 6330 of the paper's section 5

# What `farseal bench model` measured on two Zen 5 cores, in nanoseconds but for the clock's MHz. They are
# fixed here so that the model gives the same data on any machine. Never change one to suit a claim.
MEASURED: Steps = {
    "clock": 4254,
    "trap": 680,
    "fetch": 400,
    "evict": 244,
    "resume": 61,
    "poll": 5,
    "cipher.vaes": 151,
    "cipher.aesni": 468,
    "cipher.gcrypt": 531,
    "rocksdb.request": 616,
    "rocksdb.item": 178,
    "faiss.item": 404,
    "post": 133,
    "chained": 9,
    "completion": 3,
    "first_touch": 114,
    "pull": 317,
    "dispatch": 383,
}

# The steps that wait for another core's cache, whatever the clock; the rest take a number of cycles. They are
# several times quicker when the two cores are near each other, which a card and a core never are.
NEAR_CORES: Steps = {
    "post": 17,
    "chained": 4,
    "completion": 2,
    "first_touch": 16,
    "pull": 145,
    "dispatch": 88,
}


def at_clock(steps: Steps, megahertz: float) -> dict[str, float]:
    slowdown = steps["clock"] / megahertz
    scaled = {name: ns if name in NEAR_CORES else ns * slowdown for name, ns in steps.items()}
    return scaled | {"clock": megahertz}


def cipher_ns(steps: Steps, engine: str) -> int:
    """To open a page that the NIC has just written, or to seal one for it."""
    return round(steps[f"cipher.{engine}"] + steps["pull"]) if f"cipher.{engine}" in steps else 0


def charges(steps: Steps, engine: str, application: str = "array") -> dict[str, int]:
    """As libexec/model takes them."""
    cipher = cipher_ns(steps, engine)
    same = ("trap", "fetch", "evict", "resume", "poll", "post", "chained", "completion", "dispatch")
    charged = {name: steps[name] for name in same} | {
        "cipher": cipher,
        "first_touch": 0 if cipher else steps["first_touch"],  # opening a page leaves it in the cache
        **{name: steps.get(f"{application}.{name}", 0) for name in ("request", "item")},
    }
    return {name: round(ns) for name, ns in charged.items()}
