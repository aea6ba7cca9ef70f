"""Makes a batch of a take."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from .. import _native
from .._batch import Batch, Taken
from .._codec import Decoder
from .._connection import Connection
from .._device import Staging, open_device
from .._errors import UnavailableError
from .._outages import Patience
from .._running import Steps
from .consumers import Asker

# Those that this process has made, by partition and task.
_rewinds: Counter[tuple[str, str] | None] = Counter()


def note_rewind(place: tuple[str, str] | None) -> None:
    """It has ended the leases of what was prefetched. `None` is for a load, which rewinds all tasks."""
    _rewinds[place] += 1


class Request:
    """A take that can be made again and again. Making this touches no device."""

    def __init__(
        self,
        connection: Connection,
        partition: str,
        task: str,
        fields: Iterable[str],
        rows: int | None,
        options: Mapping[str, Any],
    ) -> None:
        self._connection = connection
        self._partition = partition
        self._task = task
        self._arguments = task, reusable(fields), rows
        self.options = dict(options)
        self._device = self.options.pop("device", None)
        self.is_jagged = self.options.get("jagged", False)
        # Those of a stream's batches whose acknowledgement was cancelled, or gave up on an outage.
        self.unanswered: set[_native.Lease] = set()

    def check(self) -> None:
        self.call(None, Asker(0))

    def open_device(self) -> Staging | None:
        return open_device(self._device)

    def call(self, staging: Staging | None, asker: Asker, *, previews: bool = False, **overrides: Any) -> _native.Call:
        streaming = _native.Streaming(self._connection.native, self._partition)
        return streaming.take(*self._arguments, self.options | overrides, staging is not None, previews, asker)

    def current_filter(self) -> object:
        """Equal to an earlier one unless the caller has changed `where` since."""
        return _snapshot(self.options.get("where"))

    def count_rewinds(self) -> int:
        return _rewinds[self._partition, self._task] + _rewinds[None]

    def is_fit(self, taken: Taken) -> bool:
        """Whether the rows pass `where` as it is now. A share is not its rank's to judge, since it was cut for all."""
        is_share = self.options.get("ranks") is not None or self.options.get("replicas") is not None
        return is_share or taken.rows.all_pass(self.options.get("where"))

    def fetch(self, staging: Staging | None, asker: Asker, **overrides: Any) -> Steps[Taken]:
        if not self._connection.is_open:
            # A malformed take does not wait.
            self.check()
            yield from self._connection.open()
        if staging is None:
            decoder = Decoder(jagged=self.is_jagged)
            return Taken((yield from decoder.follow(self.call(None, asker, previews=True, **overrides))), decoder)
        patience = self.patience(**overrides)
        while True:
            taken = Taken((yield self.call(staging, asker, **overrides)))
            try:
                yield from taken.land(staging, self.is_jagged)
            except UnavailableError as failure:
                # Its rows have gone back undelivered, which is no failed attempt.
                yield from patience.outwait(failure)
                overrides["timeout"] = patience.remaining_timeout()
            else:
                return taken

    def patience(self, **overrides: Any) -> Patience:
        return Patience(self._connection.native, (self.options | overrides).get("timeout", _native.TAKE_TIMEOUT))

    def deliver(self, taken: Taken) -> Batch:
        return Batch(self._connection.native, self._partition, taken, self.is_jagged)

    def take(self, asker: Asker) -> Steps[Batch]:
        return self.deliver((yield from self.fetch(self.open_device(), asker)))


def reusable(names: Any) -> Any:
    """An iterator's names, for more than one call. What is no collection of names is left for the call to refuse."""
    return names if isinstance(names, str) or not isinstance(names, Iterable) else [*names]


def _snapshot(value: Any) -> object:
    return {name: _snapshot(part) for name, part in value.items()} if isinstance(value, Mapping) else repr(value)
