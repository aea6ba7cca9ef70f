"""Opens a checkpoint's files, and says which one is at fault."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headrace import CorruptDataError, Error

from ..layout import require
from .unpickling import RestrictedUnpickler


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Path]:
    """The files have no checksums, so damage shows only as content of an unexpected form."""
    try:
        if not require(path).is_file():
            raise ValueError("it is not a file")
        yield path
    except Error as error:
        raise type(error)(f"cannot load {str(path)!r}: {error}") from error
    except OSError:
        raise
    except Exception as error:
        raise CorruptDataError(f"{str(path)!r} is damaged: {type(error).__name__}: {error}") from error


def unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        value = RestrictedUnpickler(file).load()
        if file.read(1):
            raise ValueError("it goes on after its end")
        return value


def inside(folder: Path, name: str) -> Path:
    if Path(name).name != name or name == "..":
        raise ValueError(f"it names a file outside of its folder: {name!r}")
    return folder / name
