#!/usr/bin/env bash
# Makes the tests' Python environment in the cache folder, or brings it up to date.
set -euo pipefail

requirements=$(dirname "$0")/../requirements-dev.txt
venv=${PIPPIN_CACHE:-$HOME/.cache/pippin}/venv
installed=$venv/installed-requirements.txt

cmp -s "$requirements" "$installed" && exit 0

find_python() {
  local python
  for python in python3 python3.12 python3.13 python3.11; do
    "$python" -c 'import sys; sys.exit(not 11 <= sys.version_info.minor <= 13)' 2>/dev/null &&
      echo "$python" && return
  done
  echo "error: the tests need Python 3.11, 3.12 or 3.13" >&2
  return 1
}

if [ ! -x "$venv/bin/uv" ]; then
  python=$(find_python)
  "$python" -m venv "$venv"
  "$venv/bin/pip" install --quiet "$(grep '^uv==' "$requirements")"
fi
"$venv/bin/uv" pip install --system-certs --python "$venv/bin/python" -r "$requirements"
cp "$requirements" "$installed"
