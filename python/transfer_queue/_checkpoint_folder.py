"""Saves and loads a whole folder: the bookkeeping, the values and the metadata file.

The halves go through the client's methods, since callers replace those.
"""

import contextlib
import errno
import json
import os
from pathlib import Path
from typing import Any

from headrace import CorruptDataError

from ._checkpoints.layout import METADATA_FILE, RECEIPTS_FILE, Location, require
from ._checkpoints.replacing import recover, replacing
from .client import TransferQueueClient
from .utils.logging_utils import get_logger


def save(client: TransferQueueClient, location: Location, metadata: dict[str, Any] | None, with_values: bool) -> None:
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
        description = {"storage_saved": _save_halves(client, draft, with_values), "user_metadata": metadata or {}}
        with (draft / METADATA_FILE).open("r+", encoding="utf-8") as file:
            json.dump(description, file, indent=2)


def _save_halves(client: TransferQueueClient, draft: Path, with_values: bool) -> bool:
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


def load(client: TransferQueueClient, location: Location) -> None:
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
