"""`headrace show` and `headrace export`. The extension has parsed their arguments."""

import io
import os
import signal
import sys
from typing import Any

from .._errors import Error
from .._tables.text import printable
from .export import export
from .selection import Selection
from .show import show


def run(name: str, selecting: tuple[Any, ...], options: dict[str, Any]) -> int:
    """Returns the exit code."""
    # So that a draft is removed.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        (show if name == "show" else export)(Selection(*selecting), **options)
        sys.stdout.flush()
    except BrokenPipeError:
        # A reader that has had enough is no failure, also when Python flushes at its end.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Error, OSError) as error:
        print(f"headrace: {printable(str(error))}", file=sys.stderr)
        return 1
    return 0
