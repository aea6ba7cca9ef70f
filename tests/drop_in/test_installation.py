"""Whose `transfer_queue` an editable install imports. `tests/wheel` installs the wheel, with pip and with uv."""

import shutil
from pathlib import Path

import pytest

from support.environments import IMPORTING, Environment

ROOT = Path(__file__).resolve().parents[2]
OURS = ROOT / "python" / "transfer_queue"
MODULES = ["__init__.py", "client.py", "metadata.py"]


def add_headrace(folder):
    shutil.copytree(ROOT / "wheel-data" / "purelib", folder, dirs_exist_ok=True)
    (folder / "headrace.pth").write_text(str(ROOT / "python"))


def add_original(folder):
    package, record = folder / "transfer_queue", folder / "transferqueue-0.1.11.dist-info"
    package.mkdir(parents=True)
    for name in MODULES:
        (package / name).touch()
    record.mkdir()
    (record / "METADATA").write_text("Name: TransferQueue\nVersion: 0.1.11\n")
    (record / "RECORD").write_text("".join(f"transfer_queue/{name},,0\n" for name in MODULES))
    return package


@pytest.fixture
def environment(tmp_path):
    environment = Environment(tmp_path / "an environment")
    add_headrace(environment.packages)
    environment.borrow_packages()
    return environment


@pytest.fixture
def original(environment):
    return add_original(environment.packages)


def test_headrace_is_chosen_over_an_installed_original(environment, original):
    assert environment.imported() == OURS
    check = environment.doctor()
    assert (check["status"], check["detail"]) == ("ok", f"`transfer_queue` is Headrace's, from {OURS}")


def test_it_stays_chosen_when_site_packages_is_moved_to_the_front(environment, original):
    assert environment.imported(PYTHONPATH=environment.packages) == OURS
    assert environment.imported(f"import sys; sys.path.insert(0, {str(environment.packages)!r})") == OURS


def test_it_is_chosen_under_an_environment_that_adds_the_original(tmp_path):
    upper = Environment(tmp_path / "upper", system_site_packages=True)
    upper.borrow_packages()
    original = add_original(upper.packages)
    assert upper.imported(PYTHONUSERBASE=tmp_path / "lower") == original
    add_headrace(tmp_path / "lower" / upper.packages.relative_to(upper.folder))
    assert upper.imported(PYTHONUSERBASE=tmp_path / "lower") == OURS


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_child_makes_the_same_choice(environment, original, method):
    start = f"multiprocessing.get_context({method!r}).Process(target=exec, args=({IMPORTING!r}, {{}})).start()"
    assert environment.run(environment.python, "-c", f"import multiprocessing; {start}") == str(OURS)


def test_a_package_on_pythonpath_comes_first_and_the_doctor_says_so(environment, tmp_path):
    original = add_original(tmp_path / "elsewhere")
    assert environment.imported(PYTHONPATH=original.parent) == original
    check = environment.doctor(PYTHONPATH=original.parent)
    assert check["status"] == "warning"
    assert f"is not Headrace's, since {original} comes first" in check["detail"]
    assert check["remedy"] == f"put {OURS.parent} first on PYTHONPATH"


def test_a_folder_that_an_uninstall_left_behind_is_passed_over(environment):
    (environment.folder / "transfer_queue" / "__pycache__").mkdir(parents=True)
    assert environment.imported() == OURS


def test_the_variable_chooses_the_original(environment, original):
    assert environment.imported(HEADRACE_DROP_IN=0) == original
    assert environment.imported(HEADRACE_DROP_IN=1) == OURS
    check = environment.doctor(HEADRACE_DROP_IN=0)
    assert check["status"] == "ok"
    assert f"is TransferQueue's, from {original}, since HEADRACE_DROP_IN is 0" in check["detail"]


def test_the_variable_finds_an_original_that_has_its_own_finder(environment, tmp_path):
    original = add_original(tmp_path / "checkout")
    editable = f"""
import importlib.machinery, sys
class Finder:
    def find_spec(name, path, target=None):
        return importlib.machinery.PathFinder.find_spec(name, [{str(original.parent)!r}])
sys.meta_path.append(Finder)
"""
    assert environment.imported(editable) == OURS
    assert environment.imported(editable, HEADRACE_DROP_IN=0) == original


@pytest.mark.parametrize(
    ("value", "error", "cause", "remedy"),
    [
        ("0", "ModuleNotFoundError", "TransferQueue's `transfer_queue` is missing", "--no-deps TransferQueue"),
        ("off", "ValueError", "HEADRACE_DROP_IN is 'off'", "set it to 0 or 1"),
    ],
)
def test_a_choice_that_cannot_be_met_is_an_error(environment, value, error, cause, remedy):
    finished = environment.attempt(environment.python, "-c", "import transfer_queue", HEADRACE_DROP_IN=value)
    complaint = finished.stderr.splitlines()[-1]
    assert complaint.startswith(error)
    assert cause in complaint
    check = environment.doctor(HEADRACE_DROP_IN=value)
    assert check["status"] == "broken"
    assert cause in check["detail"]
    assert remedy in check["remedy"]


def test_an_original_that_has_lost_files_is_broken_only_while_it_is_in_use(environment, original):
    (original / "client.py").unlink()
    for value, status in [(1, "warning"), (0, "broken")]:
        check = environment.doctor(HEADRACE_DROP_IN=value)
        assert check["status"] == status
        assert "TransferQueue 0.1.11 has lost 1 of its files" in check["detail"]


def test_starting_python_does_not_import_headrace(environment):
    listing = "import sys; print(*[name for name in sys.modules if 'headrace' in name or 'transfer_queue' in name])"
    assert environment.run(environment.python, "-c", listing) == "_headrace_switch"
