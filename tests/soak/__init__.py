"""The fault campaign behind `make soak`. docs/testing.md says what it does."""
