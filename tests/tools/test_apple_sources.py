"""What can be checked of the Swift sources and the macOS workflow without a Mac."""

import re
import shutil
import subprocess

import pytest
import tree_sitter
import tree_sitter_swift
from support.cli import ROOT

SWIFT = [
    *ROOT.glob("swift/Package.swift"),
    *ROOT.glob("swift/Sources/**/*.swift"),
    *ROOT.glob("examples/swiftui/*.swiftpm/Package.swift"),
    *ROOT.glob("examples/swiftui/*.swiftpm/App/*.swift"),
]


def parses(text):
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_swift.language()))
    return not parser.parse(text.encode()).root_node.has_error


@pytest.mark.parametrize("path", SWIFT, ids=lambda path: str(path.relative_to(ROOT)))
def test_swift_parses(path):
    assert parses(path.read_text())
    assert not parses(path.read_text().replace(")", "", 1) + "}")


def test_swift_calls_only_what_the_c_api_declares():
    names = re.compile(r"\b(?:pippin|PIPPIN)_\w+")
    used = {name for path in SWIFT for name in names.findall(path.read_text())}
    assert "pippin_run" in used
    assert used <= set(names.findall((ROOT / "include/pippin/pippin.h").read_text()))


def test_the_workflow_passes_actionlint():
    actionlint = shutil.which("actionlint") or pytest.skip("actionlint is not installed")
    subprocess.run([actionlint, ROOT / ".github/workflows/macos.yml"], check=True)
