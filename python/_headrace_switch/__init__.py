"""Chooses whose package `transfer_queue` is imported: Headrace's, or TransferQueue's.

Headrace keeps its own in `headrace/drop-in`, so the two distributions share no file. Only the top package is chosen
here. Its modules then come from its folder, so the two cannot mix.

Every interpreter imports this module as it starts, which is why it is outside `headrace` and imports so little.
"""

import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder

PACKAGE = "transfer_queue"
VARIABLE = "HEADRACE_DROP_IN"
# Stands between the cause and the remedy in each error.
MENDING = ". To mend it, "
REINSTALL_ORIGINAL = "run `pip install --force-reinstall --no-deps TransferQueue`"


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return choose() if name == PACKAGE else None


def install() -> None:
    # A virtual environment's `.pth` files are read twice.
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def become_chosen_package(name: str) -> None:
    """Turns a module that is being imported into the package, in place, since other threads may be waiting for it."""
    from importlib.util import module_from_spec

    module = sys.modules[name]
    spec = module.__spec__
    assert spec is not None
    vars(spec).update(vars(choose()))
    vars(module).update(vars(module_from_spec(spec)))
    assert spec.loader is not None
    spec.loader.exec_module(module)


def choose() -> ModuleSpec:
    if not is_drop_in_on():
        return _find_original()
    return _find_put_first() or find_drop_in()


def is_drop_in_on() -> bool:
    value = os.environ.get(VARIABLE, "").strip()
    if value not in ("", "0", "1"):
        # Not an ImportError, which frameworks take for a package that is not installed.
        raise ValueError(f"{VARIABLE} is {value!r}{MENDING}set it to 0 or 1")
    return value != "0"


def is_drop_in(spec: ModuleSpec) -> bool:
    return any(os.path.exists(os.path.join(folder, "HEADRACE")) for folder in spec.submodule_search_locations or [])


def find_drop_in() -> ModuleSpec:
    """The one that belongs to the `headrace` which this process imports, if several are installed."""
    headrace = getattr(sys.modules.get("headrace"), "__spec__", None) or PathFinder.find_spec("headrace")
    if headrace is None or headrace.origin is None:
        raise ImportError(f"`{PACKAGE}` needs the package `headrace`, which is missing{MENDING}install Headrace again")
    # In a checkout, this is a link.
    folder = os.path.realpath(os.path.join(os.path.dirname(headrace.origin), "drop-in", PACKAGE))
    spec = _find_in(os.path.dirname(folder))
    if spec is None or not is_drop_in(spec):
        raise ImportError(f"Headrace's `{PACKAGE}` is missing from {folder!r}{MENDING}install Headrace again")
    return spec


def _find_put_first() -> ModuleSpec | None:
    """One that is ahead of the installed packages, as on `PYTHONPATH` or beside the script, is there on purpose."""
    site_folders = {os.path.realpath(folder) for folder in [*site.getsitepackages(), site.getusersitepackages()]}
    for folder in _search_path():
        if os.path.realpath(folder) in site_folders or os.path.isdir(os.path.join(folder, __name__)):
            break
        if spec := _find_in(folder):
            return spec
    return None


def _find_original() -> ModuleSpec:
    specs = [_find_in(folder) for folder in _search_path()]
    # An editable install may have a finder of its own.
    specs += [finder.find_spec(PACKAGE, None) for finder in sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]]
    for spec in specs:
        if spec and spec.submodule_search_locations and not is_drop_in(spec):
            return spec
    message = f"{VARIABLE} is 0, but TransferQueue's `{PACKAGE}` is missing{MENDING}unset it, or {REINSTALL_ORIGINAL}"
    raise ModuleNotFoundError(message, name=PACKAGE)


def _search_path() -> list[str]:
    return [folder for folder in sys.path if isinstance(folder, str)]


def _find_in(folder: str) -> ModuleSpec | None:
    spec = PathFinder.find_spec(PACKAGE, [folder])
    # A folder without `__init__.py` has no origin. Uninstalls leave such folders behind.
    return spec if spec and spec.origin else None
