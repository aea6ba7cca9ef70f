"""Turns columns into cells and back.

A put (`encoding`) takes each column through `classifying`, `describing` and `copying`. A get (`decoding`) starts from
the copied bytes, reads their description, and builds that kind of column. `pickling` serves values of no known kind.

Importing it imports none of torch, NumPy and tensordict. A value of theirs can be met only once they are loaded, and
they are loaded when one has to be rebuilt.
"""

from .classifying import has_plain_memory, is_non_tensor, is_plain_tensor, is_tensordict
from .copying import check_storage
from .decoding import Decoder
from .describing import entries, non_tensor_rows, split_tensor, split_tensordict
from .encoding import encode_columns
from .joining import join_rows, stack_non_tensors
from .listing import list_tags
from .pickling import dump_cell, dumps, load_bundle
from .ragged import nested_rows, ragged_axis, relabel_jagged, row_shapes
from .tensors import pack_tensors, rebuild, strided
from .unpickling import loads

__all__ = [
    "Decoder",
    "check_storage",
    "dump_cell",
    "dumps",
    "encode_columns",
    "entries",
    "has_plain_memory",
    "is_non_tensor",
    "is_plain_tensor",
    "is_tensordict",
    "join_rows",
    "list_tags",
    "load_bundle",
    "loads",
    "nested_rows",
    "non_tensor_rows",
    "pack_tensors",
    "ragged_axis",
    "rebuild",
    "relabel_jagged",
    "row_shapes",
    "split_tensor",
    "split_tensordict",
    "stack_non_tensors",
    "strided",
]
