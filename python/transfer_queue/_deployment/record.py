"""What a process knows of its deployment."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..storage.bootstrap.provider import IS_BORROWED


@dataclass
class Deployment:
    config: Any
    # Its actor, or whatever stands in for one.
    controller: Any
    # The units' actors by name, or the handles of a backend's servers.
    storage: Any = field(default_factory=dict)
    # Set in the process that started it.
    stop: Callable[[], None] | None = None
    process: int = field(default_factory=os.getpid)
    # Whether it has been told to end, although it may still answer.
    is_ending: Callable[[], bool] = lambda: False
    # Gives a controller that has restarted its settings again, unless its actor does.
    renew_settings: Callable[[], None] = lambda: None
    # Whether the controller was there before it, and so stays after it.
    has_lasting_controller: bool = False

    @property
    def leaves_values_behind(self) -> bool:
        """In a backend that outlasts it, with no controller left that knows of them."""
        backend = self.config.backend
        return not self.has_lasting_controller and bool(backend[backend.storage_backend].get(IS_BORROWED))
