"""TransferQueue's message envelope, for callers that build their own. Headrace's servers do not speak it."""

import dataclasses
import secrets
import time
from enum import Enum
from typing import Any

from .serial_utils import MsgpackDecoder, MsgpackEncoder


class ZMQRequestType(str, Enum):
    """The kinds that either 0.1.4 or 0.1.11 knows."""

    CHECK_CONSUMPTION = "CHECK_CONSUMPTION"
    CLEAR_DATA = "CLEAR_DATA"
    CLEAR_DATA_ERROR = "CLEAR_DATA_ERROR"
    CLEAR_DATA_RESPONSE = "CLEAR_DATA_RESPONSE"
    CLEAR_META = "CLEAR_META"
    CLEAR_META_RESPONSE = "CLEAR_META_RESPONSE"
    CLEAR_PARTITION = "CLEAR_PARTITION"
    CLEAR_PARTITION_RESPONSE = "CLEAR_PARTITION_RESPONSE"
    CONSUMPTION_RESPONSE = "CONSUMPTION_RESPONSE"
    GET_CLEAR_META = "GET_CLEAR_META"
    GET_CLEAR_META_RESPONSE = "GET_CLEAR_META_RESPONSE"
    GET_CONSUMPTION = "GET_CONSUMPTION"
    GET_DATA = "GET"
    GET_DATA_RESPONSE = "GET_DATA_RESPONSE"
    GET_ERROR = "GET_ERROR"
    GET_LIST_PARTITIONS = "GET_LIST_PARTITIONS"
    GET_META = "GET_META"
    GET_META_RESPONSE = "GET_META_RESPONSE"
    GET_METRICS = "GET_METRICS"
    GET_PARTITION_META = "GET_PARTITION_META"
    GET_PARTITION_META_RESPONSE = "GET_PARTITION_META_RESPONSE"
    GET_PRODUCTION = "GET_PRODUCTION"
    HANDSHAKE = "HANDSHAKE"
    HANDSHAKE_ACK = "HANDSHAKE_ACK"
    KV_LIST = "KV_LIST"
    KV_LIST_RESPONSE = "KV_LIST_RESPONSE"
    KV_RETRIEVE_KEYS = "KV_RETRIEVE_KEYS"
    KV_RETRIEVE_KEYS_RESPONSE = "KV_RETRIEVE_KEYS_RESPONSE"
    KV_RETRIEVE_META = "KV_RETRIEVE_META"
    KV_RETRIEVE_META_RESPONSE = "KV_RETRIEVE_META_RESPONSE"
    LIST_PARTITIONS_RESPONSE = "LIST_PARTITIONS_RESPONSE"
    LOAD_CONTROLLER_CHECKPOINT = "LOAD_CONTROLLER_CHECKPOINT"
    LOAD_CONTROLLER_CHECKPOINT_RESPONSE = "LOAD_CONTROLLER_CHECKPOINT_RESPONSE"
    LOAD_STORAGE_CHECKPOINT = "LOAD_STORAGE_CHECKPOINT"
    LOAD_STORAGE_CHECKPOINT_RESPONSE = "LOAD_STORAGE_CHECKPOINT_RESPONSE"
    MARK_CLEARING = "MARK_CLEARING"
    MARK_CLEARING_RESPONSE = "MARK_CLEARING_RESPONSE"
    METRICS_RESPONSE = "METRICS_RESPONSE"
    NOTIFY_DATA_UPDATE = "NOTIFY_DATA_UPDATE"
    NOTIFY_DATA_UPDATE_ACK = "NOTIFY_DATA_UPDATE_ACK"
    NOTIFY_DATA_UPDATE_ERROR = "NOTIFY_DATA_UPDATE_ERROR"
    PRODUCTION_RESPONSE = "PRODUCTION_RESPONSE"
    PUT_DATA = "PUT"
    PUT_DATA_RESPONSE = "PUT_DATA_RESPONSE"
    PUT_ERROR = "PUT_ERROR"
    PUT_GET_ERROR = "PUT_GET_ERROR"
    PUT_GET_OPERATION_ERROR = "PUT_GET_OPERATION_ERROR"
    REQUEST_ERROR = "REQUEST_ERROR"
    RESET_CONSUMPTION = "RESET_CONSUMPTION"
    RESET_CONSUMPTION_RESPONSE = "RESET_CONSUMPTION_RESPONSE"
    SAVE_CONTROLLER_CHECKPOINT = "SAVE_CONTROLLER_CHECKPOINT"
    SAVE_CONTROLLER_CHECKPOINT_RESPONSE = "SAVE_CONTROLLER_CHECKPOINT_RESPONSE"
    SAVE_STORAGE_CHECKPOINT = "SAVE_STORAGE_CHECKPOINT"
    SAVE_STORAGE_CHECKPOINT_RESPONSE = "SAVE_STORAGE_CHECKPOINT_RESPONSE"
    SET_CUSTOM_META = "SET_CUSTOM_META"
    SET_CUSTOM_META_RESPONSE = "SET_CUSTOM_META_RESPONSE"


@dataclasses.dataclass
class ZMQMessage:
    request_type: ZMQRequestType
    sender_id: str
    receiver_id: str | None
    body: dict[str, Any]
    request_id: str = dataclasses.field(default_factory=lambda: secrets.token_hex(4))
    timestamp: float = dataclasses.field(default_factory=time.time)

    @classmethod
    def create(
        cls, request_type: ZMQRequestType, sender_id: str, body: dict[str, Any], receiver_id: str | None = None
    ) -> "ZMQMessage":
        return cls(request_type, sender_id, receiver_id, body)

    def serialize(self) -> list[bytes | memoryview]:
        """Frames that share memory with the tensors in the body."""
        return MsgpackEncoder().encode(self)

    @classmethod
    def deserialize(cls, frames: Any) -> "ZMQMessage":
        message = MsgpackDecoder().decode(frames)
        if not isinstance(message, ZMQMessage):
            raise ValueError(f"the frames hold a {type(message).__name__}, not a ZMQMessage")
        return message
