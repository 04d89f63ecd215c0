#!/usr/bin/env bash
# Builds the kernels and their tests for AArch64, and runs them under qemu-user. Arguments go to doctest.
#
# Needs Debian's g++-aarch64-linux-gnu and qemu-user, and the project's environment for the headers of Highway
# and doctest.
set -euo pipefail
cd "$(dirname "$0")/.."

for tool in aarch64-linux-gnu-g++ qemu-aarch64; do
  command -v $tool >/dev/null || { echo "$tool is missing: apt-get install g++-aarch64-linux-gnu qemu-user" >&2; exit 2; }
done
[ -f build/CMakeCache.txt ] || { echo "configure build/ first: it says where Highway and doctest are" >&2; exit 2; }
include_of() { echo "$(sed -n "s/^$1_DIR:PATH=//p" build/CMakeCache.txt)/../../../include"; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Only these two libraries' headers: the others beside them are the host's.
mkdir "$work/include"
ln -s "$(include_of hwy)/hwy" "$(include_of doctest)/doctest" "$work/include"

printf '%s\n' lib/kernels/{,*/,*/*/}*.cc lib/support/{element_type,error,text}.cc tests/kernels/*.cc tests/harness/main.cc |
  xargs -P "$(nproc)" -I{} bash -c '
    [[ $1 == lib/* ]] && level=-O2 || level=-O0
    aarch64-linux-gnu-g++ -std=c++20 $level -DNDEBUG -ffp-contract=off -Ilib -Itests -isystem "$2/include" \
      -c "$1" -o "$2/${1//\//_}.o"' compile {} "$work"
aarch64-linux-gnu-g++ -static -pthread "$work"/*.o -o "$work/kernels_test"
qemu-aarch64 "$work/kernels_test" "$@"
