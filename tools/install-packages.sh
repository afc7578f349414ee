#!/usr/bin/env bash
# Installs the system packages of packages.txt that are missing, on Debian, Ubuntu or macOS.
# Usage: install-packages.sh GROUP...    The groups are build, test, sanitize, python, lint and cross.
set -euo pipefail

die() {
  echo "error: $*" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  else
    command -v sudo >/dev/null || die "there is no sudo; as root, run: $*"
    sudo "$@"
  fi
}

apt_has() { [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }
apt_offers() { [[ $(LC_ALL=C apt-cache policy "$1") =~ Candidate:\ [0-9] ]]; }

install_with_apt() {
  local choice missing=() chosen=()
  for choice in "$@"; do
    apt_has "${choice%|*}" && continue
    # Ubuntu has Chromium only as a snap. The tests that need it are skipped without it.
    [ "$choice" = chromium ] && grep -q '^ID=ubuntu' /etc/os-release && continue
    missing+=("$choice")
  done
  [ ${#missing[@]} -gt 0 ] || return 0

  echo "Installing ${missing[*]%|*}"
  as_root apt-get update -qq
  for choice in "${missing[@]}"; do
    if apt_offers "${choice%|*}"; then chosen+=("${choice%|*}"); else chosen+=("${choice#*|}"); fi
  done
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${chosen[@]}"
}

install_with_brew() {
  xcode-select -p >/dev/null 2>&1 || die "there is no compiler; run: xcode-select --install"
  command -v brew >/dev/null || die "Homebrew is needed; see https://brew.sh"
  local formula installed
  installed=$(brew list --formula -1)
  for formula in $(printf '%s\n' "$@" | sort -u); do
    grep -qxF "$formula" <<<"$installed" || brew install "$formula"
  done
}

manager=apt
[ "$(uname)" = Darwin ] && manager=brew
[ $# -gt 0 ] || die "name a group: build, test, sanitize, python, lint or cross"
packages=()
for group in "$@"; do
  names=$(awk -v group="$group" -v manager=$manager \
    '$1 == group { name = manager == "apt" ? $2 : $3; if (name != "-") print name }' \
    "$(dirname "$0")/packages.txt")
  [ -n "$names" ] || die "unknown group '$group'; the groups are build, test, sanitize, python, lint and cross"
  for name in $names; do packages+=("$name"); done
done

if [ -n "${PIPPIN_NO_INSTALL:-}" ]; then
  exit 0
elif [ $manager = brew ]; then
  install_with_brew "${packages[@]}"
elif command -v apt-get >/dev/null; then
  install_with_apt "${packages[@]}"
else
  echo "note: install this system's equivalents of ${packages[*]%|*}" >&2
fi
