"""An unpickler that makes data and nothing else."""

import collections
import datetime
import decimal
import fractions
import pathlib
import pickle
from typing import Any, ClassVar

import torch

from headrace import InvalidInputError

from . import arrays, tensors


class Record:
    """Stands in for TransferQueue's private classes, of which only the attributes matter."""


def _read_storage(saved: bytes) -> tensors.Storage:
    return tensors.read_storage(saved, lambda file: _StorageUnpickler(file).load())


_PLAIN_CLASSES = {
    "builtins": [bool, complex, dict, float, frozenset, int, list, range, set, slice],
    "collections": [collections.Counter, collections.OrderedDict, collections.defaultdict, collections.deque],
    "datetime": [datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone],
    "decimal": [decimal.Decimal],
    "fractions": [fractions.Fraction],
    "pathlib": [pathlib.PosixPath, pathlib.PurePosixPath],
    "torch": [torch.Size, torch.device],
}
_ALLOWED: dict[str, Any] = {
    **{f"{module}.{kind.__name__}": kind for module, kinds in _PLAIN_CLASSES.items() for kind in kinds},  # type: ignore[attr-defined]
    **{f"torch.{name}": dtype for name, dtype in (tensors.DTYPES | tensors.STORAGE_DTYPES).items()},
    "torch.storage.UntypedStorage": torch.uint8,
    "torch.storage._load_from_bytes": _read_storage,
    "torch._utils._rebuild_tensor_v2": tensors.rebuild_typed,
    "torch._utils._rebuild_tensor_v3": tensors.rebuild,
    "numpy.dtype": arrays.begin_dtype,
    "numpy.ndarray": arrays.begin_array,
    "numpy._core.multiarray._reconstruct": arrays.begin_array,
    "numpy._core.multiarray.scalar": arrays.scalar,
    "numpy._core.numeric._frombuffer": arrays.from_buffer,
    "transfer_queue.controller.DataPartitionStatus": Record,
    "transfer_queue.controller.FieldMeta": Record,
}
# Their names in NumPy 1 and Python 3.13.
_OTHER_MODULE_NAMES = {
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
    "pathlib._local": "pathlib",
}


class RestrictedUnpickler(pickle._Unpickler):
    """It extends the unpickler that is written in Python, since only that one lets an instruction be replaced."""

    stack: list[Any]
    memo: dict[int, Any]
    read: Any

    def find_class(self, module: str, name: str) -> Any:
        allowed = _ALLOWED.get(f"{_OTHER_MODULE_NAMES.get(module, module)}.{name}")
        if allowed is None:
            raise InvalidInputError(f"it holds a {module}.{name}, which is refused since unpickling it could run code")
        return allowed

    def _set_state(self) -> None:
        """The standard instruction sets any attribute of any object, an allowed class included."""
        state, target = self.stack.pop(), self.stack[-1]
        # A special name would decide how the record is pickled in its turn.
        if type(target) is Record and type(state) is dict and not any(name.startswith("__") for name in state):
            vars(target).update(state)
        elif type(target) is arrays.Unfinished:
            self.stack[-1] = target.finish(state)
            # Only its state has been remembered since, so the search is short.
            place = next((place for place in reversed(self.memo) if self.memo[place] is target), None)
            if place is not None:
                self.memo[place] = self.stack[-1]
        else:
            raise pickle.UnpicklingError(f"it sets the state of a {type(target).__name__}")

    def _read_bytearray(self) -> None:
        """The standard instruction fills as much memory as a damaged length says."""
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    def _refuse_extension(self) -> None:
        raise pickle.UnpicklingError("it names a global by number")

    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.BUILD[0]: _set_state,
        pickle.BYTEARRAY8[0]: _read_bytearray,
        **dict.fromkeys(pickle.EXT1 + pickle.EXT2 + pickle.EXT4, _refuse_extension),
    }


class _StorageUnpickler(RestrictedUnpickler):
    def persistent_load(self, description: Any) -> Any:
        return description
