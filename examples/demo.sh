#!/usr/bin/env bash
# Takes a small ONNX classifier to a Core ML package, verifies it, and runs it on a picture.
# Usage: demo.sh PIPPIN OUTPUT_FOLDER
set -euo pipefail

binary=$1
package=$2/fruit.mlpackage
examples=$(dirname "$0")
mkdir -p "$2"

pippin() {
  printf '\n$ %s %s\n' "$binary" "$*"
  "$binary" "$@"
}

pippin compile "$examples/fruit.onnx" -o "$package"
pippin verify "$package" --against "$examples/fruit.onnx" -i "$examples/apple.png" --std 255
pippin run "$package" -i "$examples/apple.png" --std 255 --labels "$examples/labels.txt"
