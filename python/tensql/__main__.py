"""The `tensql` command."""

import signal
import sys

from tensql import _native


def main() -> int:
    # Python's handler only sets a flag, which nothing would read while the command runs.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["tensql", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
