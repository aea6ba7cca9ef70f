"""What a deployment's units hold and have moved, by their own counters."""

import contextlib

from support.metrics import exporting, try_scrape
from support.waiting import wait_until


class Meter:
    def __init__(self, endpoint):
        self._endpoint = endpoint

    def total(self, name, **labels):
        return sum(sample.value for sample in wait_until(self._whole_page).matching(name, **labels))

    def used(self):
        return self.total("headrace_unit_used_bytes", tier="memory")

    def is_empty(self):
        return self.used() == 0 and self.total("tq_storage_ssd_active_bytes") == 0

    def moved(self, direction):
        return self.total("headrace_unit_transferred_bytes_total", direction=direction)

    def read_from_disk(self):
        return self.total("headrace_unit_disk_bytes_total", direction="read")

    def waiting_for_room(self):
        return self.total("headrace_unit_waiting_writers")

    def _whole_page(self):
        """A scrape leaves out a unit that is slow to answer, and fails while the controller is slow or restarts."""
        page = try_scrape(self._endpoint)
        return page if page and all(unit.value for unit in page.matching("headrace_unit_up")) else None


@contextlib.contextmanager
def metering(address):
    with exporting(address) as endpoint:
        yield Meter(endpoint)
