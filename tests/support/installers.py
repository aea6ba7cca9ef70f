"""pip and uv behind one face, with a folder of wheels in place of an index."""

import os
import sys

from uv import find_uv_bin


class Installer:
    def __init__(self, name, environment, *folders):
        self.name, self._environment = name, environment
        self._sources = ["--no-index", *(f"--find-links={folder}" for folder in folders)]

    def install(self, *arguments):
        self._run("install", *self._sources, *(["--no-compile"] if self.name == "pip" else []), *arguments)

    def uninstall(self, name):
        self._run("uninstall", *(["--yes"] if self.name == "pip" else []), name)

    def check(self):
        self._run("check")

    def _run(self, verb, *arguments):
        python, folder = self._environment.python, self._environment.folder
        if self.name == "pip":
            command = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check", verb]
        else:
            command = [find_uv_bin(), "--no-config", "pip", verb, "--python", python]
        self._environment.run(*command, *arguments, PIP_CONFIG_FILE=os.devnull, UV_CACHE_DIR=folder / "cache")
