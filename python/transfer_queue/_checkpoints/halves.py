"""The built-in store's part in the calls that save or load only the controller, or only the storage."""

from pathlib import Path

from headrace import _native
from headrace._running import Steps

from .layout import DATA_FILE, FOREIGN_FILES, Location, require


def save_storage(client: _native.Client, folder: Location) -> Steps[None]:
    """The file has the bookkeeping too, since only then is it one consistent cut."""
    (folder / DATA_FILE).parent.mkdir(parents=True, exist_ok=True)
    yield client.save_checkpoint(folder / DATA_FILE)


def load_storage(client: _native.Client, folder: Location) -> Steps[None]:
    if not (folder / DATA_FILE).exists() and any((folder / name).exists() for name in FOREIGN_FILES):
        # It imports torch.
        from .foreign.loading import load_foreign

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
