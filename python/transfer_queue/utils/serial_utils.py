"""An object as a list of buffers: a pickle, then the memory of each tensor and array in it, uncopied.

The class names are TransferQueue's; the format is not MessagePack. Decode only what a trusted peer sent.
"""

import pickle
from typing import Any

from headrace import _codec


class MsgpackEncoder:
    def encode(self, obj: object) -> list[bytes | memoryview]:
        """The buffers share memory with the tensors in `obj`."""
        kept_out: list[pickle.PickleBuffer] = []
        pickled = _codec.dumps(obj, kept_out.append)
        return [pickled, *(buffer.raw() for buffer in kept_out)]


class MsgpackDecoder:
    def __init__(self, t: Any = None) -> None:
        """`t` is the type to expect. The buffers name their own types, so it changes nothing."""

    def decode(self, bufs: Any) -> Any:
        """Tensors share memory with the buffers that are writable, and get a copy of those that are not."""
        frames = [memoryview(frame) for frame in (bufs if isinstance(bufs, list | tuple) else [bufs])]
        if not frames:
            raise ValueError("there are no buffers to decode")
        # Torch would write to read-only memory regardless.
        buffers = [memoryview(bytearray(frame)) if frame.readonly else frame for frame in frames[1:]]
        return _codec.loads(frames[0], buffers=buffers)
