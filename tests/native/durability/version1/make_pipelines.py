"""Made `pipelines.tar.xz`, a folder of format 1 with long cells, a limit and a lease that has partly ended.

It must never be made again. Run from `tests/`, as `python -m native.durability.version1.make_pipelines`.
"""

import os
import secrets
import tarfile
import tempfile
from pathlib import Path

import headrace
from native.checkpoints.version2 import make as checkpoint
from native.durability.version1.make import anonymous, serve
from support.processes import Processes

ARCHIVE = Path(__file__).with_name("pipelines.tar.xz")


def end_in_part(parts):
    """Returns the batch, which still holds one row."""
    parts.put({"x": [b""] * 4}, ["acknowledged", "failed", "returned", "held"])
    batch = parts.take("update", ["x"], 4, max_attempts=1)
    batch.release([1])
    batch.release([2], failed=False)
    batch.acknowledge([0])
    return batch


def main():
    os.environ["HEADRACE_TOKEN"] = secrets.token_hex(32)
    with tempfile.TemporaryDirectory() as folder, Processes() as processes:
        with headrace.serve("16MiB", data_dir=folder) as server, headrace.connect(server.address) as client:
            checkpoint.begin(client)
        # A compaction restates the first pieces, and later entries go on from those.
        while Path(folder, "controller", "0000000001.journal").exists():
            with headrace.serve("16MiB", data_dir=folder) as server, headrace.connect(server.address) as client:
                client.partitions()

        server = serve(processes, folder)
        with headrace.connect(server.address) as client:
            checkpoint.finish(client)
            _held = end_in_part(client.partition("parts"))
            server.crash()
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(folder, "folder", filter=anonymous)


if __name__ == "__main__":
    main()
