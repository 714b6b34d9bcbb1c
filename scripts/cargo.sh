#!/bin/sh
# Runs cargo on the unikernel's network stack: the one in PATH if it is new enough, and else the system's.
# With no arguments it only tells whether there is one.
set -eu

stack=$(dirname "$0")/../unikernel/net/stack
wanted=$(sed -n 's/^rust-version = "1\.\(.*\)"$/\1/p' "$stack/Cargo.toml")

is_new_enough() {
  minor=$(rustc --version 2>/dev/null | cut -d. -f2)
  [ "${minor:-0}" -ge "$wanted" ] && command -v cargo >/dev/null
}

# Debian's and Ubuntu's newer compilers may stand behind an older one.
path=$PATH
for folder in "" /usr/bin: "/usr/lib/rust-1.$wanted/bin:" "${HOME:-}/.cargo/bin:"; do
  PATH=$folder$path
  is_new_enough || continue
  [ $# -gt 0 ] || exit 0
  cd "$stack"
  # Messages in the library name its files, and an image must not depend on where they were.
  export RUSTFLAGS="--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
  exec cargo "$@"
done
echo "farseal: the unikernel needs Rust 1.$wanted or later; see https://rustup.rs" >&2
exit 1
