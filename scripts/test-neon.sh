#!/usr/bin/env bash
# Builds the kernels and their tests for AArch64, and runs them under qemu-user. Arguments go to doctest.
#
# Needs qemu-aarch64 (Debian's qemu-user), and the project's environment for the headers of Highway and doctest.
# Highway builds the dot product target only with GCC 13.2 or later, so micromamba installs a cross compiler in
# build-aarch64/compiler, unless $GRAPHWELD_CROSS_COMPILER names a folder that has one.
set -euo pipefail
cd "$(dirname "$0")/.."

command -v qemu-aarch64 >/dev/null || { echo "qemu-aarch64 is missing: apt-get install qemu-user" >&2; exit 2; }
[ -f build/CMakeCache.txt ] || { echo "configure build/ first: it says where Highway and doctest are" >&2; exit 2; }
include_of() { echo "$(sed -n "s/^$1_DIR:PATH=//p" build/CMakeCache.txt)/../../../include"; }

tools=${GRAPHWELD_CROSS_COMPILER:-$PWD/build-aarch64/compiler}
triple=aarch64-conda-linux-gnu
compiler=$tools/bin/$triple-g++
[ -x "$compiler" ] ||
  micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$tools" gxx_impl_linux-aarch64=15

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Only these two libraries' headers: the others beside them are the host's.
mkdir "$work/include"
ln -s "$(include_of hwy)/hwy" "$(include_of doctest)/doctest" "$work/include"

printf '%s\n' lib/kernels/{,*/,*/*/}*.cc lib/support/{element_type,error,text}.cc tests/kernels/*.cc tests/harness/main.cc |
  xargs -P "$(nproc)" -I{} bash -c '
    [[ $1 == lib/* ]] && level=-O2 || level=-O0
    "$3" -std=c++20 $level -DNDEBUG -ffp-contract=off -Ilib -Itests -isystem "$2/include" \
      -c "$1" -o "$2/${1//\//_}.o"' compile {} "$work" "$compiler"
"$compiler" -static-libstdc++ -static-libgcc -pthread "$work"/*.o -o "$work/kernels_test"
qemu-aarch64 -L "$tools/$triple/sysroot" "$work/kernels_test" "$@"
