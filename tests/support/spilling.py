"""Rows that outgrow memory, and the files that they end up in."""

import random
from pathlib import Path

from support.census import files_under
from support.deployments import measured_units
from support.metrics import exporting, scrape
from support.waiting import wait_until


def value_of(key, length):
    return random.Random(key).randbytes(length)


def put_rows(partition, keys, length, **options):
    partition.put({"x": [value_of(key, length) for key in keys]}, keys, **options)


def fill(partition, keys, length, rows_per_put=8):
    for start in range(0, len(keys), rows_per_put):
        put_rows(partition, keys[start : start + rows_per_put], length)


def are_intact(partition, keys, length):
    return partition.get(keys)["x"] == [value_of(key, length) for key in keys]


def wait_for_spills(address):
    """Until the oldest rows are only on disk. Spills run in parallel, so later ones may end first."""

    def are_over():
        page = scrape(endpoint)
        used, capacity = (page.by("tier", f"headrace_unit_{it}_bytes") for it in ("used", "capacity"))
        # Space on disk is taken when a write begins. Padding to whole blocks is far less than one write.
        is_writing = page.value("tq_storage_ssd_active_bytes") < 0.99 * used["disk"]
        return used["memory"] <= 0.75 * capacity["memory"] and not is_writing

    with exporting(address) as endpoint:
        wait_until(are_over)


def segments(folder):
    return sorted(Path(folder).glob("**/*.bin"))


def bytes_on_disk(folder):
    return sum(file.st_blocks * 512 for path, file in files_under(folder).items() if path.suffix == ".bin")


def find_on_disk(folder, value):
    """The file and the offset at which a value starts."""
    found = ((segment, segment.read_bytes().find(value[:64])) for segment in segments(folder))
    return next((segment, offset) for segment, offset in found if offset >= 0)


def flip_bit(file, offset):
    with open(file, "r+b") as opened:
        opened.seek(offset)
        byte = opened.read(1)[0]
        opened.seek(offset)
        opened.write(bytes([byte ^ 1]))


def unit_status(address):
    [unit] = measured_units(address)
    return unit
