"""The `pippin` command."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from pippin import _core


def main() -> NoReturn:
    # An editable install leaves this file in the checkout, apart from what was built.
    command = str(Path(_core.__file__).parent / "bin" / "pippin")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a new program inherits.
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
