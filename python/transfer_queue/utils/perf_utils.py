import dataclasses
import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from .logging_utils import get_logger

TQ_PERF_LOG_FLUSH_INTERVAL = float(os.environ.get("TQ_PERF_LOG_FLUSH_INTERVAL", 300))

_logger = get_logger(__name__)


@dataclasses.dataclass
class _Timings:
    count: int = 0
    total: float = 0.0
    least: float = math.inf
    greatest: float = 0.0

    def add(self, seconds: float) -> None:
        self.count += 1
        self.total += seconds
        self.least = min(self.least, seconds)
        self.greatest = max(self.greatest, seconds)

    def summarize(self, period: float) -> str:
        return (
            f"count={self.count} rate={self.count / period:.2f}/s "
            f"mean={self.total / self.count:.6f}s min={self.least:.6f}s max={self.greatest:.6f}s"
        )


class IntervalPerfMonitor:
    """Times operations, and logs a summary at level INFO every `TQ_PERF_LOG_FLUSH_INTERVAL` seconds."""

    def __init__(self, caller_name: str) -> None:
        self.caller_name = caller_name
        self._lock = threading.Lock()
        self._period_start = time.perf_counter()
        self._timings: defaultdict[str, _Timings] = defaultdict(_Timings)

    @contextmanager
    def measure(self, op_type: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._record(op_type, start, time.perf_counter())

    def _record(self, op_type: str, start: float, end: float) -> None:
        with self._lock:
            self._timings[op_type].add(end - start)
            period = end - self._period_start
            if period <= TQ_PERF_LOG_FLUSH_INTERVAL:
                return
            summary = "; ".join(f"{name}: {timings.summarize(period)}" for name, timings in self._timings.items())
            self._timings.clear()
            self._period_start = end
        _logger.info("%s, over the last %.1f s: %s", self.caller_name, period, summary)
