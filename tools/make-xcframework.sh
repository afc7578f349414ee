#!/usr/bin/env bash
# Builds the runtime for arm64 Macs, iPhones and simulators, as swift/CPippin.xcframework.
set -euo pipefail
cd "$(dirname "$0")/.."
[ "$(uname)" = Darwin ] || { echo "error: this needs a Mac with Xcode" >&2; exit 1; }
tools/install-packages.sh build

work=build/xcframework
mkdir -p $work/headers
cp include/pippin/pippin.h $work/headers
echo 'module CPippin { header "pippin.h" export * }' > $work/headers/module.modulemap

slices=()
while read -r system sdk oldest; do
  folder=$work/$sdk
  cmake -S . -B "$folder" -G Ninja -DPIPPIN_RUNTIME_ONLY=ON -DPIPPIN_BUILD_TESTS=OFF \
    -DCMAKE_SYSTEM_NAME="$system" -DCMAKE_OSX_SYSROOT="$sdk" -DCMAKE_OSX_ARCHITECTURES=arm64 \
    -DCMAKE_OSX_DEPLOYMENT_TARGET="$oldest" -DCMAKE_PREFIX_PATH="$(brew --prefix)" \
    -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=BOTH
  cmake --build "$folder" --target pippin_runtime
  libtool -static -o "$folder/libpippin.a" "$folder"/libpippin_{runtime,eval,ir,base}.a
  slices+=(-library "$folder/libpippin.a" -headers "$work/headers")
done <<'END'
Darwin macosx 12.0
iOS iphoneos 15.0
iOS iphonesimulator 15.0
END

rm -rf swift/CPippin.xcframework
xcodebuild -create-xcframework "${slices[@]}" -output swift/CPippin.xcframework
