"""Running a Python script, with the package, in a process of its own."""

import os
import subprocess
import sys

from support.cli import ROOT


def python(script, *arguments):
    return subprocess.run(
        [sys.executable, "-c", script, *arguments],
        env={**os.environ, "PYTHONPATH": str(ROOT / "build" / "python")},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
