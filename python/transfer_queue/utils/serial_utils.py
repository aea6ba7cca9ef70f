"""Where TransferQueue 0.1.4 kept its encoder."""

from .._legacy.encoding import MsgpackDecoder, MsgpackEncoder

__all__ = ["MsgpackDecoder", "MsgpackEncoder"]
