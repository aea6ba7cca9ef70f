"""Installs a wheel in a new environment outside the checkout, and runs `job.py` there: `install.py WHEEL`."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path


def main():
    wheel = Path(sys.argv[1]).resolve()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HEADRACE_", "PYTHON"))}
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder)
        python = f"{folder}/bin/python"

        def run(*command):
            subprocess.run(command, cwd=folder, env={**environment, "XDG_CONFIG_HOME": folder}, check=True, timeout=300)

        run(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-index", "--no-deps", wheel)
        # Torch is borrowed, not installed again. The editable install stays out: a borrowed `.pth` file is not read.
        [packages] = Path(folder).glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        run(python, shutil.copy(Path(__file__).with_name("job.py"), folder))


if __name__ == "__main__":
    main()
