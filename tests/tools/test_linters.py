import subprocess

from support.cli import ROOT
from tidy import fingerprint

CMAKE_LISTS = f"""
cmake_minimum_required(VERSION 3.22)
project(layers CXX)
include({ROOT}/cmake/Layers.cmake)
add_library(pippin_fmt INTERFACE)
pippin_layer(base)
pippin_layer(ir USES base)
pippin_layer(io USES base)
pippin_layer(eval USES ir)
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_the_build_lets_a_layer_include_only_what_lies_beneath_it(tmp_path):
    def build():
        command = ["ninja", "-C", tmp_path / "build", "-j1"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    layers = ["base", "ir", "io", "eval"]
    write(tmp_path, {f"src/{layer}/x.{ending}": "" for layer in layers for ending in ("h", "cc")})
    fine = '#include "base/x.h"  // One; two.\n#include <sys/types.h>\n'
    write(tmp_path, {"CMakeLists.txt": CMAKE_LISTS, "src/eval/x.cc": fine, "src/stray/x.h": ""})
    subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build", "-GNinja"], check=True)
    assert build().returncode == 0

    for file, included, message in [
        ("eval/deep/y.h", "io/x.h", "eval may not use io"),
        ("ir/x.cc", "eval/x.h", "ir may not use eval"),
        ("ir/x.h", "../io/x.h", "include by the path from src/"),
        ("io/x.h", "stray/x.h", "io may not use stray"),
    ]:
        write(tmp_path / "src", {file: f'#include "{included}"\n'})
        result = build()
        assert result.returncode != 0
        assert f"src/{file}: {message}" in result.stdout
        write(tmp_path / "src", {file: ""})


def test_a_remembered_pass_follows_contents_and_not_paths(tmp_path, monkeypatch):
    monkeypatch.setattr("tidy.linter_identity", lambda: b"")

    def key(checkout, deepest_header, *flags):
        root = tmp_path / checkout
        write(root, {"a/a.cc": '#include "b/b.h"', "b/b.h": '#include "c.h"'})
        write(root, {"b/c.h": deepest_header})
        return fingerprint(root / "a/a.cc", [f"-I{root}", *flags])

    assert key("one", "int x;") == key("two", "int x;")
    assert key("one", "int x;") != key("one", "int y;")
    assert key("one", "int x;") != key("one", "int x;", "-DFAST")
