#!/usr/bin/env bash
# Builds a wheel for this Linux system that carries the libraries it needs. `make wheel` calls it.
# Usage: make-wheel.sh OUTPUT_FOLDER
set -euo pipefail

if [ "$(uname)" != Linux ]; then
  echo "error: self-contained wheels are made only on Linux; use: pip install ." >&2
  exit 1
fi
PATH=${PIPPIN_CACHE:-$HOME/.cache/pippin}/venv/bin:$PATH
bare=$(mktemp -d)
trap 'rm -rf "$bare"' EXIT

CMAKE_ARGS=${CMAKE_FLAGS:-} \
  pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$bare" "$(dirname "$0")/.."
auditwheel repair --wheel-dir "$1" "$bare"/*.whl
