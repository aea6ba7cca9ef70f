"""The settings of servers that run in other processes, which have another environment."""

import os
from pathlib import Path

from .. import _native
from .._errors import InvalidInputError


def settle_data_dir(
    given: str | os.PathLike[str] | None, default: Path | None = None, directory: str = os.curdir
) -> str | None:
    """The given path or the default, made absolute: an actor has another working directory."""
    path = (default or _native.default_data_dir()) if given is None else given
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike) or not path:
        raise InvalidInputError(f"`data_dir` must be a path, not {path!r}")
    return str(Path(directory, os.path.expanduser(path)).absolute())


def settle_encrypt(given: bool | None) -> bool | None:
    if given is not None and not isinstance(given, bool):
        raise InvalidInputError(f"`encrypt` must be True, False or None, not {given!r}")
    return _native.default_encrypt() if given is None else given
