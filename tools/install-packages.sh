#!/usr/bin/env bash
# Installs the system packages that are missing, on Debian, Ubuntu or macOS.
# Usage: install-packages.sh GROUP...    The groups are build, test, sanitize, python, lint and cross.
set -euo pipefail

# "a|b" means a, or b on a release that does not have a.
apt_packages() {
  case $1 in
    build)
      echo g++ ccache cmake ninja-build flatbuffers-compiler libcli11-dev libflatbuffers-dev libfmt-dev \
        libhwy-dev libminizip-dev libprotozero-dev libstb-dev libxxhash-dev \
        libyaml-cpp-dev nlohmann-json3-dev zlib1g-dev ;;
    test) echo curl mold libgmock-dev libgtest-dev gobjc++ libgnustep-base-dev libgl1 chromium ;;
    cross) echo g++-aarch64-linux-gnu googletest qemu-user ;;
    sanitize) echo 'clang-16|clang' 'libclang-rt-16-dev|libclang-rt-dev' ;;
    python) echo python3-dev python3-venv ;;
    lint) echo git shellcheck 'clang-format-22|clang-format' 'clang-tidy-22|clang-tidy' ;;
  esac
}

brew_packages() {
  case $1 in
    build)
      echo ccache cmake ninja cli11 flatbuffers fmt highway minizip nlohmann-json protozero xxhash \
        yaml-cpp ;;
    test) echo googletest ;;
    sanitize) echo llvm ;;
    python) echo python@3.12 ;;
    lint) echo shellcheck llvm ;;
  esac
}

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

# Homebrew has no stb, so its two headers come from a fixed commit into the cache folder.
download_stb() {
  local folder=${PIPPIN_CACHE:-$HOME/.cache/pippin}/include header checksum
  local commit=31c1ad37456438565541f4919958214b6e762fb4
  mkdir -p "$folder"
  while read -r header checksum; do
    [ -f "$folder/$header" ] && continue
    curl -fsSL -o "$folder/$header.part" "https://raw.githubusercontent.com/nothings/stb/$commit/$header"
    echo "$checksum  $folder/$header.part" | shasum -a 256 --check --quiet
    mv "$folder/$header.part" "$folder/$header"
  done <<'END'
stb_image.h 594c2fe35d49488b4382dbfaec8f98366defca819d916ac95becf3e75f4200b3
stb_image_write.h cbd5f0ad7a9cf4468affb36354a1d2338034f2c12473cf1a8e32053cb6914a05
END
}

install_with_brew() {
  xcode-select -p >/dev/null 2>&1 || die "there is no compiler; run: xcode-select --install"
  command -v brew >/dev/null || die "Homebrew is needed; see https://brew.sh"
  local formula installed
  installed=$(brew list --formula -1)
  for formula in "$@"; do
    grep -qxF "$formula" <<<"$installed" || brew install "$formula"
  done
  download_stb
}

lister=apt_packages
[ "$(uname)" = Darwin ] && lister=brew_packages
[ $# -gt 0 ] || die "name a group: build, test, sanitize, python, lint or cross"
packages=()
for group in "$@"; do
  names=$("$lister" "$group")
  [ -n "$names" ] || die "unknown group '$group'; the groups are build, test, sanitize, python, lint and cross"
  for name in $names; do packages+=("$name"); done
done

if [ -n "${PIPPIN_NO_INSTALL:-}" ]; then
  exit 0
elif [ "$lister" = brew_packages ]; then
  install_with_brew "${packages[@]}"
elif command -v apt-get >/dev/null; then
  install_with_apt "${packages[@]}"
else
  echo "note: install this system's equivalents of ${packages[*]%|*}" >&2
fi
