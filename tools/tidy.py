#!/usr/bin/env python3
"""Run clang-tidy on the given sources, or on all that are built.

A pass is remembered in the cache folder, by a hash of the source, the project headers that it
reaches, its macros and the linter. The hash has no absolute path in it, so checkouts share passes.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PASSES = Path(os.environ.get("PIPPIN_CACHE", Path.home() / ".cache" / "pippin")) / "tidy"
CLANG_TIDY = [str(ROOT / "tools" / "llvm.sh"), "clang-tidy"]
# The flags in the compilation database may be GCC's.
OPTIONS = ["--quiet", "--extra-arg=-Werror", "--extra-arg=-Wno-unknown-warning-option"]
# GCC 12's std::stable_sort calls a function that it deprecates, and clang reports that. Hiding a
# warning cannot undo a pass, so this is no part of the hash.
HIDDEN = ["--extra-arg=-Wno-deprecated-declarations"]
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def reached_files(source: Path, include_folders: list[Path]) -> list[Path]:
    files = [source]
    for file in files:
        for name in INCLUDE.findall(file.read_bytes()):
            candidates = (folder / name.decode() for folder in (file.parent, *include_folders))
            header = next((path.resolve() for path in candidates if path.is_file()), None)
            if header and header not in files:
                files.append(header)
    return files


@functools.cache
def linter_identity() -> bytes:
    version = subprocess.run([*CLANG_TIDY, "--version"], capture_output=True, check=True).stdout
    return version + " ".join(OPTIONS).encode() + (ROOT / ".clang-tidy").read_bytes()


def fingerprint(source: Path, flags: list[str]) -> str:
    digest = hashlib.sha256(linter_identity())
    for flag in flags:
        if flag.startswith(("-D", "-std")):
            digest.update(flag.replace(str(ROOT), "").encode())
    include_folders = [Path(flag[2:]) for flag in flags if flag.startswith("-I")]
    for file in reached_files(source, include_folders):
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def flags_by_source() -> dict[Path, list[str]]:
    """The build compiles sources in groups, and each is checked alone."""
    flags = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        file, words = Path(entry["file"]), shlex.split(entry["command"])
        is_group = file.parent.name == "Unity"
        for name in INCLUDE.findall(file.read_bytes()) if is_group else [bytes(file)]:
            flags[Path(os.fsdecode(name)).resolve()] = words[1 : words.index("-o")]
    return flags


def passes(source: Path, flags: list[str]) -> bool:
    record = PASSES / fingerprint(source, flags)
    if record.exists():
        return True
    command = [*CLANG_TIDY, *OPTIONS, *HIDDEN, str(source), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    record.touch()
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=lambda name: Path(name).resolve())
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()

    flags = flags_by_source()
    own = [source for source in flags if ROOT in source.parents and BUILD not in source.parents]
    # The Objective-C files are written for GCC's runtime, whose headers clang lacks.
    sources = arguments.sources or [source for source in own if source.suffix in (".c", ".cc")]
    for source in sources:
        if source not in flags:
            parser.error(f"{source} is not a source file of the build in {BUILD}")

    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda source: passes(source, flags[source]), sources))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
