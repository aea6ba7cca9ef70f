"""The `headrace` command."""

import signal
import sys

from . import _native


def main() -> None:
    # Python's own handler would only set a flag that the command never looks at.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    outcome = _native.run_command(sys.argv)
    if not isinstance(outcome, int):
        from . import _commands

        outcome = _commands.run(*outcome)
    sys.exit(outcome)


if __name__ == "__main__":
    main()
