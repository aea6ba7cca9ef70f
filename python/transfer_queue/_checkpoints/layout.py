"""The files in a checkpoint's folder."""

import errno
import os
from pathlib import Path

METADATA_FILE = "metadata.json"
DATA_FILE = Path("simple_storage", "checkpoint.headrace")
# With a storage backend, this takes its place, beside whatever the backend saves.
RECEIPTS_FILE = "controller_state.headrace"
# TransferQueue's own checkpoints have these instead.
FOREIGN_FILES = (Path("controller_state.pkl"), Path("simple_storage", "storage_unit_info.json"))

Location = str | os.PathLike[str]


def require(path: Path, remark: str = "") -> Path:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, f"checkpoint not found {remark}".strip(), str(path))
    return path
