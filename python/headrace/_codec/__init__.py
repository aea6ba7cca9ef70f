"""Turns columns into cells and back.

Importing it imports none of torch, NumPy and tensordict. A value of theirs can be met only once they are loaded, and
they are loaded when one has to be rebuilt.
"""

from .containers import entries, is_tensordict, relabel_jagged, split_tensor, split_tensordict
from .containers import join as join_rows
from .decoding import decode_columns
from .encoding import add_column, encode_columns
from .non_tensors import is_non_tensor
from .non_tensors import rows_of as non_tensor_rows
from .non_tensors import stack as stack_non_tensors
from .pickling import dump as dump_cell
from .pickling import dumps, load_bundle
from .tensors import check_storage, has_plain_memory, nested_rows, ragged_axis, rebuild, strided
from .tensors import is_plain as is_plain_tensor
from .tensors import pack as pack_tensors

__all__ = [
    "add_column",
    "check_storage",
    "decode_columns",
    "dump_cell",
    "dumps",
    "encode_columns",
    "entries",
    "has_plain_memory",
    "is_non_tensor",
    "is_plain_tensor",
    "is_tensordict",
    "join_rows",
    "load_bundle",
    "nested_rows",
    "non_tensor_rows",
    "pack_tensors",
    "ragged_axis",
    "rebuild",
    "relabel_jagged",
    "split_tensor",
    "split_tensordict",
    "stack_non_tensors",
    "strided",
]
