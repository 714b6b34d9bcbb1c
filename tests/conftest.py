import os
import signal
import subprocess
from pathlib import Path

import pytest

from farseal import native

# A shell starts a background job with SIGINT ignored, which the commands that we interrupt would inherit.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

os.environ.pop("FARSEAL_CONFIG", None)  # the developer's own

if "RC_PARAMS" not in os.environ:
    seed = subprocess.check_output([Path(__file__).parents[1] / "scripts/property_seed.sh"], text=True)
    os.environ["RC_PARAMS"] = f"seed={seed.strip()}"


def pytest_report_header():
    return f"RapidCheck: RC_PARAMS='{os.environ['RC_PARAMS']}'"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test or fixture that asks for a file of a feature that is off is skipped."""
    try:
        return (yield)
    except native.FeatureOffError as error:
        pytest.skip(str(error))


pytest_runtest_setup = pytest_runtest_call
