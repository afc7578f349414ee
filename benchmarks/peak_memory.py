"""Runs a command, then prints its peak memory in MB as a last line.

A child's peak includes that of the process that started it, so this one is kept small.
"""

import os
import resource
import sys


def peak_megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


if __name__ == "__main__":
    _, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
    print(f"\n{peak_megabytes(usage)}")
    sys.exit(os.waitstatus_to_exitcode(status))
