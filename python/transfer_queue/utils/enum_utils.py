from enum import Enum


class Role(str, Enum):
    CONTROLLER = "TransferQueueController"
    STORAGE = "TransferQueueStorage"
    CLIENT = "TransferQueueClient"


class ProductionStatus(str, Enum):
    NOT_PRODUCED = "0"
    READY_FOR_CONSUME = "1"
