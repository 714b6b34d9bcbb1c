"""Other projects' test suites, run on Linux and in the unikernel. docs/testing.md has the method."""
