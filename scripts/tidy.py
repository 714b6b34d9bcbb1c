"""tidy.py CLANG_TIDY: runs clang-tidy on every source file, unless it has passed with the same inputs before.

The inputs are the tool, its settings, the file's compile command, and the text of the file and of all that it
includes. Each pass is remembered as an empty file in the user's cache, named by a digest of those."""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def _output(root: Path, *command: str) -> str:
    return subprocess.check_output(command, cwd=root, text=True)


class Tidy:
    def __init__(self, tool: str, root: Path, passes: Path) -> None:
        self._tool, self._root, self._passes = tool, root, passes
        self._digest_of = functools.cache(lambda path: hashlib.sha256((root / path).read_bytes()).hexdigest())
        self._settings = _output(root, tool, "--version") + self._digest_of(".clang-tidy")
        # Without the checkout's own path, so that another clone finds the same passes.
        commands = (root / "build/compile_commands.json").read_text().replace(f"{root}/", "")
        self._commands: dict[str, list[str]] = {}
        for entry in json.loads(commands.replace(str(root), ".")):
            self._commands.setdefault(entry["file"], []).append(entry["command"])
        passes.mkdir(parents=True, exist_ok=True)

    def _record_of_pass(self, source: str) -> Path:
        rule = _output(self._root, "c++", "-M", "-MG", "-xc++", "-std=c++20", "-I.", "-Iinclude", source)
        # A header that the build generates is not found, and is listed by its name alone.
        files = [word for word in rule.split()[1:] if (self._root / word).is_file()]
        inputs = [
            self._settings,
            self._commands.get(source),
            [(path, self._digest_of(path)) for path in files],
        ]
        return self._passes / hashlib.sha256(json.dumps(inputs).encode()).hexdigest()

    def findings(self, source: str) -> str:
        """Empty if the file passes."""
        record = self._record_of_pass(source)
        if not record.exists():
            command = [self._tool, "-p", "build", "--quiet", source]
            result = subprocess.run(command, cwd=self._root, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                return f"{result.stdout}{result.stderr}{source}: clang-tidy ended with {result.returncode}\n"
            record.touch()
        return ""


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    tidy = Tidy(sys.argv[1], ROOT, cache / "farseal/clang-tidy")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = pool.map(tidy.findings, _output(ROOT, "git", "ls-files", "*.cc", "*.c").splitlines())
    sys.exit("".join(findings) or None)


if __name__ == "__main__":
    main()
