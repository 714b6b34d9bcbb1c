#!/bin/sh
# Installs the Debian or Ubuntu packages that are missing for a goal: `core`, without which nothing builds, `demo`,
# `build`, `test`, `outside`, `bench`, `fuzz`, `lint` or `ci`. With --list after that, it only prints them.
set -eu
export LC_ALL=C
here=$(dirname "$0")

core="g++ make cmake ninja-build pkg-config python3 python3-venv ca-certificates qemu-system-x86
  libgcrypt20-dev libcurl4-openssl-dev libssl-dev zlib1g-dev libzstd-dev nlohmann-json3-dev"
rocksdb="librocksdb-dev libsnappy-dev libbz2-dev liblz4-dev libgflags-dev"
# Without any of these, the build turns one feature off.
features="$rocksdb libfaiss-dev libblas-dev liblapack-dev gfortran
  libibverbs-dev librdmacm-dev ibverbs-providers clang libbpf-dev iproute2 libisal-dev
  nbdkit nbdkit-plugin-dev libnbd-dev nbd-client"
testing="git libgtest-dev libgmock-dev librapidcheck-dev liburing-dev busybox-static
  etcd-server etcd-client libnbd-bin openssl qemu-utils postgresql systemd
  nftables kmod redis-server memcached rocksdb-tools sqlite3
  dmsetup gdb grub-common grub-pc-bin grub-efi-amd64-bin mtools ovmf xorriso
  bochs bochs-term bochsbios vgabios openssh-client openssh-server"
# What `farseal bench programs` runs.
programs="redis-server memcached rocksdb-tools sqlite3 default-jdk-headless golang-go
  busybox-static kmod dmsetup nbdkit nbd-client qemu-utils"

# The version that apt would install. Nothing, if this release has no such package.
candidate() { apt-cache policy "$1" 2>/dev/null | sed -n 's/^  Candidate: \([0-9]*:\)\{0,1\}\([0-9].*\)/\2/p'; }
# Version 22 skips system headers, which makes it three times as fast.
tidy_package() { if [ -n "$(candidate clang-tidy-22)" ]; then echo clang-tidy-22; else echo clang-tidy; fi; }
python_tests_package() { /usr/bin/python3 -c 'import sys; print("libpython%d.%d-testsuite" % sys.version_info[:2])'; }

goal=${1:-}
optional=
case "$goal" in
  core) needed=$core ;;
  demo) needed=$core optional=$rocksdb ;;
  build) needed=$core optional=$features ;;
  test) needed="$core $features $testing" ;;
  outside) needed="$core iproute2 netbase tzdata golang-go $(python_tests_package) default-jdk-headless nodejs nginx curl" ;;
  bench) needed=$core optional=$programs ;;
  fuzz) needed="cmake ninja-build clang libclang-rt-dev libgcrypt20-dev libssl-dev nlohmann-json3-dev" ;;
  lint) needed="$core $features $testing clang-format $(tidy_package)" ;;
  ci) needed=ccache ;;
  *) echo "usage: $0 core|demo|build|test|outside|bench|fuzz|lint|ci [--list]" >&2; exit 2 ;;
esac

if ! command -v dpkg-query >/dev/null; then
  echo "farseal: not Debian or Ubuntu, so assuming that you have the equivalents of:" $needed $optional cargo >&2
  exit 0
fi

