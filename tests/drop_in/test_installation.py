"""TransferQueue's files and ours overwrite each other."""

import subprocess
import sys

import pytest

from headrace import _installation
from support.waiting import PATIENCE


@pytest.mark.parametrize("package", ["headrace", "transfer_queue"])
def test_importing_beside_transferqueue_says_how_to_mend_it(tmp_path, package):
    def complaints():
        command = [sys.executable, "-c", f"import {package}"]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE, check=True
        ).stderr

    assert complaints() == ""
    (tmp_path / "transferqueue-0.1.11.dist-info").mkdir()
    assert "pip uninstall TransferQueue" in complaints()


def test_files_that_an_uninstall_took_along_are_missed(tmp_path, monkeypatch):
    (tmp_path / "transfer_queue").mkdir()
    monkeypatch.setattr(_installation, "__file__", str(tmp_path / "headrace" / "_installation.py"))
    with pytest.warns(RuntimeWarning, match="has removed some of Headrace's files.*--force-reinstall"):
        _installation.warn_if_mixed()
