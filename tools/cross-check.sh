#!/usr/bin/env bash
# Cross-builds the runtime from x86-64 Linux.
#   neon    runs its tests on arm64 under qemu
#   macos   links the C example as an arm64 macOS executable, which nothing here can run
set -euo pipefail
cd "$(dirname "$0")/.."
cache=${PIPPIN_CACHE:-$HOME/.cache/pippin}
max_bytes=2500000

die() {
  echo "error: $*" >&2
  exit 1
}

# Only the header-only libraries, so that no other header of this machine is found.
link_headers() {
  mkdir -p "$1/include"
  for name in flatbuffers fmt hwy xxhash.h; do ln -sfn /usr/include/$name "$1/include/$name"; done
}

configure() {
  link_headers "$1"
  cmake -S . -B "$1" -G Ninja -DPIPPIN_RUNTIME_ONLY=ON -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_INCLUDE_PATH="$PWD/$1/include" "${@:2}"
}

check_neon() {
  tools/install-packages.sh build cross
  configure build-neon -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_BUILD_TYPE=Quick \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
    -DCMAKE_EXE_LINKER_FLAGS=-static -DPIPPIN_GTEST_SOURCE=/usr/src/googletest
  cmake --build build-neon --target runtime_test
  PIPPIN_EXPECT_INTEGER_KERNELS="NEON i8mm" qemu-aarch64 -cpu max build-neon/runtime_test --gtest_brief=1
  # Older processors must get kernels that they can run.
  local filter='--gtest_filter=CpuInteger.Uses*:CpuInteger.NoSum*:CpuInteger.Pools*'
  PIPPIN_EXPECT_INTEGER_KERNELS="NEON dotprod" qemu-aarch64 -cpu cortex-a76 build-neon/runtime_test "$filter"
  PIPPIN_EXPECT_INTEGER_KERNELS=NEON qemu-aarch64 -cpu cortex-a57 build-neon/runtime_test "$filter"
}

check_macos() {
  local zig=$cache/zig/bin/zig build=build-macos tool
  if [ ! -x "$zig" ]; then
    command -v micromamba >/dev/null || die "install micromamba, which fetches zig, or put zig 0.15 at $zig"
    micromamba create -y -p "$cache/zig" -c conda-forge zig=0.15.2
  fi
  export ZIG_GLOBAL_CACHE_DIR=$cache/zig-cache
  export CCACHE_COMPILERCHECK=content  # The wrappers are written anew each time.
  mkdir -p $build
  for tool in "cc -target aarch64-macos.12.0" "c++ -target aarch64-macos.12.0" ar ranlib; do
    printf '#!/bin/sh\nexec "%s" %s "$@"\n' "$zig" "$tool" >"$build/zig-${tool%% *}"
    chmod +x "$build/zig-${tool%% *}"
  done
  # zig has a stub for libSystem alone.
  cat >$build/libobjc.tbd <<'END'
--- !tapi-tbd
tbd-version: 4
targets: [arm64-macos]
install-name: /usr/lib/libobjc.A.dylib
exports:
  - targets: [arm64-macos]
    symbols: [_OBJC_EHTYPE_id, ___objc_personality_v0, _objc_begin_catch, _objc_end_catch]
...
END
  configure $build -DCMAKE_SYSTEM_NAME=Darwin -DPIPPIN_BUILD_TESTS=OFF \
    -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY \
    -DCMAKE_C_COMPILER="$PWD/$build/zig-cc" -DCMAKE_CXX_COMPILER="$PWD/$build/zig-c++" \
    -DCMAKE_AR="$PWD/$build/zig-ar" -DCMAKE_RANLIB="$PWD/$build/zig-ranlib" -DCMAKE_CXX_FLAGS=-g0
  cmake --build $build --target pippin_runtime
  $build/zig-cc -O2 -Iinclude -c examples/c/main.c -o $build/main.o
  $build/zig-c++ -O2 -s -Wl,-x,-dead_strip $build/main.o $build/libpippin_{runtime,eval,ir,base}.a \
    -L$build -lobjc -o $build/example

  # The magic number of a 64-bit Mach-O file, then the processor type of arm64.
  [ "$(od -An -tx1 -N8 $build/example | tr -d ' ')" = cffaedfe0c000001 ] ||
    die "$build/example is not an arm64 Mach-O file"
  local bytes
  bytes=$(wc -c <$build/example)
  echo "$build/example, stripped, with the runtime and libc++: $bytes bytes"
  [ "$bytes" -lt $max_bytes ] || die "the limit is $max_bytes bytes"
}

case ${1:-} in
  neon | macos) "check_$1" ;;
  *) echo "usage: $0 neon|macos" >&2; exit 2 ;;
esac
