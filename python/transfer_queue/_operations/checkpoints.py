"""The calls that save or load only the controller, or only the storage."""

from pathlib import Path

from headrace._running import Steps, finished_batches

from .._checkpoints.layout import DATA_FILE, FOREIGN_FILES, Location, require
from .store import Store


class CheckpointOperations(Store):
    def save_controller_checkpoint(self, path: Location) -> Steps[None]:
        """Write keys, tags and consumption, with no values, to one file."""
        yield self.client.save_checkpoint(path, False, finished_batches())

    def load_controller_checkpoint(self, path: Location) -> Steps[None]:
        """Replace keys, tags and consumption. Rows that are stored already keep their values."""
        file = require(Path(path))
        controller_file, unit_list = (file.parent / name for name in FOREIGN_FILES)
        if file == controller_file and unit_list.exists() and not (file.parent / DATA_FILE).exists():
            # TransferQueue's halves are loaded only together, since nothing else says that they name the same rows.
            yield from self._load_foreign(file.parent)
        else:
            yield self.client.load_checkpoint(file)

    def save_storage_checkpoint(self, checkpoint_dir: Location) -> Steps[None]:
        """Write the values, and the bookkeeping of the same moment: only together are they one consistent cut."""
        (checkpoint_dir / DATA_FILE).parent.mkdir(parents=True, exist_ok=True)
        yield self.client.save_checkpoint(checkpoint_dir / DATA_FILE, True, finished_batches())

    def load_storage_checkpoint(self, checkpoint_dir: Location) -> Steps[None]:
        """Replace the values and the bookkeeping."""
        file = checkpoint_dir / DATA_FILE
        if not file.exists() and any((checkpoint_dir / name).exists() for name in FOREIGN_FILES):
            yield from self._load_foreign(Path(checkpoint_dir))
        else:
            yield self.client.load_checkpoint(require(file, f"and no {FOREIGN_FILES[0]} either"))

    def _load_foreign(self, folder: Path) -> Steps[None]:
        # It imports torch.
        from .._checkpoints.foreign.loading import load_foreign

        return load_foreign(self.client, folder)
