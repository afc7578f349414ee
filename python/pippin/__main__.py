"""The `pippin` command."""

import os
import signal
import sys

from pippin import _core


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for the work to end.
    # `doctor --self-test` runs the command again, and `python -m` gives no path to it.
    command = sys.argv[0] if os.access(sys.argv[0], os.X_OK) else "pippin"
    return _core.main([command, *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
