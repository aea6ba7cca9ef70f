"""What a deployment's units hold and have moved, by their own counters."""

import contextlib

from support.metrics import exporting, scrape


class Meter:
    def __init__(self, endpoint):
        self._endpoint = endpoint

    def total(self, name, **labels):
        return sum(sample.value for sample in scrape(self._endpoint).matching(name, **labels))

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


@contextlib.contextmanager
def metering(address):
    with exporting(address) as endpoint:
        yield Meter(endpoint)
