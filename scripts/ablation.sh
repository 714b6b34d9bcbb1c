#!/bin/sh
# The offload path without batching, unsignaled configures or the context pool.
# Takes the options of `farseal figures`, such as --profile standard --out DIR.
exec "$(dirname "$0")/../build/bin/farseal" figures ablation "$@"
