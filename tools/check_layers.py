#!/usr/bin/env python3
"""Check that each folder of src/ includes only the layers that CMakeLists.txt lets it use."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYER = re.compile(r"pippin_layer\((\w+)([^)]*)\)")
USES = re.compile(r"USES((?:\s+[a-z_]+)+)")
INCLUDE = re.compile(r'\s*#\s*include\s*["<](\.\.|\w+)/')


def allowed_layers(cmake_lists: str) -> dict[str, set[str]]:
    """For each layer: itself, those it uses, and what they use. Layers are declared bottom up."""
    allowed: dict[str, set[str]] = {}
    for name, arguments in LAYER.findall(cmake_lists):
        uses = "".join(USES.findall(arguments)).split()
        allowed[name] = {name}.union(*(allowed[used] for used in uses))
    return allowed


def violations(root: Path) -> Iterator[str]:
    allowed = allowed_layers((root / "CMakeLists.txt").read_text())
    for file in sorted(root.glob("src/*/**/*")):
        if file.suffix not in (".cc", ".h"):
            continue
        path = file.relative_to(root)
        layer = path.parts[1]
        if layer not in allowed:
            yield f"{path}: CMakeLists.txt has no layer '{layer}'"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            include = INCLUDE.match(line)
            if include and include[1] == "..":
                yield f"{path}:{number}: include by the path from src/"
            elif include and include[1] in allowed.keys() - allowed[layer]:
                yield f"{path}:{number}: {layer} may not use {include[1]}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parents[1])) or 0)
