"""One module for each subcommand of `farseal`."""
