#!/bin/sh
# sanitize.sh build|run SANITIZERS PROGRAM...: builds those GoogleTest programs and all under them with gcc's
# sanitizers, or runs what it built.
set -eu
cd "$(dirname "$0")/.."

step=$1
sanitizers=$2
shift 2
build=build/sanitize-${sanitizers%%,*}

if [ "$step" = build ]; then
  # With a sanitizer gcc warns of things that are not so.
  flags="-O1 -g1 -w -fsanitize=$sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"
  # The same checks as calls. Inlined into the unrolled ciphers, they take four times as long to compile.
  flags="$flags --param asan-instrumentation-with-call-threshold=0"
  cmake -G Ninja -B "$build" --log-level=WARNING -DFARSEAL_TESTS=ON -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$flags"
  exec ninja -C "$build" "$@"
fi

export RC_PARAMS="${RC_PARAMS:-seed=$(scripts/property_seed.sh) max_success=10}"
echo "RC_PARAMS='$RC_PARAMS'"
export TSAN_OPTIONS="halt_on_error=1 suppressions=tests/tsan.suppressions ${TSAN_OPTIONS:-}"
for program in "$@"; do
  # gcc 12's sanitizers cannot cope with the wider randomization of newer kernels.
  setarch --addr-no-randomize "$build/tests/$program" --gtest_brief=1
done
