"""The `pippin` command."""

import signal
import sys

from pippin import _core


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for the work to end.
    return _core.main(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
