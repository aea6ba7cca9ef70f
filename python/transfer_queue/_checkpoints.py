"""TransferQueue's checkpoint folder, around Headrace's checkpoint file."""

import contextlib
import errno
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace import CorruptDataError, _native
from headrace._running import Steps

from ._checkpoint_folder import METADATA_FILE, recover, replacing
from .utils.logging_utils import get_logger

if TYPE_CHECKING:
    from .client import TransferQueueClient

DATA_FILE = Path("simple_storage", "checkpoint.headrace")
# With a storage backend, this takes its place, beside whatever the backend saves.
RECEIPTS_FILE = "controller_state.headrace"
# TransferQueue's own checkpoints have these instead.
FOREIGN_FILES = (Path("controller_state.pkl"), Path("simple_storage", "storage_unit_info.json"))

Location = str | os.PathLike[str]


def save(client: "TransferQueueClient", location: Location, metadata: dict[str, Any] | None, with_values: bool) -> None:
    """Whenever this stops, the previous checkpoint or the new one is whole, at `<folder>` or in `<folder>.old`."""
    folder = Path(location).resolve()
    # What cannot be written fails before anything is.
    json.dumps(metadata)
    if folder.is_file():
        raise NotADirectoryError(errno.ENOTDIR, "a checkpoint is a folder", str(folder))
    with contextlib.suppress(FileNotFoundError):
        if (names := os.listdir(folder)) and METADATA_FILE not in names:
            raise FileExistsError(errno.EEXIST, "a save would replace this folder, which is no checkpoint", str(folder))
    with replacing(folder) as draft:
        description = {"storage_saved": _fill(client, draft, with_values), "user_metadata": metadata or {}}
        with (draft / METADATA_FILE).open("r+", encoding="utf-8") as file:
            json.dump(description, file, indent=2)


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


def load(client: "TransferQueueClient", location: Location) -> None:
    folder = Path(location).resolve()
    recover(folder)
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