not_installed() {
  installed=$(dpkg-query -W -f ' ${Package}=${db:Status-Status} ')
  for package; do
    case $installed in *" $package=installed "*) ;; *) printf ' %s' "$package" ;; esac
  done
}
available() {
  [ $# = 0 ] || apt-cache policy "$@" 2>/dev/null |
    awk '/^[^ ]/ { sub(/:$/, ""); name = $0 } /^  Candidate: [0-9]/ { printf " %s", name }'
}
# A container's image often has none, and then apt knows only what is installed.
has_package_lists() { [ -n "$(apt-cache madison dpkg)" ]; }

refuse() { echo "farseal: $*" >&2; exit 1; }
# NAME LEAST PACKAGE COMMAND...: the command prints the version, if it is installed.
require_version() {
  name=$1 least=$2 package=$3
  shift 3
  version=$("$@" 2>/dev/null || candidate "$package")
  [ -z "$version" ] || dpkg --compare-versions "$version" ge "$least" ||
    refuse "$name ${version%%-*} is too old: Farseal needs $least or later"
}
require_compiler_and_python() {
  require_version "the C++ compiler" 11 g++ "${CXX:-g++}" -dumpversion
  require_version Python 3.10 python3 "${PYTHON:-python3}" -c 'import platform; print(platform.python_version())'
}

rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' "$here/../unikernel/net/stack/Cargo.toml")
has_rust() { [ "$goal" = fuzz ] || [ "$goal" = ci ] || "$here/cargo.sh" 2>/dev/null; }
# Debian and Ubuntu keep a newer Rust beside their plain one. Nothing, if none is new enough.
rust_packages() {
  for set in "rustc cargo rustfmt rust-clippy" "rustc-web cargo-web rustfmt-web rust-web-clippy" \
    "rustc-$rust cargo-$rust rustfmt-$rust rust-$rust-clippy"; do
    set -- $set
    [ "$goal" = lint ] || set -- "$1" "$2"
    for package; do dpkg --compare-versions "$(candidate "$package")" ge "$rust" || continue 2; done
    echo " $*"
    return
  done
}
# Rust from rustup has the linters in it, but a packaged one that an earlier goal installed does not.
has_rust_tools() {
  has_rust && { [ "$goal" != lint ] || { "$here/cargo.sh" fmt --version && "$here/cargo.sh" clippy --version; } >/dev/null 2>&1; }
}

require_compiler_and_python
missing=$(not_installed $needed $optional)
if [ -n "$missing" ] && has_package_lists; then missing=$(available $missing); fi
[ -z "$missing" ] && has_rust_tools && exit 0
if [ "${2:-}" = --list ]; then
  has_rust_tools || missing="$missing$(rust_packages)"
  echo $missing
  exit 0
fi

as_root=
if [ "$(id -u)" != 0 ]; then
  as_root=sudo
  if ! { command -v sudo >/dev/null && sudo true; }; then
    echo "farseal: packages are missing:${missing:- cargo}. As root, run: $0 $goal" >&2
    [ -z "$(not_installed $needed)" ] && has_rust_tools && exit 0
    exit 1
  fi
fi
apt_get() { $as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"; }
apt_get update
require_compiler_and_python

# Debian 12 keeps its newest Rust in the security suite, which a root made by debootstrap does not list. It is
# used for this one installation, and the machine's own lists stay as they are.
install_rust_from_bookworm_security() {
  echo "farseal: taking a newer Rust from bookworm-security" >&2
  scratch=$($as_root mktemp -d)
  trap '$as_root rm -rf "$scratch"' EXIT
  $as_root install -d -m 755 "$scratch" "$scratch/lists/partial"
  {
    cat /etc/apt/sources.list 2>/dev/null || true
    echo "deb http://deb.debian.org/debian-security bookworm-security main"
  } | $as_root tee "$scratch/sources.list" >/dev/null
  set -- -o "Dir::Etc::SourceList=$scratch/sources.list" -o "Dir::State::Lists=$scratch/lists" \
    -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=
  apt_get "$@" update
  [ "$goal" != lint ] || set -- "$@" rustfmt-web rust-web-clippy
  apt_get install -y --no-install-recommends "$@" rustc-web cargo-web
}

wanted=$(not_installed $needed $optional)
rust_is_elsewhere=false
if ! has_rust_tools; then
  if [ -n "$(rust_packages)" ]; then
    wanted="$wanted$(rust_packages)"
  elif grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
    rust_is_elsewhere=true
  else
    refuse "this release's Rust is too old: Farseal needs $rust or later, which https://rustup.rs has"
  fi
fi
missing=$(available $wanted)
# The tests start their own sshd in a namespace. This file is how Debian and Ubuntu keep the machine's own off.
case "$missing " in *" openssh-server "*)
  echo "farseal: making /etc/ssh/sshd_not_to_be_run; delete it if you want this machine to take logins" >&2
  $as_root install -D -m 644 /dev/null /etc/ssh/sshd_not_to_be_run
esac
if [ -n "$missing" ]; then
  echo "farseal: installing$missing" >&2
  apt_get install -y --no-install-recommends $missing
fi
if $rust_is_elsewhere; then install_rust_from_bookworm_security; fi
lacking=$(not_installed $wanted)
[ -z "$lacking" ] || echo "farseal: going on without what this release does not have:$lacking" >&2
has_rust || "$here/cargo.sh"
