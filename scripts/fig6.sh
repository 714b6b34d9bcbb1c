#!/bin/sh
# Figure 6: RocksDB's and FAISS's latency.
# Takes the options of `farseal figures`, such as --profile standard --out DIR.
exec "$(dirname "$0")/../build/bin/farseal" figures fig6 "$@"
