"""cpython_driver.py MODULE [TEST...]: runs these tests of CPython's suite, and reports as `go test -v` does.

With no test named, it lists the module's tests."""

import importlib
import os
import sys
import tempfile
import unittest

# Tests close and replace the standard descriptors.
report = os.fdopen(os.dup2(1, 200, inheritable=False), "w", buffering=1)


def cases_in(suite):
    for each in suite:
        yield from cases_in(each) if isinstance(each, unittest.TestSuite) else [each]


class Result(unittest.TestResult):
    def startTest(self, test):
        self.failures, self.errors, self.skipped = [], [], []
        print(f"\n=== RUN   {test.id()}", file=report)

    def stopTest(self, test):
        faults = [text for _, text in self.failures + self.errors]
        skips = [why for skipped, why in self.skipped if skipped is test]
        verdict = "FAIL" if faults else "SKIP" if skips else "PASS"
        print(*faults, *skips, f"--- {verdict}: {test.id()}", sep="\n", file=report)


os.chdir(tempfile.mkdtemp())
module, *wanted = sys.argv[1:]
cases = cases_in(unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"test.{module}")))
if wanted:
    unittest.TestSuite(case for case in cases if case.id() in wanted).run(Result())
else:
    # A network namespace does not confine a connection by VSOCK.
    print(*(case.id() for case in cases if "ThreadedVSOCK" not in case.id()), sep="\n", file=report)
os._exit(0)  # whatever threads the tests have left
