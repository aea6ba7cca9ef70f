"""Loads pickles. Those of plain data name only what is listed here, none of which imports or evaluates anything."""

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
# Up to this length, a copy costs less than the calls of a reader.
_COPIED_BYTES_MAX = 1 << 16
_PLAIN = {
    "array": {"_array_reconstructor", "array"},
    "builtins": {
        *(kind.__name__ for kind in (bool, int, float, complex, str, bytes, bytearray, range, slice)),
        *(kind.__name__ for kind in (list, tuple, dict, set, frozenset)),
    },
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "datetime": {"date", "datetime", "time", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "fractions": {"Fraction"},
    "numpy": {"dtype", "ndarray", "record"},
    "numpy._core._internal": {"_convert_to_stringdtype_kwargs"},
    "numpy.ma": {"MaskedArray"},
    "numpy.ma.core": {"_mareconstruct"},
    "numpy.rec": {"recarray"},
    "numpy._core.multiarray": _NUMPY,
    "numpy.core.multiarray": _NUMPY,
    "tensordict._reductions": {"_make_td"},
    "tensordict._td": {"TensorDict"},
    "tensordict.tensorclass": {"NonTensorData"},
    "torch": {"Size", "Tensor", "device"},
    # It calls only what the pickle has had from this list.
    "torch._tensor": {"_rebuild_from_type_v2"},
    "torch._utils": {"_rebuild_nested_tensor", "_rebuild_parameter", "_rebuild_sparse_tensor"},
    "torch.nested._internal.nested_tensor": {"NestedTensor", "_rebuild_njt"},
    "torch.nn.parameter": {"Parameter"},
    "torch.serialization": {"_get_layout"},
    "uuid": {"UUID"},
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


class _Reader:
    """A file that lends out its memory. The unpickler peeks at all of it, and reads only to say how far it has got."""

    def __init__(self, pickled: Any) -> None:
        self._rest = memoryview(pickled)

    def peek(self, _length: int) -> memoryview:
        return self._rest

    def read(self, length: int) -> memoryview:
        part, self._rest = self._rest[:length], self._rest[length:]
        return part

    def readline(self) -> bytes:
        return bytes(self.read(len(io.BytesIO(self._rest).readline())))


def loads(pickled: Any, buffers: Iterable[Any] | None = None) -> Any:
    file: Any = io.BytesIO(pickled) if len(pickled) <= _COPIED_BYTES_MAX else _Reader(pickled)
    return _Unpickler(file, buffers=buffers).load()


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
