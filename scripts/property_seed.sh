#!/bin/sh
# Prints the seed of the RapidCheck tests. Each commit tries other cases, and always the same ones.
commit=$(git -C "$(dirname "$0")" rev-parse HEAD 2>/dev/null) || commit=1
echo $((0x$(echo "$commit" | cut -c 1-15)))
