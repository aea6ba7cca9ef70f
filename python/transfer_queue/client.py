from typing import Any

from headrace import _native

from . import _config
from ._server_info import ZMQServerInfo, address_of, secret_of


class TransferQueueClient:
    def __init__(self, client_id: str, controller_info: ZMQServerInfo) -> None:
        self.client_id = client_id
        self._native: _native.Client = _native.connect(address_of(controller_info), secret_of(controller_info)).wait()

    def initialize_storage_manager(self, manager_type: str, config: Any) -> None:
        self._native.introduce(
            [(address_of(info), secret_of(info) or "") for info in _config.unit_infos(config)]
        ).wait()

    def close(self) -> None:
        self._native.close()
