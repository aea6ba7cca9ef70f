"""TransferQueue's checkpoint folder, around Headrace's checkpoint file."""

import contextlib
import errno
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace import CorruptDataError, InvalidInputError, _native
from headrace._running import Steps

from .utils.logging_utils import get_logger

if TYPE_CHECKING:
    from .client import TransferQueueClient

METADATA_FILE = "metadata.json"
DATA_FILE = Path("simple_storage", "checkpoint.headrace")
# With a storage backend, this takes its place, beside whatever the backend saves.
RECEIPTS_FILE = "controller_state.headrace"
# TransferQueue's own checkpoints have these instead.
FOREIGN_FILES = (Path("controller_state.pkl"), Path("simple_storage", "storage_unit_info.json"))

Location = str | os.PathLike[str]


def save(client: "TransferQueueClient", location: Location, metadata: dict[str, Any] | None, with_values: bool) -> None:
    """Whenever this stops, the previous checkpoint or the new one is whole, at `<folder>` or at `<folder>.old`."""
    folder, draft, previous = _with_siblings(location)
    # What cannot be written fails before anything is.
    json.dumps(metadata)
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "a checkpoint is a folder", str(folder))
    if folder.exists() and any(folder.iterdir()) and not (folder / METADATA_FILE).exists():
        raise FileExistsError(errno.EEXIST, "a save would replace this folder, which is no checkpoint", str(folder))
    with _sole_draft(draft):
        _recover(folder, previous)
        try:
            description = {"storage_saved": _fill(client, draft, with_values), "user_metadata": metadata or {}}
            (draft / METADATA_FILE).write_text(json.dumps(description, indent=2), encoding="utf-8")
            _sync(draft / METADATA_FILE, draft)
            if folder.exists():
                shutil.rmtree(previous, ignore_errors=True)
                folder.rename(previous)
            draft.rename(folder)
        except BaseException:
            _recover(folder, previous)
            shutil.rmtree(draft, ignore_errors=True)
            raise
    _sync(folder.parent)
    shutil.rmtree(previous, ignore_errors=True)


def _fill(client: "TransferQueueClient", draft: Path, with_values: bool) -> bool:
    """Whether the values were saved too."""
    if not client._has_backend:
        client.save_storage_checkpoint(str(draft))
        return True
    client.save_controller_checkpoint(str(draft / RECEIPTS_FILE))
    try:
        if with_values:
            client.save_storage_checkpoint(str(draft))
    except NotImplementedError as error:
        get_logger(__name__).warning("the checkpoint has no values: %s", error)
        return False
    return with_values


@contextlib.contextmanager
def _sole_draft(draft: Path) -> Iterator[None]:
    """Locks the draft against other saves, and empties it of what a crash has left."""
    draft.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(draft, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = os.path.samestat(os.fstat(descriptor), draft.stat())
        except OSError as error:
            # Not every network file system has locks.
            is_ours = not isinstance(error, BlockingIOError | FileNotFoundError)
        if not is_ours:
            raise InvalidInputError(f"another save is writing {str(draft)!r}")
        for entry in draft.iterdir():
            shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
        yield
    finally:
        os.close(descriptor)


def load(client: "TransferQueueClient", location: Location) -> None:
    folder, _, previous = _with_siblings(location)
    _recover(folder, previous)
    require(folder)
    try:
        description = json.loads(require(folder / METADATA_FILE).read_bytes())
    except (ValueError, RecursionError) as error:
        raise CorruptDataError(f"{str(folder / METADATA_FILE)!r} is damaged: {error}") from error
    if not client._has_backend:
        client.load_storage_checkpoint(str(folder))
        return
    receipts = require(folder / RECEIPTS_FILE, "for this storage backend")
    if isinstance(description, dict) and description.get("storage_saved"):
        client.load_storage_checkpoint(str(folder))
    client.load_controller_checkpoint(str(receipts))


def save_storage(client: _native.Client, folder: Location) -> Steps[None]:
    """The file has the bookkeeping too, since only then is it one consistent cut."""
    (folder / DATA_FILE).parent.mkdir(parents=True, exist_ok=True)
    yield client.save_checkpoint(folder / DATA_FILE)


def load_storage(client: _native.Client, folder: Location) -> Steps[None]:
    if not (folder / DATA_FILE).exists() and any((folder / name).exists() for name in FOREIGN_FILES):
        from ._foreign_checkpoint import load_foreign

        yield from load_foreign(client, Path(folder))
    else:
        yield client.load_checkpoint(require(folder / DATA_FILE, f"and no {FOREIGN_FILES[0]} either"))


def load_controller(client: _native.Client, path: Location) -> Steps[None]:
    file = require(Path(path))
    controller_file, unit_list = (file.parent / name for name in FOREIGN_FILES)
    if file == controller_file and unit_list.exists() and not (file.parent / DATA_FILE).exists():
        # TransferQueue's halves are loaded only together, since nothing else says that they name the same rows.
        yield from load_storage(client, file.parent)
    else:
        yield client.load_checkpoint(file)


def require(path: Path, remark: str = "") -> Path:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, f"checkpoint not found {remark}".strip(), str(path))
    return path


def _with_siblings(location: Location) -> tuple[Path, Path, Path]:
    folder = Path(location).resolve()
    return folder, folder.with_name(f"{folder.name}.tmp"), folder.with_name(f"{folder.name}.old")


def _recover(folder: Path, previous: Path) -> None:
    if previous.exists() and not folder.exists():
        previous.rename(folder)


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
