"""Installs, upgrades and removes Headrace, TransferQueue and verl in many orders, with pip and with uv."""

import shutil
import zipfile
from pathlib import Path

import pytest

from peers.suites import ORIGINAL_VERSION, fetch_wheel
from support.environments import Environment
from support.installers import Installer
from support.wheels import VERL_REQUIRES, read_files, write_package, write_surroundings, write_wheel

VERL = "verl[verl-core]"
DROP_IN = "headrace/drop-in/transfer_queue/"
# Importing the original would need torch and Ray.
FINDING = "import importlib.util; print(*importlib.util.find_spec('transfer_queue').submodule_search_locations)"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    write_surroundings(folder)
    shutil.copy(fetch_wheel(ORIGINAL_VERSION), folder / f"transferqueue-{ORIGINAL_VERSION}-py3-none-any.whl")
    return folder


@pytest.fixture(scope="module")
def ours(wheel):
    return read_files(wheel, DROP_IN)


@pytest.fixture(scope="module")
def theirs():
    return read_files(fetch_wheel(ORIGINAL_VERSION), "transfer_queue/")


@pytest.fixture
def environment(tmp_path):
    environment = Environment(tmp_path / "environment")
    environment.borrow_only("cloudpickle", "numpy")
    return environment


@pytest.fixture(params=["pip", "uv"])
def installer(request, environment, index, tmp_path):
    return Installer(request.param, environment, index, tmp_path)


def files_in(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".pyc"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def in_use(environment, **variables):
    """All files of the package that an import would load."""
    return files_in(environment.run(environment.python, "-c", FINDING, **variables))


def test_the_wheel_has_the_whole_package_and_nothing_in_the_original_s_folders(wheel, ours):
    assert ours == files_in(Path(__file__).parents[2] / "python" / "transfer_queue")

    def top_names(path):
        with zipfile.ZipFile(path) as archive:
            return {name.split(".data/purelib/")[-1].split("/")[0] for name in archive.namelist()}

    assert top_names(wheel) & top_names(fetch_wheel(ORIGINAL_VERSION)) == set()


@pytest.mark.parametrize("order", ["verl first", "Headrace first", "together"])
def test_installing_switches_in_any_order_and_uninstalling_switches_back(
    installer, environment, wheel, ours, theirs, order
):
    steps = {"verl first": [[VERL], [wheel]], "Headrace first": [[wheel], [VERL]], "together": [[wheel, VERL]]}
    for step in steps[order]:
        installer.install(*step)
    assert files_in(environment.imported()) == ours
    assert in_use(environment, HEADRACE_DROP_IN=0) == theirs
    installer.check()

    installer.uninstall("headrace")
    assert in_use(environment) == theirs
    assert list(environment.packages.glob("*headrace*")) == []


def test_nothing_that_happens_to_verl_switches_back(installer, environment, wheel, ours, theirs, tmp_path):
    installer.install(wheel, VERL)
    installer.install("--force-reinstall", VERL)
    assert in_use(environment) == ours

    newer = theirs | {"added.py": b""}
    write_package(tmp_path, "transferqueue", "99", newer)
    write_wheel(tmp_path, "verl", "99", metadata=VERL_REQUIRES.format("99"))
    installer.install("--upgrade", VERL)
    assert in_use(environment) == ours
    assert in_use(environment, HEADRACE_DROP_IN=0) == newer
    check = environment.doctor()
    assert check["status"] == "ok"
    assert check["detail"] == f"`transfer_queue` is Headrace's, from {environment.packages / DROP_IN}"

    installer.uninstall("TransferQueue")
    assert files_in(environment.imported()) == ours


def test_an_upgrade_from_a_release_that_shared_the_folder(installer, environment, wheel, ours, theirs, tmp_path):
    installer.install(VERL)
    installer.install(write_package(tmp_path, "headrace", "0.0.1", ours))
    installer.install(wheel)
    assert files_in(environment.imported()) == ours

    # The old release has taken the shared files along.
    check = environment.doctor()
    assert check["status"] == "warning"
    installer.install(*check["remedy"].removeprefix("run `pip install").removesuffix("`").split())
    assert in_use(environment) == ours
    assert in_use(environment, HEADRACE_DROP_IN=0) == theirs


def test_a_target_folder_needs_no_pth_file(installer, environment, wheel, ours, theirs, tmp_path):
    target = tmp_path / "target"
    installer.install("--target", target, wheel)
    installer.install("--no-deps", "TransferQueue")
    assert environment.imported(PYTHONPATH=target) == target / DROP_IN
    assert environment.doctor(PYTHONPATH=target)["detail"].endswith(f"Headrace's, from {target / DROP_IN}")

    # Within one folder, Python prefers a package to the module that stands in for ours.
    installer.install("--target", target, "--no-deps", "TransferQueue")
    assert in_use(environment, PYTHONPATH=target) == theirs
    first = (target / DROP_IN).parent
    assert environment.doctor(PYTHONPATH=target)["remedy"] == f"put {first} first on PYTHONPATH"
    assert files_in(environment.imported(PYTHONPATH=f"{first}:{target}")) == ours
