"""A running process's children, threads, descriptors and files. Any of them may go between being listed and read."""

import contextlib
import os
from pathlib import Path

import psutil

_ENDED = (FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess)


def descendants_named(name, pid=None):
    names = _read_each(psutil.Process(pid).children(recursive=True), psutil.Process.name)
    return [child for child in names if names[child] == name]


def thread_statuses(pid="self"):
    """`{thread id: {field: text}}`"""

    def status(thread):
        lines = Path(f"/proc/{pid}/task/{thread}/status").read_text().splitlines()
        return {field: text.strip() for field, text in (line.split(":", 1) for line in lines)}

    return _read_each(os.listdir(f"/proc/{pid}/task"), status)


def descriptors(pid="self", read=os.readlink):
    """`{path of the descriptor: what is read from that}`"""
    return _read_each(list(Path(f"/proc/{pid}/fd").iterdir()), read)


def paths_under(folder):
    """Unlike `rglob`, it passes over a folder that goes."""
    return [Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files]


def files_under(folder, read=Path.stat):
    """`{path: what is read from that}`"""
    return _read_each(filter(Path.is_file, paths_under(folder)), read)


def _read_each(listed, read):
    found = {}
    for each in listed:
        with contextlib.suppress(*_ENDED):
            found[each] = read(each)
    return found
