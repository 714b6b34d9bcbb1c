"""`farseal figures --profile model`: the core in virtual time. See docs/model.md."""
