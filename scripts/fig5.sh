#!/bin/sh
# Figure 5: the array's latency and achievable throughput, paged and trap-free.
# Takes the options of `farseal figures`, such as --profile standard --out DIR.
exec "$(dirname "$0")/../build/bin/farseal" figures fig5 "$@"
