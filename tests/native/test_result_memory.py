"""A client keeps the memory of dropped results for its next read."""

import resource

import pytest

import headrace

ROWS, ROW_BYTES = 1024, 32 << 10


@pytest.mark.parametrize("kind", ["text", "bytes", "pickled"])
def test_a_repeated_get_of_strings_needs_no_new_pages(processes, kind):
    def count_faults():
        train = headrace.connect(headrace.serve("256M").address).partition("train")
        wrap, keys = {"text": str, "bytes": str.encode, "pickled": lambda text: [text]}[kind], []
        # One at a time, so that the heap has no room left over from the put.
        for row in range(ROWS):
            keys.append(str(row))
            train.put({field: [wrap(f"{field}{row}".ljust(ROW_BYTES))] for field in "abc"}, keys[-1:])
        counts = []
        for _ in range(4):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            assert train.get(keys)["c"][-1] == wrap(f"c{ROWS - 1}".ljust(ROW_BYTES))
            counts.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
        return counts

    pages = 3 * ROWS * ROW_BYTES // resource.getpagesize()
    assert min(processes.call(count_faults).hear()[1:]) < pages / 10
