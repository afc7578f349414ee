"""The `pippin` command."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    command = str(Path(__file__).parent / "bin" / "pippin")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a new program inherits.
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
