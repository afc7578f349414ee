"""A build on a machine without the libraries names them all, in one command."""

import re
import subprocess
import sys

import pytest
from support.cli import ROOT

RUNTIME = {
    "flatbuffers-compiler",
    "libflatbuffers-dev",
    "libfmt-dev",
    "libhwy-dev",
    "libxxhash-dev",
}
TOOLS = {"ccache", "cmake", "g++", "ninja-build"}
ROWS = [
    line.split()
    for line in (ROOT / "tools" / "packages.txt").read_text().splitlines()
    if line and not line.startswith("#")
]
LIBRARIES = {apt for group, apt, _ in ROWS if group == "build"} - TOOLS


def packages_in_refusal(install, *arguments):
    result = subprocess.run(["cmake", *arguments], capture_output=True, text=True, check=False)
    assert result.returncode != 0
    assert result.stderr.count("CMake Error") == 1
    (names,) = re.findall(f"^ +{install} (.*)$", result.stderr, re.MULTILINE)
    return set(names.split())


def lacking(folder, kinds, *options):
    """What configuring asks for when files of these kinds are looked for in an empty folder."""
    hidden = [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in kinds]
    hidden.append(f"-DCMAKE_FIND_ROOT_PATH={folder / 'nothing'}")
    build = "-S", ROOT, "-B", folder, "-GNinja"
    return packages_in_refusal("sudo apt install", *build, *hidden, *options)


@pytest.mark.skipif(sys.platform != "linux", reason="it expects apt's names")
def test_configuring_names_all_that_this_build_lacks(tmp_path):
    everything = "INCLUDE", "LIBRARY", "PACKAGE"
    assert lacking(tmp_path, everything) == LIBRARIES | {"libgmock-dev", "libgtest-dev"}
    assert lacking(tmp_path, everything, "-DPIPPIN_BUILD_TESTS=OFF") == LIBRARIES
    assert lacking(tmp_path, everything, "-DPIPPIN_RUNTIME_ONLY=ON") == RUNTIME

    some = "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=NEVER", "-DPIPPIN_RUNTIME_ONLY=OFF"
    assert lacking(tmp_path, ["LIBRARY"], *some) == {"libyaml-cpp-dev", "zlib1g-dev"}


def test_a_mac_is_given_the_names_of_homebrew(tmp_path):
    script = tmp_path / "mac.cmake"
    script.write_text(
        f"""set(CMAKE_HOST_APPLE ON)
        include({ROOT}/cmake/MissingPackages.cmake)
        pippin_stop_for_packages(libhwy-dev flatbuffers-compiler libflatbuffers-dev zlib1g-dev)"""
    )
    assert packages_in_refusal("brew install", "-P", script) == {"flatbuffers", "highway"}
