"""What is run from the peers' wheels, and how it is fetched."""

import subprocess
import sys
import sysconfig
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = REPOSITORY / "target" / "peers"
_ABI = sysconfig.get_config_var("SOABI")

ORIGINAL_VERSION = "0.1.11"
TIED_MODEL = "distilbert/distilgpt2"
# The oldest that a framework pins: NeMo-RL's.
OLD_MOONCAKE_VERSION = "0.3.11"
# What the original needs beyond the test environment.
_ORIGINAL_DEPENDENCIES = ["msgspec==0.23.0", "prometheus-client==0.27.0", "pyzmq==27.3.0"]

_PATHS_BY_VERSION = {
    "0.1.11": [
        "tests/test_metadata.py",
        "tests/test_kv_storage_manager.py",
        "tests/test_samplers.py",
        "tests/test_streaming_dataset.py",
        "tests/e2e/test_kv_interface_e2e.py",
        "tests/e2e/test_e2e_lifecycle_consistency.py",
        "tests/e2e/test_checkpoint_e2e.py",
        "tutorial/01_core_components.py",
        "tutorial/02_kv_interface.py",
        "tutorial/03_metadata_concepts.py",
        "tutorial/04_understanding_controller.py",
        "tutorial/05_custom_sampler.py",
        "tutorial/06_streaming_dataloader.py",
        "recipe/simple_use_case/relax_demo.py",
        "recipe/simple_use_case/single_controller_demo.py",
    ],
    "0.1.4.dev1": [
        "tests/test_metadata.py",
        "tests/test_serial_utils_on_cpu.py",
        "verify_fix.py",
        "recipe/simple_use_case/sync_demo.py",
        "recipe/simple_use_case/async_demo.py",
    ],
}


@dataclass(frozen=True)
class Suite:
    """A file of tests, or a script that passes by exiting with 0."""

    version: str
    path: str
    # The storage backend that it is told to use.
    backend: str | None = None

    @property
    def name(self) -> str:
        return f"{self.version}/{self.path}" + (f"[{self.backend}]" if self.backend else "")

    @property
    def is_script(self) -> bool:
        return not self.path.startswith("tests/")

    def unpack(self, folder: Path) -> Path:
        """Only this one file, so that the original package cannot be imported from beside it."""
        with zipfile.ZipFile(fetch_wheel(self.version)) as wheel:
            return Path(wheel.extract(self.path, folder))


SUITES = [Suite(version, path) for version, paths in _PATHS_BY_VERSION.items() for path in paths]
SUITES += [
    Suite(ORIGINAL_VERSION, "tests/e2e/test_kv_interface_e2e.py", "MooncakeStore"),
    Suite(ORIGINAL_VERSION, "tests/e2e/test_e2e_lifecycle_consistency.py", "Yuanrong"),
]


def fetch_wheel(version: str) -> Path:
    wheel = CACHE / f"{version}.whl"
    if not wheel.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            _pip("download", "--dest", folder, f"TransferQueue=={version}")
            next(Path(folder).glob("*.whl")).rename(wheel)
    return wheel


def _fetch_once(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder of the cache. `fill` makes it under another name, so that a fetch which fails leaves nothing."""
    fetched = CACHE / name
    if not fetched.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            fill(staged := Path(folder, "staged"))
            staged.rename(fetched)
    return fetched


def fetch_original() -> Path:
    """A folder from which the original can be imported, if it comes first on `PYTHONPATH`."""

    def fill(staged: Path) -> None:
        with zipfile.ZipFile(fetch_wheel(ORIGINAL_VERSION)) as wheel:
            _pip("install", "--no-compile", "--target", str(staged), *_ORIGINAL_DEPENDENCIES)
            wheel.extractall(staged, [name for name in wheel.namelist() if name.startswith("transfer_queue/")])

    return _fetch_once(f"original-{ORIGINAL_VERSION}-{_ABI}", fill)


def fetch_old_mooncake() -> Path:
    """A folder for `PYTHONPATH`."""
    release = f"mooncake-transfer-engine-non-cuda=={OLD_MOONCAKE_VERSION}"
    return _fetch_once(
        f"mooncake-{OLD_MOONCAKE_VERSION}-{_ABI}",
        lambda staged: _pip("install", "--no-compile", "--target", str(staged), release),
    )


def fetch_verl() -> Path:
    """A folder for `PYTHONPATH`, with verl and what `examples/verl` needs."""
    requirements = REPOSITORY / "examples" / "verl" / "requirements.txt"
    return _fetch_once(
        f"verl-trainer-{zlib.crc32(requirements.read_bytes()):08x}-{_ABI}",
        # Compiled, since each of verl's many processes imports it.
        lambda staged: _pip("install", "--target", str(staged), "--requirement", str(requirements)),
    )


def fetch_tied_model() -> Path:
    from huggingface_hub import snapshot_download

    folder, files = CACHE / "tied-model", ["config.json", "model.safetensors"]
    if not all((folder / name).exists() for name in files):
        snapshot_download(TIED_MODEL, allow_patterns=files, local_dir=folder)
    return folder


def _pip(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", "--only-binary=:all:"], check=True)


def read_exclusions() -> dict[str, str]:
    """The reason for each excluded script or test, by its name."""
    exclusions = {}
    for entry in Path(__file__).with_name("exclusions.txt").read_text().split("\n\n"):
        lines = [line.strip() for line in entry.splitlines() if line and not line.startswith("#")]
        if len(lines) == 1:
            raise ValueError(f"the exclusion of {lines[0]} gives no reason")
        if lines:
            exclusions[lines[0]] = " ".join(lines[1:])
    return exclusions
