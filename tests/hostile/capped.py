"""Running the command with 4 GB of address space and 20 s of CPU time."""

import subprocess

from support.cli import PIPPIN

# macOS cannot cap address space. The caps are for what a user runs, which checks no passes.
CAPS = 'unset PIPPIN_CHECK_PASSES; ulimit -v 4000000 2>/dev/null; ulimit -t 20; exec "$@"'


# Loads, compiles, plans and runs once, on seeded inputs.
RUN_ONCE = ["bench", "--runs=1", "--warmup=0", "--threads=1"]


def capped(*arguments):
    command = ["sh", "-c", CAPS, "sh", PIPPIN, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=1800)


def capped_refusal(*arguments):
    result = capped(*arguments)
    assert result.returncode == 2, result.stdout + result.stderr
    return result.stderr
