"""TransferQueue and Headrace both install the package `transfer_queue`, so each overwrites the other's files."""

import os
import sys
import warnings

_REMEDY = "run `pip uninstall TransferQueue`, then install Headrace again with `--force-reinstall --no-deps`"


def warn_if_mixed() -> None:
    if problem := _find_problem():
        warnings.warn(f"{problem}. To mend it, {_REMEDY}", RuntimeWarning, stacklevel=3)


def _find_problem() -> str | None:
    # Much faster than importlib.metadata, and this runs at every import.
    for folder in sys.path:
        try:
            names = os.listdir(folder or ".")
        except (OSError, ValueError):
            continue
        if any(name.lower().startswith("transferqueue-") and name.endswith(".dist-info") for name in names):
            return f"TransferQueue is installed in {folder!r}, so `transfer_queue` may not be Headrace's"
    adapter = os.path.join(os.path.dirname(os.path.dirname(__file__)), "transfer_queue")
    if os.path.isdir(adapter) and not os.path.exists(os.path.join(adapter, "__init__.py")):
        return f"Uninstalling TransferQueue has removed some of Headrace's files from {adapter!r}"
    return None
