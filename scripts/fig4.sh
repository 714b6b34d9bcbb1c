#!/bin/sh
# Figure 4: READ and WRITE latency with each engine.
# Takes the options of `farseal figures`, such as --profile standard --out DIR.
exec "$(dirname "$0")/../build/bin/farseal" figures fig4 "$@"
