"""Where the suites come from: Debian's golang-go and libpython3.N-testsuite."""

import os
import shutil
import subprocess
import zipfile
import zoneinfo
from dataclasses import dataclass
from pathlib import Path

GO_ROOT = Path(os.environ.get("FARSEAL_GOROOT", "/usr/lib/go"))
GO_PACKAGES = ("os", "net", "sync", "time", "syscall", "os/signal")

PYTHON = "/usr/bin/python3"
PYTHON_MODULES = {
    "files": "os posix fileio file io shutil tempfile pathlib glob stat fcntl posixpath",
    "sockets": "socket socketserver select selectors poll epoll",
    "threads": "thread threading threading_local threadsignals queue",
    "signals": "signal",
    "mmap": "mmap",
}

NAMES = [f"go-{name.replace('/', '-')}" for name in GO_PACKAGES] + [
    f"python-{module}" for modules in PYTHON_MODULES.values() for module in modules.split()
]

# Files that Debian has and that tests read by name.
_SYSTEM_FILES = [Path("/etc/services"), Path("/etc/protocols")]
_ZONES = Path("/usr/share/zoneinfo")


def _output(*argv, **options):
    return subprocess.check_output(argv, text=True, **options)


@dataclass
class GoSuite:
    program: Path
    folder: Path
    files: list[Path]

    @classmethod
    def build(cls, package, scratch):
        program = scratch / "suite.test"
        environment = {**os.environ, "CGO_ENABLED": "0", "GOROOT": str(GO_ROOT), "GOFLAGS": ""}
        _output(GO_ROOT / "bin/go", "test", "-c", "-vet=off", "-o", program, package, env=environment)
        folder = shutil.copytree(GO_ROOT / "src" / package, scratch / "go/src" / package)
        if package != "time":
            texts = shutil.copytree(GO_ROOT / "src/testdata", scratch / "go/src/testdata")  # for sendfile()
            return cls(program, folder, [folder, texts, *_SYSTEM_FILES])
        # Debian's Go uses the system's zones, and leaves out the archive of them that these tests open.
        (scratch / "go/lib/time").mkdir(parents=True)
        with zipfile.ZipFile(scratch / "go/lib/time/zoneinfo.zip", "w") as archive:
            for zone in zoneinfo.available_timezones() - {"localtime"}:
                archive.write(_ZONES / zone, zone)
        return cls(program, folder, [scratch / "go", _ZONES])

    def listing(self):
        return [self.program, "-test.list", "^(Test|Example)"]

    def command(self, tests):
        # Without -test.short, they call hosts on the internet.
        options = ["-test.v", "-test.short", "-test.parallel=1", f"-test.run=^({'|'.join(tests)})$"]
        return [self.program, *options]


@dataclass
class PythonSuite:
    module: str
    folder: Path
    files: list[Path]

    _DRIVER = Path(__file__).with_name("cpython_driver.py")

    @classmethod
    def find(cls, module):
        package = Path(_output(PYTHON, "-I", "-c", "import test; print(test.__path__[0])").strip())
        extensions = package.parent.glob("lib-dynload/_test*.so")
        return cls(f"test_{module}", Path("/tmp"), [cls._DRIVER, package, *extensions, *_SYSTEM_FILES])

    def listing(self):
        return self.command([])

    def command(self, tests):
        return [PYTHON, "-I", "-B", self._DRIVER, self.module, *tests]


def suite_called(name, scratch):
    language, _, rest = name.partition("-")
    return GoSuite.build(rest.replace("-", "/"), scratch) if language == "go" else PythonSuite.find(rest)
