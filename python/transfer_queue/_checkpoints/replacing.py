"""Replaces a checkpoint's folder whole, whoever crashes or saves at the same time.

Locks may be local to a host, or absent, so only renames are relied on:

- Each save fills a folder of its own in `<folder>.tmp`, after discarding those that it finds there. If one of them was
  still being filled, its save fails, as one of two saves at once should. A lock only lets the earlier one win.
- The checkpoint that is replaced waits in `<folder>.old`, under a name that is never used again. Only a save that has
  put a newer one in place discards it.
- What is discarded is renamed first, so that nothing half deleted can become the checkpoint.
"""

import contextlib
import errno
import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from headrace import Error, InvalidInputError

from .layout import METADATA_FILE

_RETIRED_NAME = re.compile(r"(\d+)-[0-9a-f]{16}")
_PUBLISH_ATTEMPTS = 16


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Gives a draft with an empty metadata file, which the body must fill without creating it.

    A draft that was discarded, and made anew by a writer's `mkdir`, lacks that file, and so is never published.
    """
    drafts = _sibling(folder, "tmp")
    draft = drafts / f"{secrets.token_hex(8)}.tmp"
    with _locked(drafts):
        recover(folder)
        _discard(_entries(drafts), drafts)
        with _new_draft(draft):
            yield draft
            _sync(draft / METADATA_FILE, draft)
            superseded = _publish(draft, folder)
        _sync(folder.parent)
        _discard(superseded, drafts)
        _remove_if_empty(_sibling(folder, "old"))


def recover(folder: Path) -> None:
    """Moves back the checkpoint that a save had moved away when it died."""
    retired = _sibling(folder, "old")
    if folder.exists():
        return
    # `<folder>.old` can also be the checkpoint itself.
    latest = max(filter(_generation, _entries(retired)), key=_generation, default=retired)
    if (latest / METADATA_FILE).exists():
        _move_back(latest, folder)


@contextlib.contextmanager
def _new_draft(draft: Path) -> Iterator[None]:
    """Makes the draft, and removes it unless it was published. Its loss to another save is reported as that."""
    is_made = False
    try:
        draft.mkdir(mode=0o700, parents=True)
        (draft / METADATA_FILE).touch()
        is_made = True
        yield
    except (OSError, Error) as error:
        # A network file system answers a listing afresh, and `exists` from its cache.
        is_lost = draft / METADATA_FILE not in _entries(draft) if is_made else isinstance(error, FileNotFoundError)
        if is_lost:
            raise InvalidInputError(f"{str(draft)!r} is gone; another save may have taken its place") from error
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _publish(draft: Path, folder: Path) -> list[Path]:
    """Returns what had been retired before the draft took its place."""
    retired = _sibling(folder, "old")
    for _ in range(_PUBLISH_ATTEMPTS):
        generation = max(map(_generation, _entries(retired)), default=0) + 1
        previous = retired / f"{generation}-{secrets.token_hex(8)}"
        try:
            if folder.exists():
                with contextlib.suppress(FileNotFoundError, FileExistsError):
                    retired.mkdir(mode=0o700, exist_ok=True)
                    folder.rename(previous)
            superseded = _entries(retired)
            if _rename_unless_taken(draft, folder):
                return superseded
        except BaseException:
            _move_back(previous, folder)
            raise
    raise InvalidInputError(f"another save keeps replacing {str(folder)!r}")


def _move_back(previous: Path, folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        _rename_unless_taken(previous, folder)
    _remove_if_empty(_sibling(folder, "old"))


def _rename_unless_taken(source: Path, target: Path) -> bool:
    try:
        source.rename(target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def _generation(retired: Path) -> int:
    match = _RETIRED_NAME.fullmatch(retired.name)
    return int(match[1]) if match else 0


@contextlib.contextmanager
def _locked(drafts: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        drafts.parent.mkdir(parents=True, exist_ok=True)
        try:
            with contextlib.suppress(FileExistsError):
                drafts.mkdir(mode=0o700)
            descriptor = os.open(drafts, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            _lock_if_possible(descriptor)
        except (BlockingIOError, FileNotFoundError):
            raise InvalidInputError(f"another save is writing {str(drafts)!r}") from None
        stack.callback(_remove_if_empty, drafts)
        yield


def _lock_if_possible(descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if isinstance(error, BlockingIOError):
            raise


def _discard(paths: Iterable[Path], drafts: Path) -> None:
    """What cannot be discarded now is left to the next save."""
    for path in paths:
        with contextlib.suppress(OSError):
            drafts.mkdir(mode=0o700, exist_ok=True)
            waste = path.rename(drafts / f"{secrets.token_hex(8)}.waste")
            shutil.rmtree(waste) if waste.is_dir() and not waste.is_symlink() else waste.unlink()


def _sibling(folder: Path, extension: str) -> Path:
    return folder.with_name(f"{folder.name}.{extension}")


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
        return []


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
