"""What `headrace doctor` says of the package `transfer_queue`."""

import csv
import importlib.metadata
import importlib.util
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import NamedTuple

import _headrace_switch as switch


class Finding(NamedTuple):
    detail: str
    remedy: str | None = None
    is_broken: bool = False


def examine() -> Finding:
    try:
        return _describe(_find_imported())
    except (ImportError, ValueError) as error:
        cause, _, remedy = str(error).rpartition(switch.MENDING)
        return Finding(cause, remedy, is_broken=True)


def _find_imported() -> ModuleSpec:
    spec = importlib.util.find_spec(switch.PACKAGE)
    # Without the hook, a lone module stands in for the package, and makes the choice once it is imported.
    return spec if spec and spec.origin and spec.submodule_search_locations else switch.choose()


def _describe(spec: ModuleSpec) -> Finding:
    folder = _folder(spec)
    if switch.is_drop_in(spec):
        detail = f"`transfer_queue` is Headrace's, from {folder}"
    elif not switch.is_drop_in_on():
        detail = f"`transfer_queue` is TransferQueue's, from {folder}, since {switch.VARIABLE} is 0"
    else:
        detail = f"`transfer_queue` is not Headrace's, since {folder} comes first on Python's path"
        return Finding(detail, f"put {_folder(switch.find_drop_in()).parent} first on PYTHONPATH")
    for original in importlib.metadata.distributions(name="TransferQueue"):
        if missing := _missing_files(original):
            detail += f". TransferQueue {original.version} has lost {len(missing)} of its files, and cannot be used"
            return Finding(detail, switch.REINSTALL_ORIGINAL, is_broken=missing[0].is_relative_to(folder))
    return Finding(detail)


def _folder(spec: ModuleSpec) -> Path:
    return Path(str(spec.origin)).parent


def _missing_files(distribution: importlib.metadata.Distribution) -> list[Path]:
    # Not `distribution.files`, which leaves out the missing ones from Python 3.12 on.
    names = [row[0] for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()) if row]
    own = [name for name in names if name.startswith(f"{switch.PACKAGE}/") and not name.endswith(".pyc")]
    return [path for name in own if not (path := Path(str(distribution.locate_file(name)))).exists()]
