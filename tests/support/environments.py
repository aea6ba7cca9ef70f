"""Virtual environments in which to see whose `transfer_queue` is imported."""

import json
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

from support.waiting import PATIENCE

# Prints each folder from which a part of the package came.
IMPORTING = """
import pathlib, sys
import transfer_queue.client, transfer_queue.metadata
modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "transfer_queue"]
paths = [pathlib.Path(module.__file__) for module in modules]
print(*{next(folder for folder in path.parents if folder.name == "transfer_queue") for path in paths})
"""


class Environment:
    def __init__(self, folder, **options):
        venv.create(folder, symlinks=True, **options)
        self.folder = folder.resolve()
        self.python = self.folder / "bin" / "python"
        [self.packages] = self.folder.glob("lib/*/site-packages")

    def borrow_packages(self):
        """Those of this interpreter, after its own. A borrowed `.pth` file is not read."""
        (self.packages / "zz_borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def borrow_only(self, *names):
        """These packages without their metadata, so that installers do not see them."""
        (borrowed := self.folder / "borrowed").mkdir()
        for name in names:
            (borrowed / name).symlink_to(Path(sysconfig.get_path("purelib"), name))
        (self.packages / "zz_borrowed.pth").write_text(str(borrowed))

    def attempt(self, *command, **variables):
        foreign = ("PYTHON", "PIP_", "UV_", "VIRTUAL_ENV")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        environment = inherited | {name: str(value) for name, value in variables.items()}
        return subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=PATIENCE
        )

    def run(self, *command, **variables):
        finished = self.attempt(*command, **variables)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout.strip()

    def imported(self, first="", **variables):
        """The one folder from which `transfer_queue` is imported, after the code `first` has run."""
        finished = self.attempt(self.python, "-c", first + IMPORTING, **variables)
        assert (finished.returncode, finished.stderr) == (0, "")
        return Path(finished.stdout.strip())

    def doctor(self, **variables):
        """What it says of the installation."""
        finished = self.attempt(self.python, "-m", "headrace", "doctor", "--json", **variables)
        [check] = [check for check in json.loads(finished.stdout)["checks"] if check["name"] == "installation"]
        return check
