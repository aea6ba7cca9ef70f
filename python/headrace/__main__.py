"""The `headrace` command."""

import signal
import sys

from . import Error, _native


def main() -> None:
    # Python's own handler would only set a flag that the command never looks at.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if address := _native.assumed_address(sys.argv):
        from ._ray.discovery import direct_command

        try:
            direct_command(address)
        except Error as error:
            sys.exit(f"headrace: {error}")
    outcome = _native.run_command(sys.argv)
    if not isinstance(outcome, int):
        from . import _commands

        outcome = _commands.run(*outcome)
    sys.exit(outcome)


if __name__ == "__main__":
    main()
