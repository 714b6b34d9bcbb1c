"""Whether `farseal swap` could be turned on."""

from collections.abc import Iterator

from farseal.doctor.finding import Finding, fail, lacks, ok
from farseal.swap import needs, switch


def swap() -> Iterator[Finding]:
    facts = switch.status()
    if facts["state"] == "failed":
        yield fail(
            "swap", f"the kernel swaps to {facts['device']}, whose server has died", "farseal swap off"
        )
    elif facts["state"] == "on":
        yield ok("swap", f"it is on, at {facts['device']}")
    elif missing := list(needs.everything()):
        yield from (lacks("swap", *each) for each in missing)
    else:
        yield ok("swap", "`farseal swap on` has the kernel, the tools and the privilege that it needs")
