#!/usr/bin/env bash
# Runs an LLVM tool, preferring the release that CI uses: llvm.sh clang-format ARGUMENT...
set -euo pipefail

tool=$1
shift
for candidate in "$tool-22" "$tool" {/opt/homebrew,/usr/local}/opt/llvm/bin/"$tool"; do
  command -v "$candidate" >/dev/null && exec "$candidate" "$@"
done
echo "error: $tool is missing; run tools/install-packages.sh lint" >&2
exit 1
