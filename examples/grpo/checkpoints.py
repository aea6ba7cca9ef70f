"""Keep the model's checkpoints and the tasks' marks in step, so that a killed job resumes with the right samples."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from settings import TASKS

import headrace


def path_of(folder: Path, step: int) -> Path:
    return folder / f"step-{step}.pt"


def save(train: headrace.Partition, folder: Path, step: int, write: Callable[[BinaryIO], None]) -> None:
    # Mark first. A task keeps two marks, so the previous checkpoint still has its own if this save never ends.
    for task in TASKS:
        train.mark(task, f"step-{step}")
    with open(folder / "draft", "wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(folder / "draft", path_of(folder, step))
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)  # or a power cut could undo the renaming
    os.close(descriptor)
    for older in set(folder.glob("step-*.pt")) - {path_of(folder, step)}:
        older.unlink()


def resume(client: headrace.Client, folder: Path) -> int:
    """Take the tasks back to the newest checkpoint, and return its step. Call it before any of them starts."""
    step = max((int(path.stem.removeprefix("step-")) for path in folder.glob("step-*.pt")), default=0)
    train = client.partition("train")
    # Only `update` has lost work. The others are rewound too, which frees the killed job's batches at once.
    for task in TASKS:
        if step:
            train.rewind(task, f"step-{step}")
        else:
            train.rewind(task)
            train.mark(task, "step-0")  # keeps the rows stored until there is a checkpoint
    client.weights("policy").remove()  # they may come from updates that were lost
    return step
