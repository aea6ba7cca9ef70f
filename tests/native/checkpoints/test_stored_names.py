"""Pickles in checkpoints name modules, classes and functions, so each name that a release could write stays."""

import pickle

import pytest

RELEASED = {
    # The codec writes these.
    "headrace._codec.arrays": ["rebuild"],
    "headrace._codec.tensors": ["rebuild"],
    "headrace._codec.pickling": ["find_in_main", "load_tied", "rebuild_tensor_as", "set_attributes"],
    # A user's value can hold these, if only in an annotation of a class that is stored with it.
    "headrace": [
        *("AuthenticationError", "CorruptDataError", "DeadlineError", "DrainedError", "Error"),
        *("InvalidInputError", "NotFoundError", "StoreFullError", "UnavailableError"),
    ],
    "headrace._batch": ["Batch"],
    "headrace._client": ["Client", "connect", "connect_async"],
    "headrace._connection": ["Connection"],
    "headrace._partition": ["Changes", "Partition", "Row"],
    "headrace._server": ["Server", "serve", "serve_async"],
    "headrace._stream": ["Stream"],
    "headrace.ray": ["Deployment", "_find_again", "connect", "start"],
    "headrace.deepspeed": ["install"],
    "headrace.swap": ["TransferError", "aio_handle", "aio_read", "aio_write"],
    "headrace.torch": ["StreamDataset"],
}


@pytest.mark.parametrize(("module", "name"), [(module, name) for module, names in RELEASED.items() for name in names])
def test_a_released_name_resolves(module, name):
    found = pickle.loads(pickle.GLOBAL + f"{module}\n{name}\n".encode() + pickle.STOP)
    assert (found.__module__, found.__qualname__) == (module, name)
