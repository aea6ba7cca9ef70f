"""Loads pickles. Those of plain data name only what is listed here, none of which runs code that the data chooses."""

import functools
import importlib
import io
import os
import pickle
from collections.abc import Iterable
from typing import Any

from .._errors import InvalidInputError

_VARIABLE = "HEADRACE_UNPICKLE"
_NUMPY = {"_reconstruct", "scalar"}
_PLAIN = {
    "builtins": {
        *(kind.__name__ for kind in (bool, int, float, complex, str, bytes, bytearray, range, slice)),
        *(kind.__name__ for kind in (list, tuple, dict, set, frozenset)),
    },
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "datetime": {"date", "datetime", "time", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "fractions": {"Fraction"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": _NUMPY,
    "numpy.core.multiarray": _NUMPY,
    "torch": {"Size", "Tensor", "device"},
    # It calls only what the pickle has had from this list.
    "torch._tensor": {"_rebuild_from_type_v2"},
    "torch._utils": {"_rebuild_nested_tensor", "_rebuild_parameter", "_rebuild_sparse_tensor"},
    "torch.nested._internal.nested_tensor": {"NestedTensor", "_rebuild_njt"},
    "torch.nn.parameter": {"Parameter"},
    "torch.serialization": {"_get_layout"},
    "headrace._codec.arrays": {"rebuild"},
    "headrace._codec.pickling": {"load_tied", "rebuild_tensor_as", "set_attributes"},
    "headrace._codec.tensors": {"rebuild"},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (plain := _find_plain(module, name)) is not None:
            return plain
        if not _allows_code():
            raise pickle.UnpicklingError(f"it needs {f'{module}.{name}'!r}, and {_VARIABLE} allows only plain data")
        return super().find_class(module, name)


def loads(pickled: Any, buffers: Iterable[Any] | None = None) -> Any:
    return _Unpickler(io.BytesIO(pickled), buffers=buffers).load()


@functools.lru_cache(maxsize=256)
def _find_plain(module: str, name: str) -> Any:
    if name in _PLAIN.get(module, ()):
        return getattr(importlib.import_module(module), name)
    if module == "torch":
        torch = importlib.import_module(module)
        return found if isinstance(found := vars(torch).get(name), torch.dtype) else None
    return None


def _allows_code() -> bool:
    setting = os.environ.get(_VARIABLE, "").strip().lower() or "any"
    if setting not in ("any", "plain"):
        raise InvalidInputError(f'{_VARIABLE} is {setting!r}; it can be "any" or "plain"')
    return setting == "any"
