"""A short, seeded run of a fuzzer. FARSEAL_FUZZ_SECONDS makes it that long, with a new seed."""

import os
import subprocess

from farseal import native


def fuzz(target, runs, folder, seeds=(), max_length=1024, env=None):
    """`target` names a program of tests/fuzz, or is a command. `seeds` are valid inputs to start from."""
    command = [native.built(f"fuzz/{target}_fuzzer")] if isinstance(target, str) else target
    corpus = folder / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    seconds = os.environ.get("FARSEAL_FUZZ_SECONDS")
    length = [f"-max_total_time={seconds}"] if seconds else ["-seed=1", f"-runs={runs}"]
    argv = [*command, *length, f"-max_len={max_length}", "-len_control=0", "-timeout=120", corpus]
    result = subprocess.run(argv, cwd=folder, env=env, capture_output=True, check=False)
    log = result.stderr.decode(errors="replace")
    assert result.returncode == 0, f"{log[-6000:]}\nThe input is in {folder}"
    assert ("Done " if seconds else f"Done {runs} runs") in log
