"""Classes that a program defines in its own script."""

import sys

import pytest

import headrace

WRITER = """
import dataclasses, enum, multiprocessing, sys, threading
import headrace

LOCK = threading.Lock()

class Verdict(enum.Enum):
    GOOD = 1

@dataclasses.dataclass
class Sample:
    text: str
    verdict: Verdict

    def shout(self):
        return self.text.upper()

class Bound:
    def lock(self):
        return LOCK

def exchange(address, key, other):
    train = headrace.connect(address).partition("train")
    sample = Sample("hello", Verdict.GOOD)
    train.put({"sample": [sample], "bound": [Bound()]}, [key], tags=[{"verdict": Verdict.GOOD}])
    read = train.get([other])
    is_same = read["sample"] == [sample] and read["bound"][0].lock() is LOCK
    print(is_same and train.list()[other]["verdict"] is Verdict.GOOD, flush=True)

if __name__ == "__main__":
    exchange(sys.argv[1], "parent", "parent")
    child = multiprocessing.get_context("spawn").Process(target=exchange, args=(sys.argv[1], "child", "parent"))
    child.start()
    child.join()
    exchange(sys.argv[1], "parent", "child")
"""

NAMESAKE = """
import sys
import headrace

class Sample:
    pass

[sample] = headrace.connect(sys.argv[1]).partition("train").get(["child"], ["sample"])["sample"]
print((isinstance(sample, Sample), sample.shout()))
"""


@pytest.fixture
def run_script(processes, tmp_path, address):
    def run(name, source):
        (tmp_path / name).write_text(source)
        return processes.start(sys.executable, tmp_path / name, address)

    return run


@pytest.fixture
def verdicts(run_script, partition):
    writer = run_script("writer.py", WRITER)
    return [writer.hear() for _ in range(3)]


def test_the_same_script_gets_its_own_classes(verdicts):
    assert verdicts == [True] * 3


@pytest.mark.usefixtures("verdicts")
def test_another_program_gets_a_working_copy(partition):
    parent, child = partition.get(["parent", "child"], ["sample"])["sample"]
    assert (type(parent).__name__, parent.shout(), parent.verdict.name) == ("Sample", "HELLO", "GOOD")
    assert (child.shout(), child.verdict.name) == ("HELLO", "GOOD")
    assert partition.get(["parent"], ["sample"])["sample"] == [parent]


@pytest.mark.usefixtures("verdicts")
def test_another_programs_class_of_the_same_name_is_not_used(run_script):
    assert run_script("namesake.py", NAMESAKE).hear() == (False, "HELLO")


@pytest.mark.usefixtures("verdicts")
def test_a_class_that_cannot_be_copied_is_named(partition):
    with pytest.raises(headrace.Error, match=r'field "bound", row 0.*Bound is defined in the writer'):
        partition.get(["parent"])
